// Claude Code's sessions. Each record names its parent; a reply is one record for each of its blocks.
import type { ChatPrompt, Message } from "../../text/chat.js";
import { isRecord } from "../../text/json.js";
import type { Recorded } from "../recorded-reply.js";
import { openEnvelope } from "./envelope.js";
import { type Link, messagesOf, requestAfter } from "./history.js";
import type { Reading } from "./reading.js";
import { entryOf, type Fields, fieldsOf, recordsOf, type ShapeReader, valueAt } from "./shape.js";

interface Reply {
  link: Link;
  /** Of its first record. A fork's copy of that has the same. */
  uuid: unknown;
  /** Newer versions record each request, and a reply names its own. */
  request: unknown;
  /** That request's system prompt and tools, if its record came before. */
  start?: ChatPrompt;
}

/** A session's main agent, or one of its subagents. */
interface Agent {
  isSide: boolean;
  last?: Link;
  replies: Reply[];
  /** Its attachments come with the text that they add. One without any then adds none. */
  rendersAttachments?: boolean;
  /** The link of each reply, by the id of its message and of each of its calls. */
  byId: Map<unknown, Link>;
  /** What a compaction keeps whole, and the record after which that goes. */
  kept?: { messages: Message[]; anchor: unknown; tail?: Node };
}

/** The history up to a record. */
interface Node {
  agent: Agent;
  link?: Link;
}

function merged(start: Message, rest: Message): Message {
  const reasoning = [start.reasoning_content, rest.reasoning_content].filter(Boolean).join("\n\n");
  const calls = [...(start.tool_calls ?? []), ...(rest.tool_calls ?? [])];
  return {
    ...start,
    content: `${start.content}${rest.content}`,
    reasoning_content: reasoning || undefined,
    tool_calls: calls.length > 0 ? calls : undefined,
  };
}

/** Whether a record that is no part of the history is Claude Code's, and no other log's wrapper. */
function isBookkeeping(record: Fields): boolean {
  if (typeof record.type !== "string") return false;
  if (record.leafUuid || record.snapshot || (record.sessionId && record.type.startsWith("api-request")))
    return true;
  return (
    Boolean(record.sessionId) &&
    !openEnvelope(record) &&
    !Object.values(record).some((value) => recordsOf(value).length)
  );
}

export class ClaudeCode implements ShapeReader {
  /** System prompts and tools, by their digest and by the id of each request that had them. */
  readonly #starts = new Map<unknown, ChatPrompt | undefined>();
  readonly #agents = new Map<string, Agent>();
  /** By session and uuid, and by uuid alone: a resumed session's first parent lies in the old one. */
  readonly #nodes = new Map<unknown, Node>();

  constructor(private readonly reading: Reading) {}

  take(record: Fields): boolean {
    const { type, uuid, parentUuid } = record;
    const isTurn = (type === "user" || type === "assistant") && isRecord(record.message);
    if (!isTurn && parentUuid === undefined) {
      const isOwn = isBookkeeping(record);
      if (isOwn) this.#note(record);
      return isOwn;
    }
    this.reading.shapes.add("Claude Code");
    const session = record.sessionId ?? record.session_id;
    if (uuid !== undefined && this.#nodes.has(`${session} ${uuid}`)) return true;
    const find = (id: unknown): Node | undefined =>
      this.#nodes.get(`${session} ${id}`) ?? this.#nodes.get(id);
    const parent = find(parentUuid);
    const agent = this.#agentOf(record, session, parent);
    // A compaction's boundary has no parent. Where a parent was never written, the order of the file stands in.
    let link = parentUuid === null ? undefined : parent ? parent.link : agent.last;
    if (isTurn) link = this.#extend(link, record, agent);
    else if (type === "attachment") link = this.#attach(link, record, agent);
    else if (record.subtype === "microcompact_boundary") this.reading.leaveOut(record.subtype);

    const { headUuid, anchorUuid, tailUuid } = fieldsOf(valueAt(record, "compactMetadata.preservedSegment"));
    const [head, tail] = [find(headUuid), find(tailUuid)];
    if (head && tail) agent.kept = { messages: messagesOf(tail.link, head.link), anchor: anchorUuid, tail };
    if (agent.kept && agent.kept.anchor === uuid) {
      link = { before: link, messages: agent.kept.messages };
      if (agent.kept.tail) agent.kept.tail.link = link;
    }
    agent.last = link;
    const node = { agent, link };
    if (uuid !== undefined) this.#nodes.set(`${session} ${uuid}`, node).set(uuid, node);
    return true;
  }

  /** A fork copies its parent's replies, but not the records of their requests. Each was asked for once. */
  conversations(): Recorded[][] {
    const asked = new Set<unknown>();
    return Array.from(this.#agents.values(), ({ replies }) => {
      const first = replies.find(({ start }) => start)?.start;
      return replies.flatMap(({ link, uuid, request, start }) => {
        if (asked.has(uuid) || (request && !start && (first || this.#starts.has(request)))) return [];
        if (uuid !== undefined) asked.add(uuid);
        // A system prompt that came only halfway would count as an edit.
        return requestAfter(start ?? first, messagesOf(link.before), link.messages[0], this.reading);
      });
    });
  }

  #note({ type, id, shapeHash, shape }: Fields): void {
    if (type === "api-request") this.#starts.set(id, this.#starts.get(shapeHash));
    if (type !== "api-request-shape") return;
    const prompt = this.reading.prompt("messages", {
      ...fieldsOf(shape),
      messages: [{ role: "user", content: "" }],
    });
    this.#starts.set(shapeHash, { ...prompt, messages: prompt.messages.slice(0, -1) });
  }

  #attach(before: Link | undefined, record: Fields, agent: Agent): Link | undefined {
    const turns = recordsOf(record.rendered).map(({ content }) => ({ role: "user", content }));
    agent.rendersAttachments ||= turns.length > 0;
    if (!agent.rendersAttachments) this.reading.leaveOut("attachment");
    return turns.length > 0 ? { before, messages: this.reading.messages("messages", turns) } : before;
  }

  #agentOf(record: Fields, session: unknown, parent?: Node): Agent {
    const isSide = Boolean(record.isSidechain || record.parent_tool_use_id);
    const name = record.agentId ?? record.parent_tool_use_id;
    // Older versions write subagents into the session's own file, and do not name them.
    if (isSide && !name && parent?.agent.isSide) return parent.agent;
    const key = `${session} ${isSide ? (name ?? record.uuid) : ""}`;
    return entryOf(this.#agents, key, () => ({ isSide, replies: [], byId: new Map() }));
  }

  #extend(before: Link | undefined, record: Fields, agent: Agent): Link | undefined {
    const { id, model, content } = fieldsOf(record.message);
    // No model wrote these: they show an error or an interruption.
    if (model === "<synthetic>" || record.isApiErrorMessage) return before;
    let link = before;
    for (const message of this.reading.messages("messages", [{ role: record.type, content }])) {
      // The results of parallel calls are branches in the file, and all belong after their reply.
      const reply = agent.byId.get(message.role === "assistant" ? id : message.tool_call_id);
      if (!reply) link = { before: link, messages: [message] };
      else if (message.role === "tool") reply.messages.push(message);
      else reply.messages[0] = merged(reply.messages[0], message);
      if (message.role !== "assistant" || !link) continue;
      const { uuid, requestRef: request } = record;
      if (!reply && !record.forkedFrom)
        agent.replies.push({ link, uuid, request, start: this.#starts.get(request) });
      for (const key of [id, ...(message.tool_calls ?? []).map((call) => call.id)])
        if (key) agent.byId.set(key, reply ?? link);
    }
    return link;
  }
}
