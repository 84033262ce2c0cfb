// Sorts a log's requests into conversations, by what they hold. Equal messages must be the same object.
import { textOf } from "../../agent/toolkit.js";
import type { Message } from "../../text/chat.js";
import type { Recorded } from "../recorded-reply.js";
import { entryOf } from "./shape.js";

/** A message that more conversations than this have brought forth, such as "Go on", tells none from another. */
const MAX_OWNERS = 4;
/** Conversations that one request is compared with. It keeps the time linear. */
const MAX_CANDIDATES = 8;
/** Of the shorter one's messages, beside system prompts, the share that a request has in common with the last. */
const MIN_SHARE = 1 / 4;
/** A line is known by so many characters at its start. */
const LINE_START = 48;

interface Thread {
  /** Places in the log, ascending. */
  places: number[];
  /** Of its latest request: the hash, and the messages beside system prompts. */
  hash: number;
  said: Set<Message>;
  /** The hash of its first request, and those of all. */
  opening: number;
  hashes: Set<number>;
}

const isSystem = ({ role }: Message): boolean => role === "system" || role === "developer";
const isReply = ({ role }: Message): boolean => role === "assistant";
const saidIn = (messages: Message[]): Set<Message> =>
  new Set(messages.filter((message) => !isSystem(message)));

class Threader {
  readonly threads: Thread[] = [];
  readonly #numbers = new Map<Message, number>();
  readonly #openings = new Set<number>();
  /** By the hash of their latest request, longest waiting first. */
  readonly #waiting = new Map<number, Set<Thread>>();
  /** Who brought a message forth. Of a first request only the last counts, as the rest may be anyone's preamble. */
  readonly #owners = new Map<Message, Thread[]>();
  /** By place. */
  readonly #placed: { thread: Thread; hash: number; messages: Message[] }[] = [];
  /** The places of the requests that an edit followed, by their hash. */
  readonly #edited = new Map<number, number>();

  add(messages: Message[], place: number): void {
    const hashes = this.#hashesOf(messages);
    const hash = hashes[hashes.length - 1];
    const said = saidIn(messages);
    let thread = this.#openings.has(hash) ? undefined : this.#continued(messages, said, hashes);
    const own = thread ? [...said].filter((message) => !thread?.said.has(message)) : messages.slice(-1);
    if (thread) {
      this.#stopWaiting(thread);
      if (!hashes.includes(thread.hash))
        this.#edited.set(thread.hash, thread.places[thread.places.length - 1]);
    } else {
      thread = { places: [], hash, said, opening: hash, hashes: new Set() };
      this.threads.push(thread);
      this.#openings.add(hash);
    }
    Object.assign(thread, { hash, said }).places.push(place);
    thread.hashes.add(hash);
    this.#placed[place] = { thread, hash, messages };
    entryOf(this.#waiting, hash, () => new Set()).add(thread);
    for (const message of own) {
      const owners = entryOf(this.#owners, message, () => []);
      if (owners.length <= MAX_OWNERS && !owners.includes(thread)) owners.push(thread);
    }
  }

  #stopWaiting(thread: Thread): void {
    const others = this.#waiting.get(thread.hash);
    if (others?.delete(thread) && others.size === 0) this.#waiting.delete(thread.hash);
  }

  /**
   * If a request that seemed edited is continued after all, the edit began a conversation of its own: a subagent
   * or a fork that took a part of the history along.
   */
  #resumed(hash: number): Thread | undefined {
    const place = this.#edited.get(hash);
    if (place === undefined) return undefined;
    this.#edited.delete(hash);
    const { thread, messages } = this.#placed[place];
    const places = thread.places.splice(thread.places.lastIndexOf(place) + 1);
    if (places.length === 0) return thread;
    const hashes = places.map((each) => this.#placed[each].hash);
    const branch = { ...thread, places, opening: hashes[0], hashes: new Set(hashes) };
    for (const each of places) this.#placed[each].thread = branch;
    this.threads.push(branch);
    this.#stopWaiting(thread);
    entryOf(this.#waiting, branch.hash, () => new Set()).add(branch);
    return Object.assign(thread, { hash, said: saidIn(messages) });
  }

  /** 53 bits for each start of `messages`. */
  #hashesOf(messages: Message[]): number[] {
    let [high, low] = [0, 0];
    return messages.map((message) => {
      const number = entryOf(this.#numbers, message, () => this.#numbers.size + 1);
      high = Math.imul(high ^ (high >>> 15) ^ number, 0x9e3779b1) + 1;
      low = Math.imul((low ^ (low >>> 13)) + number, 0x85ebca6b);
      return (high >>> 0) * 2 ** 21 + (low >>> 11);
    });
  }

  #continued(messages: Message[], said: Set<Message>, hashes: number[]): Thread | undefined {
    const waitingAt = (index: number): Thread | undefined =>
      this.#waiting.get(hashes[index])?.values().next().value;
    // The usual case is one more reply and what follows it. Failing that, it may be a retry.
    const answered = messages.findLastIndex(isReply) - 1;
    const plain = waitingAt(answered) ?? waitingAt(messages.length - 1) ?? this.#resumed(hashes[answered]);
    if (plain) return plain;
    const extended = waitingAt(hashes.findLastIndex((hash) => this.#waiting.has(hash)));
    const candidates = new Set(extended ? [extended] : []);
    // The last message is new, so whatever else holds it does so by chance.
    for (let at = messages.length - 2; at >= 0 && candidates.size < MAX_CANDIDATES; at--) {
      const owners = this.#owners.get(messages[at]) ?? [];
      if (owners.length <= MAX_OWNERS) for (const owner of owners) candidates.add(owner);
    }
    const ranked = Array.from(candidates, (thread) => {
      let common = 0;
      for (const message of said) if (thread.said.has(message)) common++;
      return { thread, common };
    })
      .filter(({ thread, common }) => common >= MIN_SHARE * Math.min(said.size, thread.said.size))
      .sort((a, b) => b.common - a.common || a.thread.said.size - b.thread.said.size);
    return ranked[0]?.thread;
  }
}

/** Moves the requests of `later` to `thread`. */
function join(thread: Thread, later: Thread): void {
  for (const place of later.places.splice(0)) thread.places.push(place);
}

/** A first request that is sent twice begins two conversations, unless one of them only ever repeats the other. */
function joinRetries(threads: Thread[]): void {
  const longest = new Map<number, Thread>();
  for (const thread of threads.toSorted((a, b) => b.hashes.size - a.hashes.size)) {
    const twin = entryOf(longest, thread.opening, () => thread);
    const isShorter = thread.hashes.size < Math.max(2, twin.hashes.size);
    if (twin !== thread && isShorter && twin.hashes.has(thread.hash)) join(twin, thread);
  }
}

/** The lines of the task: of what stands between the system prompt and the first reply. */
function taskLines({ messages }: Recorded): Set<string> {
  const end = messages.findIndex(isReply);
  const task = messages.slice(0, end < 0 ? undefined : end).filter((message) => !isSystem(message));
  const lines = task.flatMap((message) => textOf(message).split("\n"));
  return new Set(lines.map((line) => line.trim().slice(0, LINE_START)).filter(Boolean));
}

/** If the task is edited after the first request, no message is left in common, but most of its lines are. */
function joinEditedTasks(threads: Thread[], requests: Recorded[]): void {
  const firstOf = ({ places }: Thread): Recorded => requests[places[0]];
  const repliesOf = (thread: Thread): number => firstOf(thread).messages.filter(isReply).length;
  if (!threads.some((thread) => repliesOf(thread) === 1)) return;
  const holders = new Map<string, Thread[]>();
  const unanswered = new Map<Thread, Set<string>>();
  for (const thread of threads) {
    const replies = repliesOf(thread);
    if (replies === 0 && thread.hash === thread.opening) {
      const lines = taskLines(firstOf(thread));
      unanswered.set(thread, lines);
      for (const line of lines) entryOf(holders, line, () => []).push(thread);
    } else if (replies === 1) {
      const lines = [...taskLines(firstOf(thread))];
      const rarest = lines.map((line) => holders.get(line) ?? []).sort((a, b) => a.length - b.length);
      const candidates = rarest.flatMap((each) => (each.length > MAX_OWNERS ? [] : each));
      const best = candidates.find((candidate) => unanswered.has(candidate));
      const held = best && unanswered.get(best);
      if (!held || 2 * lines.filter((line) => held.has(line)).length < Math.min(held.size, lines.length))
        continue;
      join(best, thread);
      unanswered.delete(best);
    }
  }
}

/** Within a session, what has the same system prompt and tools as a conversation that has ended goes on with it. */
function joinSuccessors(threads: Thread[], requests: Recorded[]): void {
  const byRole = new Map<unknown, Map<unknown, Thread>>();
  for (const thread of threads) {
    const { messages, tools } = requests[thread.places[0]];
    const system = isSystem(messages[0]) ? messages[0] : null;
    const latest = entryOf(byRole, tools, () => new Map());
    const earlier = latest.get(system);
    if (earlier && earlier.places[earlier.places.length - 1] < thread.places[0]) join(earlier, thread);
    else latest.set(system, thread);
  }
}

/** The conversations among `requests`. `isSession` says that all of them bear one id. */
export function separate(requests: Recorded[], isSession: boolean): Recorded[][] {
  const threader = new Threader();
  for (const [place, { messages }] of requests.entries()) threader.add(messages, place);
  let threads = threader.threads.sort((a, b) => a.places[0] - b.places[0]);
  for (const pass of [joinRetries, joinEditedTasks, ...(isSession ? [joinSuccessors] : [])]) {
    pass(threads, requests);
    threads = threads.filter(({ places }) => places.length > 0);
    for (const { places } of threads) places.sort((a, b) => a - b);
  }
  return threads.map(({ places }) => places.map((place) => requests[place]));
}
