// Turns are what the context file holds. Whatever their order, they become a legal list of messages here.

import { type AssistantMessage, type Message, type ToolCall, textOf } from "../../text/chat.js";

/** One entry of the context file. Never mutated: an edit makes a new one. */
export interface Turn {
  /** Stable for the whole run. */
  id: number;
  /** The name in the header. Any but `user` and `tool` is sent as the assistant's. */
  role: string;
  message: Message;
  /** The model wrote or changed this turn through the file. */
  edited?: true;
}

/** The key under which arguments that were not a JSON object are kept. */
export const MALFORMED_KEY = "malformed_arguments";

/** Stands for an empty reply, which hosts refuse. */
export const NO_TEXT = "[no text]";

const REMOVED_CALL = { name: "bash", arguments: '{"command": "# not in your context"}' };
const REMOVED_RESULT = "[result not in your context]";

/** Whether the model wrote this turn to remember it. A role that it made up counts too, and so does a summary. */
export function isNote({ role }: Turn): boolean {
  return !["user", "assistant", "tool"].includes(role);
}

/** The object that `json` spells, or null if it spells anything else. */
export function parseObject(json: string): Record<string, unknown> | null {
  try {
    const value = JSON.parse(json);
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}

/** A call in words: the command itself for bash, else the tool's name and arguments. */
export function describeCall({ function: call }: ToolCall): string {
  const command = parseObject(call.arguments)?.command;
  return call.name === "bash" && typeof command === "string" ? command : `${call.name} ${call.arguments}`;
}

/** An id for a call that has none to use. Mistral's templates take only nine letters and digits. */
export function ownCallId(letter: string, number: number): string {
  return letter + String(number).padStart(8, "0");
}

/** The reply as generated, except for what providers refuse to take back: used ids, odd names, broken JSON. */
export function wellFormed(reply: Message, turnId: number, usedIds: ReadonlySet<string>): AssistantMessage {
  const { tool_calls, ...rest } = reply;
  const ids = new Set<string>();
  const calls = (tool_calls ?? []).map((call, index): ToolCall => {
    let id = call.id;
    for (let attempt = 0; !id || usedIds.has(id) || ids.has(id); attempt++) {
      id = ownCallId("c", turnId + index + attempt);
    }
    ids.add(id);
    const name = (call.function?.name || "unnamed").replace(/[^\w-]/g, "_").slice(0, 64);
    const given: unknown = call.function?.arguments || "{}";
    const json = typeof given === "string" ? given : JSON.stringify(given);
    const args = parseObject(json) ? json : JSON.stringify({ [MALFORMED_KEY]: json });
    return { ...call, id, type: "function", function: { name, arguments: args } };
  });
  return {
    ...rest,
    role: "assistant",
    content: textOf(reply),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

/** What is sent for a turn: text that the model put there says so, unless it sits in its own reply. */
function marked({ role, message, edited }: Turn): Message {
  if (message.role === "assistant" && !message.tool_calls && textOf(message).trim() === "") {
    return { ...message, content: NO_TEXT };
  }
  if (!edited || role === "assistant") return message;
  const mark = role === "tool" ? "[edited by you]" : `[${role}, written by you]`;
  return { ...message, content: `${mark}\n${textOf(message)}`.trimEnd() };
}

/** Appends `message`, joined to a neighbour of the same role, since many templates demand alternation. */
function append(messages: Message[], message: Message): void {
  const last = messages.at(-1);
  if (last?.role !== message.role || message.role === "tool") {
    messages.push(message);
    return;
  }
  const join = (...texts: (string | null | undefined)[]) => texts.filter(Boolean).join("\n\n");
  const reasoning = join(last.reasoning_content, message.reasoning_content);
  messages[messages.length - 1] = {
    ...message,
    content: join(textOf(last), textOf(message)),
    ...(reasoning && { reasoning_content: reasoning }),
  };
}

/** The request for a context: every call is followed by exactly one result, and every result has its call. */
export function toMessages(pinned: readonly Message[], turns: readonly Turn[]): Message[] {
  const called = new Set(turns.flatMap(({ message }) => message.tool_calls?.map((call) => call.id) ?? []));
  const results = new Map(turns.map((turn) => [turn.message.tool_call_id, turn]));
  const messages = [...pinned];
  for (const turn of turns) {
    const answers = turn.message.tool_call_id;
    if (answers !== undefined && called.has(answers)) continue;
    // An orphan gets a stand-in call: as the assistant's own words, a tool's output would gain authority.
    const message: Message =
      answers === undefined
        ? marked(turn)
        : {
            role: "assistant",
            content: "",
            tool_calls: [{ id: answers, type: "function", function: REMOVED_CALL }],
          };
    append(messages, message);
    for (const { id } of message.tool_calls ?? []) {
      const result = results.get(id);
      messages.push(result ? marked(result) : { role: "tool", tool_call_id: id, content: REMOVED_RESULT });
    }
  }
  return messages;
}
