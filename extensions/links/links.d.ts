// The parts of each agent's API that the links use.

/** How a link reaches backroom. `backroom connect` fills it in. */
export interface Link {
  program: string;
  state: string;
  tools: boolean;
}

export interface ClaudeHost {
  process: { spawn(options: { argv: string[] }): AsyncIterable<{ stream?: string; text: string }> };
  session: { id(): Promise<string>; append(entry: { message: object }): Promise<unknown> };
  tool: { call(input: { tool: "TaskStop"; task_id: string }): Promise<unknown> };
  fs: { write(path: string, text: string): Promise<unknown> };
}

export type ClaudeOn = (
  name: string,
  hook: (host: ClaudeHost, event: any, next: (event: unknown) => Promise<unknown>) => unknown,
) => void;

export interface PiContext {
  sessionManager: { getSessionId(): string };
}

export interface PiHost {
  on(event: string, handler: (event: unknown, context: PiContext) => unknown): void;
  sendMessage(message: { customType: string; content: string; display: boolean }, options: object): void;
  registerMcpServer?(name: string, settings: object): void;
}

export interface OpenCodeContext {
  mcp: { transform(change: (servers: { set(name: string, settings: object): void }) => void): Promise<unknown> };
}
