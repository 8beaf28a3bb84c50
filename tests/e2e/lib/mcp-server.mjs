// An MCP server on standard input and output. Its one tool, `shout`, answers a word in capitals.
import { createInterface } from "node:readline";

const inputSchema = { type: "object", properties: { word: { type: "string" } } };
const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "shout", version: "1" },
  }),
  "tools/list": () => ({ tools: [{ name: "shout", description: "Shouts a word", inputSchema }] }),
  "tools/call": (call) => ({ content: [{ type: "text", text: call.arguments.word.toUpperCase() }] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const answer = METHODS[method] ? { result: METHODS[method](params) } : { error: { code: -32601, message: method } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
