// What the server sends, as docs/work-status-api.md describes it. Times are epoch milliseconds.
/// <reference lib="es2024" />

interface Work {
  id: string;
  sessionID?: string;
  kind: string;
  name?: string;
  command: string;
  directory: string;
  status: string;
  stoppable: boolean;
  stopping?: boolean;
  neededKill?: boolean;
  restartable?: boolean;
  tty?: boolean;
  keep?: boolean;
  /** A later run of the same service, or of the same command. */
  replacedBy?: string;
  restarts?: number;
  /** When it is started again by itself. */
  restartAt?: number;
  restartError?: string;
  /** The agent in the person's own terminal that started it. */
  agent?: string;
  agentGone?: boolean;
  stopByIdOnly?: boolean;
  graceMillis?: number;
  /** The address of the server that runs it, if that is another server. */
  server?: string;
  /** Its server does not answer, so its state is only the last that was known. */
  serverSilent?: boolean;
  pid?: number;
  startedAt: number;
  endedAt?: number;
  exit?: number;
  signal?: string;
  cause?: string;
  failed?: boolean;
  lastOutputAt?: number;
  takesInput?: boolean;
  waitingForInput?: boolean;
  cpuPercent?: number;
  memoryBytes?: number;
  ports?: number[];
  description?: string;
  filter?: string;
  matchCount?: number;
  deadlineAt?: number;
  language?: string;
  queued?: boolean;
  packages?: string[];
  artifacts?: Artifact[];
}

interface Artifact {
  path: string;
  mimeType?: string;
  sizeBytes?: number;
}

interface Phase {
  name: string;
  tasks: { content: string; status: string }[];
}

interface Goal {
  armed: boolean;
  dueAtMs?: number;
  wakeSources?: Record<string, number>;
}

interface WakeSource {
  source: string;
  activeCount: number;
  items: { id: string; description?: string; startedAtMs?: number }[];
}

interface Plans {
  live: boolean;
  todo: Phase[];
  goal?: Goal | null;
  wakeSources: WakeSource[];
}

interface Subagent {
  sessionID: string;
  parentID: string;
  name: string;
  kind?: string;
  state: string;
  reason?: string;
  stoppable: boolean;
  waitingForInput?: boolean;
  startedAt: number;
  endedAt?: number;
  cost?: number;
  activity?: string;
  waitsFor?: string[];
}

/** How many endings are stored, whether or not they are listed. */
interface EndingCounts {
  failed: number;
  other: number;
}

interface SubagentList {
  subagents: Subagent[];
  subagentCount: number;
}

interface Snapshot extends Plans, SubagentList {
  generatedAt: number;
  work: Work[];
  endings: EndingCounts;
}

interface SessionSummary extends Plans, SubagentList {
  title?: string;
  directory: string;
  project: string;
}

interface Overview {
  revision: number;
  generatedAt: number;
  work: Work[];
  endings: EndingCounts;
  endingsByDirectory: Record<string, EndingCounts>;
  /** How much work has failed, whatever the filters. */
  failures: number;
  sessions: Record<string, SessionSummary>;
  /** The root of the project of each directory in `work` and in `endingsByDirectory`. */
  projects: Record<string, string>;
}

interface OutputPage {
  output: string;
  cursor: number;
  size: number;
  truncated: boolean;
}

interface TailPage {
  output: string;
  start: number;
  cursor: number;
  size: number;
  keptFrom: number;
}

interface LogMatch {
  offset: number;
  length: number;
}

interface SearchPage {
  matches: LogMatch[];
  cursor: number;
  done: boolean;
  total?: { count: number; before: number; exact: boolean };
}

/** One of an xterm's 256, or red, green and blue. */
type Colour = number | number[];

interface Span {
  text: string;
  foreground?: Colour;
  background?: Colour;
  bold?: boolean;
  dim?: boolean;
  italic?: boolean;
  underline?: boolean;
  inverse?: boolean;
  wide?: boolean;
  cursor?: boolean;
}

interface TerminalScreen {
  lines: Span[][];
  fullScreen: boolean;
  bracketedPaste: boolean;
  revision?: number;
}

interface JournalEntry {
  seq: number;
  time: number;
  kind: string;
  id?: string;
  shortened?: boolean;
  [field: string]: unknown;
}

interface JournalPage {
  events: JournalEntry[];
  next: number;
  dropped: number;
}

/** The answers of the routes that read one piece of work. */
interface WorkReads {
  output: OutputPage;
  tail: TailPage;
  search: SearchPage;
  screen: TerminalScreen;
}

interface TypedInput {
  text?: string;
  keys?: string[];
  close?: boolean;
}

interface FailedStop {
  id: string;
  message: string;
}

type QueryValues = Record<string, string | number | boolean>;

/** How a view reaches the server: the section through its service, and the page directly. */
interface Backend {
  find(id: string): Promise<Work>;
  read<Route extends keyof WorkReads>(work: Work, route: Route, query?: QueryValues): Promise<WorkReads[Route]>;
  /** Answers as soon as the screen has another revision. The section has no such request. */
  nextScreen?(work: Work, revision: number, signal: AbortSignal): Promise<TerminalScreen>;
  journal(session: string, after: number, limit: number): Promise<JournalPage>;
  stop(work: Work): Promise<unknown>;
  stopSubagent(session: string, subagent: Subagent): Promise<unknown>;
  fireGoal(session: string): Promise<unknown>;
}

/** What every part of a view is rendered with. `now` is the server's time. */
interface Context {
  now: number;
  isStale: boolean;
  backend: Backend;
  actions: Actions;
}

/** The description of an element, which `draw` puts into the document. */
interface VNode {
  tag: string;
  attributes: Record<string, unknown>;
  children: Part[];
}

/** What a view may return. Only a string can be text, and none is ever markup. */
type Part = VNode | HTMLElement | string | false | null | undefined | Part[];
