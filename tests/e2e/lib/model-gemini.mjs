// A scripted model for Gemini CLI, which takes the `CALL` and `SAY` of model.mjs. Its `url` is the value for
// GOOGLE_GEMINI_BASE_URL.
import { once } from "node:events";
import http from "node:http";
import { readScript } from "./model.mjs";

const USAGE = { promptTokenCount: 100, candidatesTokenCount: 10, totalTokenCount: 110 };

const textOf = (message) => message.parts.map((part) => part.text ?? JSON.stringify(part)).join("\n");

function replyTo(prompt) {
  const { calls, text } = readScript(prompt);
  const parts = calls.map(({ name, input }) => ({ functionCall: { name, args: JSON.parse(input) } }));
  const content = { role: "model", parts: text ? [{ text }, ...parts] : parts };
  return JSON.stringify({ candidates: [{ content, finishReason: "STOP" }], usageMetadata: USAGE });
}

export async function startModel() {
  /** For each request that offered tools, the text of its messages. */
  const requests = [];
  const server = http.createServer(async (request, response) => {
    const chunks = await request.toArray().catch(() => undefined);
    if (!chunks || request.method !== "POST") return response.writeHead(404).end();
    const { contents, tools = [] } = JSON.parse(Buffer.concat(chunks));
    const isTurn = tools.some((tool) => tool.functionDeclarations?.length);
    if (isTurn) requests.push(contents.map(textOf));
    const reply = replyTo(isTurn ? requests.at(-1).at(-1) : "");
    const isStream = request.url.includes(":stream");
    response.writeHead(200, { "content-type": isStream ? "text/event-stream" : "application/json" });
    response.end(isStream ? `data: ${reply}\n\n` : reply);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return { requests, url: `http://127.0.0.1:${server.address().port}`, close };
}
