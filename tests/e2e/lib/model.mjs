// A scripted OpenAI-compatible model on loopback. The newest user message is its script, one directive a line:
// `CALL <tool> <json>`, `THINK <text>`, `SAY <text>`, `SLOW`, `FAIL`, `BUSY`. Anything else is answered "Done."
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const textOf = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map((c) => c.text ?? "").join("");

export async function startModel() {
  /** For each request that offered tools, the text of its messages after the system prompt. */
  const requests = [];
  let calls = 0;
  const server = http.createServer(async (request, response) => {
    const body = JSON.parse(Buffer.concat(await request.toArray()));
    const messages = body.messages.filter((m) => m.role !== "system" && m.role !== "developer");
    if (body.tools?.length) requests.push(messages.map(textOf));
    const last = messages.at(-1);
    const lines = body.tools?.length && last.role === "user" ? textOf(last).split("\n") : [];
    const given = (word) => lines.filter((l) => l.startsWith(word)).map((l) => l.slice(word.length + 1));
    if (given("BUSY").length) return response.writeHead(503).end('{"error":{"message":"scripted overload"}}');
    if (given("FAIL").length) return response.writeHead(401).end('{"error":{"message":"scripted refusal"}}');

    response.writeHead(200, { "content-type": "text/event-stream" });
    const send = (delta, finish_reason = null, more = {}) =>
      response.write(
        `data: ${JSON.stringify({ id: "c", model: body.model, choices: [{ index: 0, delta, finish_reason }], ...more })}\n\n`,
      );
    send({ role: "assistant" });
    for (const text of given("THINK")) send({ reasoning_content: text });
    for (let i = 0; given("SLOW").length && i < 300 && !response.destroyed; i++) {
      send({ content: "more " });
      await sleep(100);
    }
    const tools = given("CALL").map((line) => /^(\S+) (.*)$/.exec(line));
    const text = given("SAY")[0] ?? (tools.length ? "" : "Done.");
    for (const content of text.match(/\S+\s*/g) ?? []) send({ content });
    for (const [index, [, name, args]] of tools.entries())
      send({ tool_calls: [{ index, id: `call_${++calls}`, type: "function", function: { name, arguments: args } }] });
    send({}, tools.length ? "tool_calls" : "stop", {
      usage: { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 },
    });
    response.end("data: [DONE]\n\n");
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  return {
    requests,
    url: `http://127.0.0.1:${server.address().port}/v1`,
    close: () => server.close().closeAllConnections(),
  };
}
