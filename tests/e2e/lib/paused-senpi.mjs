// A stand-in for a current senpi whose session is paused. It follows senpi's source: a prompt is put aside unless the
// client has said that it speaks for a person. With `--deaf` it does not hear that. It answers with what it was sent.
import { createInterface } from "node:readline";

const write = (frame) => process.stdout.write(`${JSON.stringify(frame)}\n`);
let capabilities = [];

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  const { id, type } = command;
  if (type === "set_client_info" && !process.argv.includes("--deaf")) capabilities = command.capabilities;
  const heldAsNotice = type === "prompt" && !capabilities.includes("interactive_user");
  const success = ["get_state", "set_client_info", "prompt"].includes(type);
  write({ id, type: "response", success, data: { heldAsNotice }, error: `Unknown command: ${type}` });
  if (type !== "prompt" || heldAsNotice) continue;
  const text = JSON.stringify({ capabilities, unknownCommandAsText: command.unknownCommandAsText });
  write({ type: "agent_start" });
  write({ type: "message_end", message: { role: "user", content: command.message } });
  write({ type: "message_end", message: { role: "assistant", content: [{ type: "text", text }], stopReason: "stop" } });
  write({ type: "agent_settled" });
}
