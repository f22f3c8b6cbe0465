// Times the TypeScript SDK. {streams} sets the chunks of each stream; {} asks for one timing.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";

const request = { model: "model-a", max_tokens: 1024, messages: [{ role: "user", content: "Hello" }] };
let streams, chunks;

async function fetch() {
  let next = 0;
  const pull = (out) => (next < chunks.length ? out.enqueue(chunks[next++]) : out.close());
  const headers = { "content-type": "text/event-stream" };
  return new Response(new ReadableStream({ pull }), { headers });
}
const client = new Anthropic({ apiKey: "unused", fetch });

async function cpuSeconds(atLeast) {
  const start = process.cpuUsage();
  for (let runs = 1; ; runs++) {
    for (chunks of streams) await client.messages.stream(request).finalMessage();
    const { user, system } = process.cpuUsage(start);
    if (user + system >= atLeast * 1e6) return (user + system) / 1e6 / runs;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const question = JSON.parse(line);
  if (question.streams) {
    streams = question.streams.map((stream) => stream.map((chunk) => Buffer.from(chunk, "base64")));
  }
  console.log(await cpuSeconds(question.streams ? 1 : 0.1)); // A second warms the JIT up.
}
