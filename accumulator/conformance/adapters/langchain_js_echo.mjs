// The adapter for LangChain.js: it streams a reply, then sends it back as history.
import { createInterface } from "node:readline";
import { ChatAnthropic } from "@langchain/anthropic";
import { HumanMessage, ToolMessage } from "@langchain/core/messages";

async function echo({ base_url }) {
  // Without a tool LangChain joins all text into one string; without betas it skips their blocks.
  const model = new ChatAnthropic({
    model: "claude-sonnet-4-6",
    anthropicApiUrl: base_url,
    apiKey: "unused",
    maxRetries: 0,
    maxTokens: 64,
    betas: ["mcp-client-2025-11-20", "compact-2026-01-12"],
  }).bindTools([{ name: "find", description: "Find", input_schema: { type: "object" } }]);
  const question = new HumanMessage("Hello");
  let reply;
  for await (const chunk of await model.stream([question])) reply = reply?.concat(chunk) ?? chunk;
  const calls = [...reply.tool_calls, ...reply.invalid_tool_calls];
  const results = calls.map(({ id }) => new ToolMessage({ content: "Done", tool_call_id: id }));
  await model.invoke([question, reply, ...results, new HumanMessage("Go on")]);
  return { echoed: true };
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify(await echo(JSON.parse(line))));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
