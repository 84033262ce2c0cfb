// Codex's rollouts: the items of Responses in their order, among records that replace or shorten the history.
import type { Message } from "../../text/chat.js";
import { isRecord } from "../../text/json.js";
import type { Recorded } from "../recorded-reply.js";
import type { Reading } from "./reading.js";
import { type Fields, fieldsOf, recordsOf, type ShapeReader } from "./shape.js";

const TYPES = new Set<unknown>([
  ...["session_meta", "response_item", "compacted", "event_msg"],
  ...["turn_context", "world_state", "token_usage_record"],
]);
/** Such ids sort by the time at which they were made. */
const UUID_7 = /^[\da-f]{8}-[\da-f]{4}-7/;
/** A copy is written all at once, so a longer pause between two records ends it. */
const PAUSE_MS = 1000;

interface Session {
  id: string;
  file: string;
  instructions: Message[];
  requests: Recorded[];
  /** The history after each record that changed it, as the start of a list that is only ever added to. */
  marks: { ordinal: number; history: Message[]; length: number }[];
  /** While a fork's opening copy of its ancestors' records lasts: their ids, and the time of the latest record. */
  copy?: { ancestors: Set<unknown>; time: number };
}

/** An item as a request would hold it. Snapshots of the workspace are never sent. */
function sent(item: Fields): Fields[] {
  if (item.type === "ghost_snapshot") return [];
  return [isRecord(item.output) ? { ...item, output: item.output.content } : item];
}

export class Codex implements ShapeReader {
  readonly #sessions: Session[] = [];
  readonly #byId = new Map<unknown, Session>();
  #history: Message[] = [];
  /** The items of a reply are translated together, once something else has come. */
  #items: Fields[] = [];
  /** Of the last record that adds to the history or changes it. */
  #ordinal = 0;

  constructor(private readonly reading: Reading) {}

  take({ type, payload, ordinal, timestamp }: Fields): boolean {
    if (!TYPES.has(type) || !isRecord(payload)) return false;
    const time = Date.parse(String(timestamp));
    if (this.#sessions.length === 0 || (type === "session_meta" && !this.#isRepeated(payload)))
      this.#begin(type === "session_meta" ? payload : {}, time);
    else this.#followCopy(payload, time);

    const isRollback = payload.type === "thread_rolled_back";
    if (type !== "response_item" && type !== "compacted" && !isRollback) return true;
    const endsReply =
      type !== "response_item" || "output" in payload || (payload.role ?? "assistant") !== "assistant";
    if (endsReply) this.#translate();
    this.#ordinal = Number(ordinal);
    if (type === "compacted") this.#compact(payload);
    else if (isRollback) this.#rollBack(Number(payload.num_turns));
    else this.#items.push(...sent(payload));
    if (endsReply) this.#translate();
    return true;
  }

  conversations(): Recorded[][] {
    this.#translate();
    return this.#sessions.map(({ requests }) => requests);
  }

  get #session(): Session {
    return this.#sessions[this.#sessions.length - 1];
  }

  /** A session's header may come again in its file, and a copy brings those of its ancestors. */
  #isRepeated({ id }: Fields): boolean {
    const { id: own, file, copy } = this.#session;
    return file === this.reading.file && (id === own || Boolean(copy?.ancestors.has(id)));
  }

  /** A fork names the history that it begins with, or else copies it. */
  #begin(meta: Fields, time: number): void {
    this.#translate();
    this.reading.shapes.add("Codex");
    const instructions = fieldsOf(meta.base_instructions).text ?? meta.instructions;
    const copies = meta.forked_from_id && !meta.history_base;
    this.#history = isRecord(meta.history_base) ? this.#historyAt(meta.history_base) : [];
    this.#sessions.push({
      id: String(meta.id),
      file: this.reading.file,
      instructions: this.reading.prompt("responses", { instructions, input: [] }).messages,
      requests: [],
      marks: [],
      copy: copies ? { ancestors: new Set([meta.forked_from_id]), time } : undefined,
    });
    this.#byId.set(meta.id, this.#session);
    this.#ordinal = -1;
    this.#translate();
  }

  #historyAt({ thread_id: id, end_ordinal_exclusive: end }: Fields): Message[] {
    const mark = this.#byId.get(id)?.marks.findLast(({ ordinal }) => ordinal < Number(end));
    if (!mark) this.reading.leaveOut("a fork's history, whose own rollout was not read before it");
    return mark?.history.slice(0, mark.length) ?? [];
  }

  /** The copy ends at a turn that is younger than the fork, or at a pause. */
  #followCopy({ turn_id: turn, forked_from_id: ancestor }: Fields, time: number): void {
    const { id, copy } = this.#session;
    if (!copy) return;
    const isOwnTurn = UUID_7.test(id) && UUID_7.test(String(turn)) && String(turn) > id;
    if (!isOwnTurn && time - copy.time < PAUSE_MS) {
      copy.time = time;
      if (ancestor) copy.ancestors.add(ancestor);
      return;
    }
    this.#translate();
    this.#session.copy = undefined;
  }

  #translate(): void {
    if (this.#sessions.length === 0) return;
    const { instructions, requests, marks, copy } = this.#session;
    const history = this.#history;
    for (const message of this.reading.messages("responses", this.#items.splice(0))) {
      // A reply may be several messages, such as a remark and then the answer.
      if (!copy && message.role === "assistant" && (history.at(-1) ?? message).role !== "assistant")
        requests.push(this.reading.request({ messages: instructions.concat(history) }, message));
      history.push(message);
    }
    marks.push({ ordinal: this.#ordinal, history, length: history.length });
  }

  /** Older versions record only the summary, which follows the user's own messages. */
  #compact({ message, replacement_history: replacement }: Fields): void {
    const kept = replacement ? [] : this.#history.filter(({ role }) => role === "user");
    const items = replacement ? recordsOf(replacement).flatMap(sent) : [{ role: "user", content: message }];
    this.#history = kept.concat(this.reading.messages("responses", items));
  }

  #rollBack(turns: number): void {
    const starts = [...this.#history.keys()].filter((index) => this.#history[index].role === "user");
    if (turns > 0) this.#history = this.#history.slice(0, starts[Math.max(0, starts.length - turns)]);
  }
}
