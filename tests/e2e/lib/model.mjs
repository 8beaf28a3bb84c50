// A scripted OpenAI-compatible model on loopback. The newest user message is its script, one directive a line:
// `CALL <tool> <json>`, `THINK <text>`, `SAY <text>`, `SLOW`, `FAIL`, `BUSY`. Anything else is answered "Done."
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

/** How many words `SLOW` says, ten a second. */
export const SLOW_WORDS = 300;

export const wordsOf = (text) => text.match(/\S+\s*/g) ?? [];

/** What a prompt tells the model to do. */
export function readScript(prompt) {
  const lines = prompt.split("\n");
  const given = (word) => lines.filter((line) => line.startsWith(word)).map((line) => line.slice(word.length + 1));
  const failure = (status, message) => ({ status, body: JSON.stringify({ error: { message } }) });
  let error;
  if (given("BUSY").length) error = failure(503, "scripted overload");
  else if (given("FAIL").length) error = failure(401, "scripted refusal");
  const calls = given("CALL").map((line) => /^(?<name>\S+) (?<input>.*)$/.exec(line).groups);
  return {
    error,
    calls,
    thoughts: given("THINK"),
    slow: given("SLOW").length > 0,
    text: given("SAY")[0] ?? (calls.length ? "" : "Done."),
  };
}

/** Passes the JSON body of each POST to `route` on to `answer`. */
export async function serveModel(route, answer) {
  const server = http.createServer(async (request, response) => {
    // An agent may be ended while it sends.
    const chunks = await request.toArray().catch(() => undefined);
    if (!chunks || request.method !== "POST" || request.url !== route) return response.writeHead(404).end();
    await answer(JSON.parse(Buffer.concat(chunks)), response);
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  return { url: `http://127.0.0.1:${server.address().port}/v1`, close: () => server.close().closeAllConnections() };
}

const textOf = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map((c) => c.text ?? "").join("");

export async function startModel() {
  /** For each request that offered tools, the text of its messages after the system prompt. */
  const requests = [];
  /** Each request as it came. */
  const bodies = [];
  let calls = 0;
  const server = await serveModel("/v1/chat/completions", async (body, response) => {
    bodies.push(body);
    const messages = body.messages.filter((m) => m.role !== "system" && m.role !== "developer");
    if (body.tools?.length) requests.push(messages.map(textOf));
    const last = messages.at(-1);
    const script = readScript(body.tools?.length && last.role === "user" ? textOf(last) : "");
    if (script.error) return response.writeHead(script.error.status).end(script.error.body);

    response.writeHead(200, { "content-type": "text/event-stream" });
    const send = (delta, finish_reason = null, more = {}) =>
      response.write(
        `data: ${JSON.stringify({ id: "c", model: body.model, choices: [{ index: 0, delta, finish_reason }], ...more })}\n\n`,
      );
    send({ role: "assistant" });
    for (const text of script.thoughts) send({ reasoning_content: text });
    for (let sent = 0; script.slow && sent < SLOW_WORDS && !response.destroyed; sent++) {
      send({ content: "more " });
      await sleep(100);
    }
    for (const content of wordsOf(script.text)) send({ content });
    for (const [index, { name, input }] of script.calls.entries())
      send({ tool_calls: [{ index, id: `call_${++calls}`, type: "function", function: { name, arguments: input } }] });
    send({}, script.calls.length ? "tool_calls" : "stop", {
      usage: { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 },
    });
    response.end("data: [DONE]\n\n");
  });
  return { ...server, requests, bodies };
}
