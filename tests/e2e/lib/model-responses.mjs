// A scripted model for Codex, on loopback, that speaks OpenAI's Responses API. It has the directives and the interface
// of model.mjs. `CALL space.tool …` calls a tool in a namespace, and a JSON string is the input of a free-form tool.
import { setTimeout as sleep } from "node:timers/promises";
import { readScript, SLOW_WORDS, serveModel, wordsOf } from "./model.mjs";

/** The text of a message or of a tool's result. An image is shown as its media type. */
function textOf(item) {
  const parts = item.content ?? item.output ?? [];
  if (typeof parts === "string") return parts;
  return parts.map((part) => part.text ?? (part.image_url ? `[${part.image_url.split(";")[0]}]` : "")).join("\n");
}

/** One streamed response. */
class Reply {
  items = 0;

  constructor(response, id) {
    this.response = response;
    this.id = id;
    response.writeHead(200, { "content-type": "text/event-stream" });
    this.emit("created", { response: { id } });
  }

  emit(event, fields) {
    const type = `response.${event}`;
    this.response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`);
  }

  /** Opens an output item, and returns the functions that add to it and close it. */
  open(fields) {
    const output_index = this.items++;
    const item = { ...fields, id: `${this.id}_${output_index}` };
    this.emit("output_item.added", { output_index, item });
    return {
      add: (event, delta) =>
        this.emit(event, { output_index, item_id: item.id, content_index: 0, summary_index: 0, delta }),
      close: (last) => this.emit("output_item.done", { output_index, item: { ...item, ...last } }),
    };
  }

  think(text) {
    const item = this.open({ type: "reasoning", summary: [] });
    item.add("reasoning_summary_text.delta", text);
    item.close({ summary: [{ type: "summary_text", text }] });
  }

  async say(text, slow) {
    const item = this.open({ type: "message", role: "assistant", content: [] });
    for (let sent = 0; slow && sent < SLOW_WORDS && !this.response.destroyed; sent++) {
      item.add("output_text.delta", "more ");
      await sleep(100);
    }
    for (const word of wordsOf(text)) item.add("output_text.delta", word);
    item.close({ content: [{ type: "output_text", text }] });
  }

  call({ name: fullName, input }) {
    const [name, namespace] = fullName.split(".").reverse();
    const call_id = `call_${this.id}_${this.items}`;
    const body = input.startsWith('"')
      ? { type: "custom_tool_call", input: JSON.parse(input) }
      : { type: "function_call", arguments: input };
    this.open({ ...body, name, namespace, call_id }).close();
  }

  end() {
    this.emit("completed", {
      response: { id: this.id, usage: { input_tokens: 100, output_tokens: 10, total_tokens: 110 } },
    });
    this.response.end();
  }
}

export async function startModel() {
  /** For each request that offered tools, the text of its items after the system prompt. */
  const requests = [];
  /** Each request as it came. */
  const bodies = [];
  const server = await serveModel("/v1/responses", async (body, response) => {
    const id = `r${bodies.push(body)}`;
    const hasTools = body.tools?.length > 0 || body.input.some((item) => item.tools?.length > 0);
    const items = body.input.filter(({ role }) => role !== "system" && role !== "developer");
    if (hasTools) requests.push(items.map(textOf));
    const script = readScript(hasTools && items.at(-1).role === "user" ? textOf(items.at(-1)) : "");
    if (script.error) return response.writeHead(script.error.status).end(script.error.body);

    const reply = new Reply(response, id);
    for (const thought of script.thoughts) reply.think(thought);
    if (script.text || script.slow) await reply.say(script.text, script.slow);
    for (const call of script.calls) reply.call(call);
    reply.end();
  });
  return { ...server, requests, bodies };
}
