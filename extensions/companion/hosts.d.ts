// The parts of each agent's extension API that the companion uses.

export interface ToolResult {
  content: { type: string; text?: string }[];
  details?: any;
  isError?: boolean;
}

export interface Context {
  cwd: string;
  modelRegistry?: { find(provider: string, id: string): object | undefined };
  sessionManager?: { getSessionId(): string };
  ui: { select(title: string, options: string[], ...rest: unknown[]): Promise<string | undefined> };
}

export interface CommandContext {
  navigateTree(entry: string, options: object): Promise<{ cancelled: boolean }>;
}

export interface ToolEvent {
  toolCallId: string;
  toolName: string;
  input: { command?: string; description?: string; filter?: string; run_in_background?: boolean };
  details?: { bash_id?: string; background?: boolean; monitor?: boolean };
}

interface Host {
  on(
    event: "session_start" | "session_shutdown",
    handler: (event: { reason?: string }, context: Context) => unknown,
  ): void;
  on(event: "tool_call" | "tool_result", handler: (event: ToolEvent, context: Context) => unknown): void;
  on(event: "agent_end" | "input" | "ui_prompt_start", handler: () => unknown): void;
  registerCommand(
    name: string,
    command: { description: string; handler(text: string, context: CommandContext): Promise<void> },
  ): void;
  appendEntry(type: string, data: object): void;
  sendMessage(message: { customType: string; content: string; display: boolean }, options: object): void;
}

export interface Omo extends Host {
  setSessionModel(model: object): Promise<boolean>;
  rpc: { emit(name: string, data: unknown): void; handle(name: string, handler: (data: any) => unknown): void };
  events: { on(name: string, handler: (data: any) => void): void };
  executeTool(name: string, args: object, options?: { activateInactiveTool?: boolean }): Promise<ToolResult>;
}

export interface ToolContext extends Context {
  executeTool(
    name: string,
    args: object,
    options: { signal?: AbortSignal },
  ): Promise<{ result: ToolResult; isError: boolean }>;
}

export interface Tool {
  name: string;
  label: string;
  description: string;
  parameters: { type: string; properties: object; required?: string[] };
  execute(
    call: string,
    args: any,
    signal: AbortSignal | undefined,
    onUpdate: unknown,
    context: ToolContext,
  ): Promise<ToolResult>;
  [more: string]: unknown;
}

export interface Pi extends Host {
  registerTool(tool: Tool): void;
  getSettings(): { shellPath?: string; shellCommandPrefix?: string };
  getActiveTools(): string[];
  getAllTools(): { name: string; sourceInfo?: { source?: string } }[];
}

export interface ExecOptions {
  onData(data: Buffer): void;
  signal?: AbortSignal;
  /** In seconds. */
  timeout?: number;
  env?: NodeJS.ProcessEnv;
}

export type Exec = (command: string, cwd: string, options: ExecOptions) => Promise<{ exitCode: number | null }>;

/** What pi's own package exports. */
export interface PiPackage {
  ExtensionRunner?: { prototype: { emit(event: { type: string }): Promise<unknown> } };
  createBashToolDefinition(cwd: string, options?: { commandPrefix?: string; operations: { exec: Exec } }): Tool;
  getShellConfig(shellPath?: string): { shell: string; args: string[] };
}

/** A piece of work, as the server describes it. */
export interface Item {
  id: string;
  name?: string;
  sessionID?: string;
  command: string;
  status: "running" | "exited" | "timeout" | "killed";
  exit?: number;
  signal?: string;
  cause?: string;
  waitingForInput?: boolean;
  ports?: number[];
}

export interface Page {
  output: string;
  cursor: number;
  size: number;
  truncated: boolean;
}
