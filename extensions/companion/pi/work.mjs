// The tools with which pi's model reads, waits for, answers, stops and restarts background work.

/** @typedef {import("../hosts.js").Item} Item */
/** @typedef {{ offset: number, text: string }} Line */

/** How much output one `work_output` call gives, and about how much one `work_search` call does. */
const OUTPUT_BYTES = 16 * 1024;
const LISTED_ENDINGS = 10;
const MAX_MATCHES = 20;
const DEFAULT_WAIT_SECONDS = 30;

/** @param {string} description */
export const string = (description) => ({ type: "string", description });
/** @param {string} description */
const integer = (description) => ({ type: "integer", description });
/** @param {string} text */
const say = (text) => ({ content: [{ type: "text", text }], details: {} });

/** A query string of the parameters that are set. @param {Record<string, unknown>} parameters */
function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null);
  return `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** @param {Item} item */
function describe({ id, name, sessionID, status, exit, signal, cause, waitingForInput, ports, command }) {
  const facts = [
    status,
    exit === undefined ? (signal ?? cause) : `code ${exit}`,
    waitingForInput && "waiting for input",
    ports?.length && `ports ${ports}`,
    name && `named ${name}`,
    !sessionID && "the user's own",
  ];
  return `${id} (${facts.filter(Boolean).join(", ")}): ${command}`;
}

/**
 * The model may change the work of its own session only. It may also read work in its project that belongs to no
 * session, which is what the person runs.
 * @param {import("./server.mjs").Server} server @param {string | undefined} sessionID
 * @returns {import("../hosts.js").Tool[]}
 */
export function workTools(server, sessionID) {
  const directory = process.cwd();
  const id = string("The ID or name of a background command or monitor");

  /** @param {string} given @returns {Promise<{ item: Item, inProject: boolean }>} */
  const find = (given) => server.get(`/${encodeURIComponent(given)}${query({ directory })}`);

  /** @param {string} given */
  async function own(given) {
    const { item } = await find(given);
    if (item.sessionID !== sessionID) throw new Error(`${given} does not belong to this session`);
    return item;
  }

  /** @param {string} given */
  async function readable(given) {
    const { item, inProject } = await find(given);
    if (item.sessionID === sessionID || (!item.sessionID && inProject)) return item;
    throw new Error(`${given} does not belong to this session, nor to the user in this project`);
  }

  async function list() {
    /** @type {[Item[], Item[]]} */
    const [ofSession, inProject] = await Promise.all([
      server.get(query({ session: sessionID, ended: LISTED_ENDINGS })),
      server.get(query({ directory, servers: "all" })),
    ]);
    return [...ofSession, ...inProject.filter((item) => !item.sessionID)];
  }

  return [
    {
      name: "work_output",
      label: "work_output",
      description:
        "Read the state and latest output of a background command or monitor. With no ID, list this session's work " +
        "and what the user is running in this project. Look there before you start a dev server or a watcher.",
      parameters: {
        type: "object",
        properties: { id, cursor: integer("Read on from this byte, as given by an earlier call") },
      },
      async execute(_call, args) {
        const items = await list();
        if (!args.id) return say(items.map(describe).join("\n") || "This session has no background work.");
        const item = await readable(args.id);
        const { size } = await server.get(`/${item.id}/output?limit=0`);
        const from = args.cursor ?? Math.max(0, size - OUTPUT_BYTES);
        /** @type {import("../hosts.js").Page} */
        const page = await server.get(`/${item.id}/output${query({ cursor: from, limit: OUTPUT_BYTES })}`);
        const range = `Bytes ${from} to ${page.cursor} of ${page.size}${page.truncated ? ", of which some were dropped" : ""}:`;
        return say([describe(items.find((listed) => listed.id === item.id) ?? item), range, page.output].join("\n"));
      },
    },
    {
      name: "work_search",
      label: "work_search",
      description: "Search the whole output of a background command. Each line is shown after its byte offset.",
      parameters: {
        type: "object",
        properties: {
          id,
          pattern: string("A regular expression, without look-around. Start it with (?i) to ignore case"),
          context: integer("How many lines to show before and after each match"),
          cursor: integer("Search on from this byte, as given by an earlier call"),
        },
        required: ["id", "pattern"],
      },
      async execute(_call, { id, pattern, context, cursor }) {
        const route = `/${(await readable(id)).id}/search${query({ pattern, context, cursor, limit: MAX_MATCHES })}`;
        return say(describeSearch(await server.get(route)));
      },
    },
    {
      name: "work_wait",
      label: "work_wait",
      description:
        "Wait until a background command prints a matching line, or listens on a port. With neither, wait until it ends.",
      parameters: {
        type: "object",
        properties: {
          id,
          match: string("A regular expression, without look-around. Earlier output counts too"),
          port: integer("A TCP port"),
          timeout: { type: "number", description: `In seconds. The default is ${DEFAULT_WAIT_SECONDS}` },
        },
        required: ["id"],
      },
      async execute(_call, { id, match, port, timeout }, signal) {
        const seconds = timeout ?? DEFAULT_WAIT_SECONDS;
        const route = `/${(await readable(id)).id}/until${query({ match, port, timeoutMillis: Math.ceil(seconds * 1000) })}`;
        /** @type {{ result: "matched" | "listening" | "ended" | "timeout", line?: Line, item: Item }} */
        const { result, line, item } = await server.get(route, signal);
        const headlines = {
          matched: `It printed: ${line?.text}`,
          listening: `It is listening on port ${port}.`,
          ended: match || port ? "It ended first." : "It has ended.",
          timeout: `Gave up after ${seconds} s.`,
        };
        return say(`${headlines[result]}\n${describe(item)}`);
      },
    },
    {
      name: "work_send",
      label: "work_send",
      description: "Type a line into a background command.",
      parameters: {
        type: "object",
        properties: {
          id,
          text: string("The line, without its newline"),
          eof: { type: "boolean", description: "Then end its input" },
        },
        required: ["id"],
      },
      async execute(_call, args) {
        const text = typeof args.text === "string" ? `${args.text}\n` : "";
        await server.post(`/${(await own(args.id)).id}/input`, { text, close: Boolean(args.eof) });
        return say("Sent.");
      },
    },
    {
      name: "work_stop",
      label: "work_stop",
      description: "Stop a background command or monitor, with all that it started.",
      parameters: { type: "object", properties: { id }, required: ["id"] },
      async execute(_call, args) {
        return say(describe(await server.post(`/${(await own(args.id)).id}/stop`, { sessionID })));
      },
    },
    {
      name: "work_restart",
      label: "work_restart",
      description: "Stop a background command or monitor if it still runs, and start it again. It gets a new ID.",
      parameters: { type: "object", properties: { id }, required: ["id"] },
      async execute(_call, args) {
        const item = await server.post(`/${(await own(args.id)).id}/restart`, { sessionID });
        return say(`It now runs as ${describe(item)}`);
      },
    },
  ];
}

/**
 * @param {{ matches: { line: Line, before: Line[], after: Line[] }[], cursor: number, done: boolean, keptFrom: number }} answer
 */
function describeSearch({ matches, cursor, done, keptFrom }) {
  const parts = keptFrom > 0 ? [`The first ${keptFrom} bytes were dropped, and were not searched.`] : [];
  let next = done ? undefined : cursor;
  let length = 0;
  for (const { before, line, after } of matches) {
    if (length >= OUTPUT_BYTES) {
      next = line.offset;
      break;
    }
    const lines = [...before, line, ...after].map(
      (shown) => `${shown.offset}${shown === line ? ":" : "-"} ${shown.text}`,
    );
    const text = lines.join("\n");
    parts.push(text.length > OUTPUT_BYTES ? `${line.offset}: ${line.text}\n[its context is too long to show]` : text);
    length += text.length;
  }
  if (matches.length === 0) parts.push("No line matches.");
  if (next !== undefined) parts.push(`There may be more. Search on with cursor ${next}.`);
  return parts.join("\n");
}
