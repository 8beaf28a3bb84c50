// What the server sends, as docs/work-status.md describes it. Times are epoch milliseconds.

interface Work {
  id: string;
  sessionID?: string;
  kind: string;
  command: string;
  directory: string;
  status: string;
  stoppable: boolean;
  pid?: number;
  startedAt: number;
  endedAt?: number;
  exit?: number;
  signal?: string;
  cause?: string;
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

interface Snapshot extends Plans {
  generatedAt: number;
  work: Work[];
}

interface Overview {
  revision: number;
  generatedAt: number;
  work: Work[];
  sessions: Record<string, Plans & { title?: string; directory: string }>;
}

interface OutputPage {
  output: string;
  cursor: number;
  size: number;
  truncated: boolean;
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

/** How a view reaches the server: the section through its service, and the page directly. */
interface Backend {
  output(work: Work, cursor: number, limit: number): Promise<OutputPage>;
  journal(session: string, after: number, limit: number): Promise<JournalPage>;
  stop(work: Work): Promise<unknown>;
  fireGoal(session: string): Promise<unknown>;
}

/** An element as it should be. */
interface VNode {
  tag: string;
  attributes: Record<string, unknown>;
  children: Part[];
}

/** What a view may return. Only a string can be text, and none is ever markup. */
type Part = VNode | HTMLElement | string | false | null | undefined | Part[];
