// Times the TypeScript SDK with a listener. {chunks, event} sets the work; {} asks for one timing.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";

const request = { model: "model-a", max_tokens: 1024, messages: [{ role: "user", content: "Hello" }] };
const headers = { "content-type": "text/event-stream" };
let chunks, event;
const fetch = async () => new Response(ReadableStream.from(chunks), { headers });
const client = new Anthropic({ apiKey: "unused", fetch });

async function cpuSeconds(atLeast) {
  const start = process.cpuUsage();
  for (let runs = 1; ; runs++) {
    let calls = 0;
    await client.messages.stream(request).on(event, () => calls++).finalMessage();
    if (!calls) throw new Error(`the ${event} listener was never called`);
    const { user, system } = process.cpuUsage(start);
    if (user + system >= atLeast * 1e6) return (user + system) / 1e6 / runs;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const question = JSON.parse(line);
  if (question.chunks) {
    chunks = question.chunks.map((chunk) => Buffer.from(chunk, "base64"));
    event = question.event;
  }
  console.log(await cpuSeconds(question.chunks ? 1 : 0.1)); // A second warms the JIT up.
}
