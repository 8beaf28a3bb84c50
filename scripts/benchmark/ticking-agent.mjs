// An agent whose every text delta is the monotonic time at which it was written.
import { createInterface } from "node:readline";

const write = (frame) => process.stdout.write(`${JSON.stringify(frame)}\n`);

for await (const line of createInterface({ input: process.stdin })) {
  const { id, type } = JSON.parse(line);
  write({ id, type: "response", success: type === "get_state" || type === "prompt", data: {} });
  if (type !== "prompt") continue;
  write({ type: "agent_start" });
  write({ type: "message_start", message: { role: "assistant" } });
  setInterval(() => {
    const delta = String(process.hrtime.bigint());
    write({ type: "message_update", assistantMessageEvent: { type: "text_delta", contentIndex: 0, delta } });
  }, 5);
}
