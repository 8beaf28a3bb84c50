// A scripted model for Claude Code. It speaks Anthropic's Messages API on loopback, and takes the directives of
// model.mjs. Its `url` is the value for ANTHROPIC_BASE_URL.
import { once } from "node:events";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { readScript, SLOW_WORDS, wordsOf } from "./model.mjs";

const USAGE = { input_tokens: 100, output_tokens: 10 };

function partsOf(content = []) {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

function flatten(content) {
  return partsOf(content)
    .map((part) => part.text ?? (part.type === "image" ? `[${part.source.media_type}]` : flatten(part.content)))
    .join("\n");
}

/** The text of the newest prompt. It is empty after a tool's result. */
function newestPrompt(messages) {
  const newest = messages.findLast(({ role }) => role !== "system");
  if (newest.role !== "user") return "";
  // Claude Code adds remarks of its own to a prompt, before it and after it.
  const isRemark = (part) => part.type === "image" || /^(<system-reminder>|\[Image)/.test(part.text ?? "");
  const prompt = partsOf(newest.content).findLast((part) => !isRemark(part));
  return prompt?.text ?? "";
}

/** The blocks of the reply, each with the deltas that fill it. */
function planReply(script, nextId) {
  const thoughts = script.thoughts.map((thinking) => ({
    start: { type: "thinking", thinking: "", signature: "" },
    deltas: [
      { type: "thinking_delta", thinking },
      { type: "signature_delta", signature: btoa("signed") },
    ],
  }));
  const calls = script.calls.map(({ name, input }) => ({
    start: { type: "tool_use", id: nextId("toolu"), name, input: {} },
    deltas: [{ type: "input_json_delta", partial_json: input }],
  }));
  const text = (script.slow ? "more ".repeat(SLOW_WORDS) : "") + script.text;
  const answer = {
    start: { type: "text", text: "" },
    deltas: wordsOf(text).map((word) => ({ type: "text_delta", text: word })),
    pause: script.slow ? 100 : 0,
  };
  return [...thoughts, ...(text ? [answer] : []), ...calls];
}

async function stream(response, message, blocks) {
  const emit = (event) => response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" });
  emit({ type: "message_start", message });
  for (const [index, { start, deltas, pause }] of blocks.entries()) {
    emit({ type: "content_block_start", index, content_block: start });
    for (const delta of deltas) {
      if (response.destroyed) return;
      emit({ type: "content_block_delta", index, delta });
      if (pause) await sleep(pause);
    }
    emit({ type: "content_block_stop", index });
  }
  const callsTools = blocks.some(({ start }) => start.type === "tool_use");
  emit({ type: "message_delta", delta: { stop_reason: callsTools ? "tool_use" : "end_turn" }, usage: USAGE });
  emit({ type: "message_stop" });
  response.end();
}

export async function startModel() {
  /** For each request that offered tools, the text of its messages. */
  const requests = [];
  /** Each request as it came. */
  const bodies = [];
  let count = 0;
  const nextId = (prefix) => `${prefix}_${++count}`;
  const server = http.createServer(async (request, response) => {
    // An agent may be ended while it sends.
    const chunks = await request.toArray().catch(() => undefined);
    if (!chunks) return;
    const answer = (status, value) => {
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
    };
    const fail = (status, type, message) => answer(status, { type: "error", error: { type, message } });
    const { pathname } = new URL(request.url, "http://localhost");
    if (pathname === "/v1/messages/count_tokens") return answer(200, { input_tokens: USAGE.input_tokens });
    if (pathname !== "/v1/messages") return fail(404, "not_found_error", "no such route");

    const body = JSON.parse(Buffer.concat(chunks));
    const offersTools = body.tools?.length > 0;
    bodies.push(body);
    if (offersTools) requests.push(body.messages.map(({ content }) => flatten(content)));
    const script = readScript(offersTools ? newestPrompt(body.messages) : "");
    if (script.error?.status === 503) return fail(503, "api_error", "scripted overload");
    // Claude Code would retry a 401.
    if (script.error) return fail(400, "invalid_request_error", "scripted refusal");

    const message = { id: nextId("msg"), type: "message", role: "assistant", model: body.model, usage: USAGE };
    if (body.stream) return stream(response, { ...message, content: [] }, planReply(script, nextId));
    answer(200, { ...message, content: [{ type: "text", text: "Done." }], stop_reason: "end_turn" });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    requests,
    bodies,
    url: `http://127.0.0.1:${server.address().port}`,
    close: () => server.close().closeAllConnections(),
  };
}
