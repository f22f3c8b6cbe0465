// The adapter for pi-ai: it streams a reply, then sends it back as history.
import { createInterface } from "node:readline";
import { complete, getModel } from "@mariozechner/pi-ai";

const options = { apiKey: "unused", maxRetries: 0, maxTokens: 64 };
const user = (content) => ({ role: "user", content, timestamp: 0 });

async function echo({ base_url }) {
  const model = { ...getModel("anthropic", "claude-sonnet-4-6"), baseUrl: base_url };
  const reply = await complete(model, { messages: [user("Hello")] }, options); // It always streams.
  if (reply.stopReason === "error") return { error: reply.errorMessage };
  const done = { role: "toolResult", content: [{ type: "text", text: "Done" }], isError: false };
  const results = reply.content
    .filter(({ type }) => type === "toolCall")
    .map(({ id, name }) => ({ ...done, toolCallId: id, toolName: name }));
  const next = await complete(model, { messages: [user("Hello"), reply, ...results, user("Go on")] }, options);
  return next.stopReason === "error" ? { error: next.errorMessage } : { echoed: true };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await echo(JSON.parse(line))));
}
