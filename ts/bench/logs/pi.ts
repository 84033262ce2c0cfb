// pi's sessions: a header, then a tree of entries. Compactions and edits are entries that name earlier ones.
import type { ChatPrompt, Message } from "../../text/chat.js";
import { isRecord } from "../../text/json.js";
import type { Recorded } from "../recorded-reply.js";
import { requestAfter } from "./history.js";
import type { Reading } from "./reading.js";
import { type Fields, fieldsOf, recordsOf, type ShapeReader } from "./shape.js";

/** What the system messages up to an entry add up to. Each may add text, and change sections and tools by name. */
interface Setup {
  texts: unknown[];
  sections: Fields;
  tools: Fields[];
  prompt: ChatPrompt;
}

interface Entry {
  parent?: Entry;
  setup?: Setup;
  /** What it adds itself, and what it would add with other content. */
  messages: Message[];
  withContent(content: unknown): Message[];
  edit?: { target?: Entry; messages: Message[] };
  compaction?: { firstKept?: Entry };
}

interface Session {
  replies: Entry[];
  /** A fork begins with copies of its parent's entries, which are older than this. */
  forkedAt: number;
  firstSetup?: Setup;
}

const LINEAR_TYPES = new Set<unknown>(["message", "compaction", "model_change", "thinking_level_change"]);

/** An entry's message as Anthropic's protocol has it, which is the nearest; or none. */
function turnOf(entry: Fields): Fields | undefined {
  if (entry.type === "branch_summary") return { role: "user", content: entry.summary };
  if (entry.type === "custom_message") return { role: "user", content: entry.content };
  if (entry.type !== "message") return undefined;
  const message = fieldsOf(entry.message);
  const { role, content } = message;
  if (message.excludeFromContext || message.stopReason === "error" || message.stopReason === "aborted")
    return undefined;
  if (role === "system") return undefined;
  if (role === "bashExecution") return { role: "user", content: `${message.command}\n${message.output}` };
  if (role === "toolResult") {
    const result = {
      type: "tool_result",
      tool_use_id: message.toolCallId,
      content,
      is_error: message.isError,
    };
    return { role: "user", content: [result] };
  }
  if (role !== "assistant") return { role: "user", content };
  const blocks = recordsOf(content).map((block) =>
    block.type === "toolCall" ? { ...block, type: "tool_use", input: block.arguments } : block,
  );
  return { role, content: Array.isArray(content) ? blocks : content };
}

/** The messages up to `last`: those since the latest compaction and those that it keeps, as edited since. */
function contextAt(last?: Entry): Message[] {
  const path: Entry[] = [];
  let entry = last;
  for (; entry && !entry.compaction; entry = entry.parent) path.push(entry);
  const [summary, first] = [entry?.messages ?? [], entry?.compaction?.firstKept];
  const since = path.length;
  for (entry = first && entry?.parent; entry; entry = entry === first ? undefined : entry.parent)
    path.push(entry);
  const kept = (path.at(-1) === first ? path : path.slice(0, since)).reverse();
  const edits = new Map(kept.flatMap(({ edit }) => (edit ? [[edit.target, edit.messages]] : [])));
  return summary.concat(kept.flatMap((each) => (each.compaction ? [] : (edits.get(each) ?? each.messages))));
}

export class Pi implements ShapeReader {
  readonly #sessions: Session[] = [];
  /** Of the session under way, by id. Version 1 has no ids, and counts entries with the header as 0. */
  #entries = new Map<unknown, Entry>();
  #last?: Entry;

  constructor(private readonly reading: Reading) {}

  take(record: Fields): boolean {
    const { type, id = this.#entries.size + 1, parentId } = record;
    const time = Date.parse(String(record.timestamp));
    if (type === "session" && record.id) {
      this.reading.shapes.add("pi");
      this.#sessions.push({ replies: [], forkedAt: record.parentSession || record.branchedFrom ? time : 0 });
      [this.#entries, this.#last] = [new Map(), undefined];
      return true;
    }
    const session = this.#sessions.at(-1);
    if (!session || (parentId === undefined && !LINEAR_TYPES.has(type))) return false;
    const parent = parentId === null ? undefined : (this.#entries.get(parentId) ?? this.#last);
    const entry = this.#entryOf(record, parent);
    session.firstSetup ??= entry.setup;
    if (entry.messages[0]?.role === "assistant" && !(time < session.forkedAt)) session.replies.push(entry);
    this.#entries.set(id, entry);
    this.#last = entry;
    return true;
  }

  conversations(): Recorded[][] {
    return this.#sessions.map(({ replies, firstSetup }) =>
      replies.flatMap(({ parent, setup = firstSetup, messages: [reply] }) =>
        requestAfter(setup?.prompt, contextAt(parent), reply, this.reading),
      ),
    );
  }

  #entryOf(record: Fields, parent?: Entry): Entry {
    const message = fieldsOf(record.message);
    const entry: Entry = {
      parent,
      setup: message.role === "system" ? this.#setupAfter(message, parent?.setup) : parent?.setup,
      messages: this.#messagesOf(record),
      withContent: this.#rewriter(record.type, message),
    };
    if (record.type === "context_edit") {
      const target = this.#entries.get(record.targetId);
      const { replacement } = record;
      const messages = target && isRecord(replacement) ? target.withContent(replacement.content) : [];
      entry.edit = { target, messages };
    } else if (record.type === "compaction") {
      const kept = [{ role: "user", content: record.summary }, ...recordsOf(record.retainedTail)];
      entry.messages = kept.flatMap((each) => this.#messagesOf({ type: "message", message: each }));
      const first = record.retainedTail ? null : (record.firstKeptEntryId ?? record.firstKeptEntryIndex);
      entry.compaction = { firstKept: this.#entries.get(first) };
      if (isRecord(record.systemMessage)) entry.setup = this.#setupAfter(record.systemMessage);
    }
    return entry;
  }

  #messagesOf(record: Fields): Message[] {
    const turn = turnOf(record);
    return turn ? this.reading.messages("messages", [turn]) : [];
  }

  /** It holds on to none of the old content, which may be large. */
  #rewriter(type: unknown, { role, toolCallId, isError }: Fields): Entry["withContent"] {
    return (content) => this.#messagesOf({ type, content, message: { role, toolCallId, isError, content } });
  }

  /** Unless a model is known to take later system messages, pi folds them all into the first. */
  #setupAfter(message: Fields, before?: Setup): Setup {
    const texts = [...(before?.texts ?? []), ...[message.content].flat()];
    const sections = { ...before?.sections, ...fieldsOf(message.sections) };
    const removed = new Set(recordsOf(message.toolsRemoved).map(({ name }) => name));
    const all = [
      ...(before?.tools ?? []).filter(({ name }) => !removed.has(name)),
      ...recordsOf(message.toolsAdded),
    ];
    const tools = [...new Map(all.map((tool) => [tool.name, tool])).values()];
    const parts = [...texts.map((part) => fieldsOf(part).text ?? part), ...Object.values(sections)];
    const prompt = this.reading.prompt("chat", {
      messages: [{ role: "system", content: parts.filter(Boolean).join("\n\n") }],
      tools: tools.map((tool) => ({ type: "function", function: tool })),
    });
    return { texts, sections, tools, prompt };
  }
}
