// An adapter around a naive accumulator. Replace `fold` with a call to your own.
import { createInterface } from "node:readline";

function fold(sse) {
  let message, inputs = [];
  for (const [, data] of sse.matchAll(/^data: (.*)/gm)) {
    const { type, index, delta, ...event } = JSON.parse(data);
    if (type === "message_start") message = event.message;
    if (type === "content_block_start") message.content[index] = event.content_block;
    if (delta?.type === "text_delta") message.content[index].text += delta.text;
    if (delta?.type === "input_json_delta") inputs[index] = (inputs[index] ?? "") + delta.partial_json;
    if (type === "content_block_stop" && inputs[index]) message.content[index].input = JSON.parse(inputs[index]);
    if (type === "message_delta") Object.assign(message, delta, { usage: { ...message.usage, ...event.usage } });
  }
  if (!message?.stop_reason) throw new Error("the stream was cut off");
  return message;
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ message: fold(JSON.parse(line).sse) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
