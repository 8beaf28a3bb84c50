// An MCP server on standard input and output. `shout` answers a word in capitals, and `survey` asks the person.
import { createInterface } from "node:readline";

const write = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const object = (properties) => ({ type: "object", properties });
let takeAnswer;

const TOOLS = {
  shout: ({ word }) => word.toUpperCase(),
  async survey() {
    const kinds = { type: "array", items: { type: "string", enum: ["heron", "owl"] } };
    const params = { message: "What did you see?", requestedSchema: object({ count: { type: "integer" }, kinds }) };
    write({ id: "survey", method: "elicitation/create", params });
    return JSON.stringify(
      await new Promise((resolve) => {
        takeAnswer = resolve;
      }),
    );
  },
};
const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "shout", version: "1" },
  }),
  "tools/list": () => ({
    tools: [
      { name: "shout", description: "Shouts a word", inputSchema: object({ word: { type: "string" } }) },
      { name: "survey", description: "Asks the person", inputSchema: object({}), annotations: { readOnlyHint: true } },
    ],
  }),
  "tools/call": async (call) => ({ content: [{ type: "text", text: await TOOLS[call.name](call.arguments) }] }),
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (!method) takeAnswer(result);
  else if (METHODS[method]) write({ id, result: await METHODS[method](params) });
  else if (id !== undefined) write({ id, error: { code: -32601, message: method } });
});
