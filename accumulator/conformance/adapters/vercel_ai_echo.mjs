// The adapter for the Vercel AI SDK: it streams a reply, then sends it back as history.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { generateText, jsonSchema, streamText } from "ai";

globalThis.AI_SDK_LOG_WARNINGS = false;

async function echo({ sse, base_url }) {
  if (sse.includes('"toolset_name"')) return { skip: "this adapter declares no toolset" };
  const anthropic = createAnthropic({ baseURL: `${base_url}/v1`, apiKey: "unused" });
  // A call is kept as it came only if its tool is declared, so declare each name in the stream.
  const tools = {};
  for (const [, name] of sse.matchAll(/name": ?"([\w-]+)"/g)) {
    if (!name.includes("code_execution")) tools[name] = { inputSchema: jsonSchema({ type: "object" }) };
  }
  Object.assign(tools, {
    web_search: anthropic.tools.webSearch_20250305(),
    web_fetch: anthropic.tools.webFetch_20250910(),
    code_execution: anthropic.tools.codeExecution_20260120(),
    advisor: anthropic.tools.advisor_20260301({ model: "claude-opus-4-8" }),
    tool_search_tool_regex: anthropic.tools.toolSearchRegex_20251119(),
    tool_search_tool_bm25: anthropic.tools.toolSearchBm25_20251119(),
  });
  const options = { model: anthropic("claude-sonnet-4-6"), tools, maxRetries: 0 };
  const question = { role: "user", content: "Hello" };
  const result = streamText({ ...options, messages: [question], onError() {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  if (!(await result.rawFinishReason)) throw new Error("the stream gave no finish reason");
  const { messages } = await result.response;
  const output = { type: "text", value: "Done" };
  const results = (await result.toolCalls)
    .filter((call) => !call.providerExecuted && !call.invalid) // The SDK answers an invalid call.
    .map(({ toolCallId, toolName }) => ({ type: "tool-result", toolCallId, toolName, output }));
  const next = [{ role: "tool", content: results }, { role: "user", content: "Go on" }];
  await generateText({ ...options, messages: [question, ...messages, ...next] });
  return { echoed: true };
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify(await echo(JSON.parse(line))));
  } catch (error) {
    console.log(JSON.stringify({ error: error?.message ?? JSON.stringify(error) }));
  }
}
