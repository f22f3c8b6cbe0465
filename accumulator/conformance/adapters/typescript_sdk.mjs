// The adapter for Anthropic's TypeScript SDK. With `--beta` it drives `client.beta.messages`.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";

const question = { role: "user", content: "Hello" };

for await (const line of createInterface({ input: process.stdin })) {
  const baseURL = JSON.parse(line).base_url;
  const client = new Anthropic({ baseURL, apiKey: "unused", maxRetries: 0 });
  const { messages } = process.argv.includes("--beta") ? client.beta : client;
  try {
    const stream = messages.stream({ model: "claude-sonnet-4-6", max_tokens: 64, messages: [question] });
    console.log(JSON.stringify({ message: await stream.finalMessage() }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
