// The text of the context file, and the way back from any text to turns.

import { type Message, type ToolCall, textOf } from "../../text/chat.js";
import { parseObject, type Turn } from "./turns.js";

const HEADER = /^[ \t]*\[\[CTX_TURN\b([^\]\n]{0,200})\]\][ \t\r]*/;
const SECTION = /^\[\[CTX_(?:(REASONING|TEXT)|CALL (\d+)[^\]\n]*)\]\]\s*$/;
/** Roles that carry someone else's authority. The model's own text under one of them is a note. */
const RESERVED_ROLE = /^(system|developer|user|human|tool|function)$/i;

/**
 * Markup inside content gains a backslash wherever it stands, not only at the start of a line, because
 * editors split and join lines. NUL and lone surrogates cannot live in a text file.
 */
function escapeMarkup(text: string): string {
  return text.replace(/\[\[(\\*CTX_)/g, "[[\\$1").replace(/[\0\p{Surrogate}]/gu, "\uFFFD");
}

function unescapeMarkup(text: string): string {
  return text.replace(/\[\[\\(\\*CTX_)/g, "[[$1");
}

function renderBody({ message }: Turn): string {
  const text = escapeMarkup(textOf(message));
  const reasoning = message.reasoning_content;
  return [
    ...(reasoning ? ["[[CTX_REASONING]]", escapeMarkup(reasoning), "[[CTX_TEXT]]"] : []),
    ...(text ? [text] : []),
    ...(message.tool_calls ?? []).flatMap(({ function: call }, index) => [
      `[[CTX_CALL ${index + 1} ${call.name}]]`,
      escapeMarkup(call.arguments),
    ]),
  ].join("\n");
}

/** The context file for `turns`. */
export function renderTurns(turns: readonly Turn[]): string {
  return turns.map((turn) => `[[CTX_TURN ${turn.id} role=${turn.role}]]\n${renderBody(turn)}\n`).join("");
}

/** Whether `text` holds at least one turn header. */
export function hasTurns(text: string): boolean {
  return text.split("\n").some((line) => HEADER.test(line));
}

/** A header and the lines under it. */
interface Block {
  id?: number;
  role?: string;
  body: string;
}

function splitBlocks(text: string): Block[] {
  const blocks: { id?: number; role?: string; lines: string[] }[] = [{ lines: [] }];
  for (const line of text.replace(/^\uFEFF/, "").split("\n")) {
    const header = HEADER.exec(line);
    if (!header) {
      blocks[blocks.length - 1].lines.push(line);
      continue;
    }
    const id = /^\s+(\d+)(?!\S)/.exec(header[1])?.[1];
    const role = /role=["']?([\p{L}\p{N}_-]{1,32})/u.exec(header[1])?.[1];
    const rest = line.slice(header[0].length);
    blocks.push({ id: id ? Number(id) : undefined, role, lines: rest ? [rest] : [] });
  }
  return blocks.map(({ lines, ...header }) => ({ ...header, body: lines.join("\n") }));
}

/** Python rewrites line endings unasked, and scripts add or drop a last newline: neither is an edit. */
function canonical(body: string): string {
  return body.replace(/\r\n?/g, "\n").trimEnd();
}

/** Whether `text` is nothing but the start of the file for `turns`: none of it, a part, or the whole. */
export function isStartOf(turns: readonly Turn[], text: string): boolean {
  return canonical(renderTurns(turns)).startsWith(canonical(text.replace(/^\uFEFF/, "")));
}

/** A note that is rewritten on every turn has hundreds of forms, and each edit is compared with all. */
const canonicalBodies = new WeakMap<Turn, string>();

/** The form that `block` spells, if any. */
function findUntouched(block: Block, forms: readonly Turn[]): Turn | undefined {
  const body = canonical(block.body);
  return forms.find((form) => {
    if (!canonicalBodies.has(form)) canonicalBodies.set(form, canonical(renderBody(form)));
    return (block.role ?? form.role) === form.role && canonicalBodies.get(form) === body;
  });
}

/** An edited reply. A call survives if it is one of the original's and still has arguments; else it is text. */
function parseReply(body: string, original: readonly ToolCall[]): Message {
  const sections = [{ kind: "TEXT", lines: [] as string[] }];
  for (const line of body.split("\n")) {
    const section = SECTION.exec(line);
    if (section) sections.push({ kind: section[1] ?? section[2], lines: [] });
    else sections[sections.length - 1].lines.push(line);
  }
  const [reasoning, text, calls] = [[] as string[], [] as string[], new Map<string, ToolCall>()];
  for (const { kind, lines } of sections) {
    const content = unescapeMarkup(lines.join("\n")).trimEnd();
    const call = original[Number(kind) - 1];
    if (call && !calls.has(call.id) && parseObject(content)) {
      calls.set(call.id, { ...call, function: { name: call.function.name, arguments: content } });
    } else if (content) {
      (kind === "REASONING" ? reasoning : text).push(content);
    }
  }
  return {
    role: "assistant",
    content: text.join("\n"),
    ...(reasoning.length > 0 && { reasoning_content: reasoning.join("\n") }),
    ...(calls.size > 0 && { tool_calls: [...calls.values()] }),
  };
}

/** What a changed or new block becomes, or null if nothing is left of it. `original` had the same number. */
function rewrite(block: Block, original: Turn | undefined): Omit<Turn, "id"> | null {
  const role = block.role ?? original?.role ?? "notes";
  const content = unescapeMarkup(block.body).trimEnd();
  if (role === "tool" && original?.role === "tool") {
    return { role, message: { ...original.message, content }, edited: true };
  }
  if (role === "assistant") {
    const message = parseReply(block.body, original?.message.tool_calls ?? []);
    const isEmpty = !message.content && !message.reasoning_content && !message.tool_calls;
    return isEmpty ? null : { role, message, edited: true };
  }
  if (content === "") return null;
  return {
    role: RESERVED_ROLE.test(role) ? "notes" : role,
    message: { role: "assistant", content },
    edited: true,
  };
}

/** What a file is read against. */
export interface KnownTurns {
  /** Every form that a turn has had, the current one first, so that a restored backup comes back whole. */
  formsOf(id: number): readonly Turn[];
  /** The first number that no turn has had. */
  nextId: number;
}

/** The turns that `text` describes. Any text has a reading; untouched turns are the very same objects. */
export function parseTurns(text: string, known: KnownTurns): Turn[] {
  const blocks = splitBlocks(text).map((block) => {
    const forms = block.id === undefined ? [] : known.formsOf(block.id);
    return { block, original: forms.at(0), untouched: findUntouched(block, forms) };
  });
  // Of blocks with one number, the untouched one keeps it, else the first. The others are new text.
  const owners = new Map<number, Block>();
  for (const { block, original } of [...blocks.filter((entry) => entry.untouched), ...blocks]) {
    if (original && !owners.has(original.id)) owners.set(original.id, block);
  }
  let nextId = known.nextId;
  return blocks.flatMap(({ block, original, untouched }) => {
    const owned = original && owners.get(original.id) === block ? original : undefined;
    if (owned && untouched) return [untouched];
    const turn = rewrite(block, owned);
    return turn ? [{ id: owned?.id ?? nextId++, ...turn }] : [];
  });
}
