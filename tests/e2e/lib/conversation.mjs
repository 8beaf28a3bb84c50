// Reads and drives a session of a `Server`, whichever agent it has.
import { until } from "./harness.mjs";

/** A line of a scripted model's prompt that makes it call a tool. */
export const call = (tool, input) => `CALL ${tool} ${JSON.stringify(input)}`;

/** A shell command that waits until the test creates a file of this name in the project. */
export const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;

/** Sends a prompt, and does not wait for its turn. */
export const send = (s, session, text) => s.ok("POST", `/api/session/${session}/prompt`, { text });

export const idle = (s, session) => s.ok("POST", `/api/experimental/session/${session}/wait`);

/** The person's messages, oldest first. */
export const prompts = async (s, session) =>
  (await s.messages(session))
    .filter((message) => message.type === "user")
    .map((message) => message.text)
    .reverse();

/** The tool cards, oldest first. */
export const cards = async (s, session) =>
  (await s.messages(session))
    .reverse()
    .flatMap((message) => message.content ?? [])
    .filter((part) => part.type === "tool");

/** Waits for the card that marks a shell as running in the background. */
export const marker = (s, shellID) =>
  s.frame("session.tool.success", ({ metadata }) => metadata?.shellID === shellID && metadata.status === "running");

/** Waits until the session list has a session with this title. */
export const listed = (s, title) =>
  until(`the session "${title}"`, async () => (await s.ok("GET", "/api/session")).find((info) => info.title === title));

/** All the text of the model's newest request. */
export const context = (model) => model.requests.at(-1).join("\n");
