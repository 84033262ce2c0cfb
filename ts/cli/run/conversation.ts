// The user's side of a conversation.

import { once } from "node:events";
import readline from "node:readline";

const PROMPT = "> ";
/** Nobody types a line this soon after another. */
const PASTE_MS = 30;

/** Where a conversation's messages come from. */
export interface Conversation {
  /** The next message, or null once the user has left or `signal` aborts. */
  next(signal: AbortSignal): Promise<string | null>;
  /** Whether it goes on after Ctrl-C has stopped the agent. */
  outlastsInterrupt: boolean;
  close(): void;
}

/**
 * Node edits the line, because the terminal's own editor cuts it at 4,095 bytes and holds back the end of a paste.
 * Between prompts nothing is read, so that Ctrl-C is a signal and the terminal keeps what is typed.
 */
function atTerminal(): Conversation {
  const { stdin: input, stderr: output } = process;
  const history: string[] = [];
  let hasLeft = false;
  async function next(signal: AbortSignal): Promise<string | null> {
    if (hasLeft || signal.aborted) return null;
    const reader = readline.createInterface({ input, output, history, signal, prompt: PROMPT });
    const lines: string[] = [];
    let isSent = false;
    let timer: NodeJS.Timeout | undefined;
    const send = () => {
      // What was pasted after the last line break waits for Enter.
      if (reader.line) return;
      isSent = true;
      reader.close();
    };
    reader.on("line", (line) => {
      lines.push(line);
      reader.setPrompt("");
      clearTimeout(timer);
      timer = setTimeout(send, PASTE_MS);
    });
    reader.on("SIGINT", () => {
      lines.length = 0;
      reader.close();
    });
    reader.prompt();
    await once(reader, "close");
    clearTimeout(timer);
    hasLeft = !isSent;
    if (hasLeft) output.write("\n");
    return (!signal.aborted && lines.join("\n").trim()) || next(signal);
  }
  return { next, outlastsInterrupt: true, close() {} };
}

/** Each line that is not blank is a message. */
function fromPipe(): Conversation {
  const reader = readline.createInterface({ input: process.stdin, terminal: false });
  const lines = reader[Symbol.asyncIterator]();
  const close = () => reader.close();
  async function next(signal: AbortSignal): Promise<string | null> {
    signal.addEventListener("abort", close);
    const { done, value } = await lines.next().finally(() => signal.removeEventListener("abort", close));
    return done || signal.aborted ? null : value.trim() || next(signal);
  }
  return { next, outlastsInterrupt: false, close };
}

/** The conversation on standard input. */
export function openConversation(): Conversation {
  return process.stdin.isTTY ? atTerminal() : fromPipe();
}
