// A user's own workload: a log, a folder of logs, or a run's folder.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { readRecord } from "../agent/index.js";
import { hasRecord, replay, textOf } from "../agent/toolkit.js";
import { ClmError } from "../support/errors.js";
import type { ChatPrompt, Message } from "../text/chat.js";
import { type Log, readLog } from "./logs/index.js";
import { readRecords } from "./logs/json-records.js";
import { Reading } from "./logs/reading.js";
import { entryOf, fieldsOf } from "./logs/shape.js";
import type { Recorded } from "./recorded-reply.js";

/** A shorter output is no longer than its note would be. */
const WORTH_COMPACTING = 200;
const LOG_FILE = /\.(jsonl?|ndjson|traj)(\.(gz|zst|xz|bz2))?$/i;

export interface WorkloadOptions {
  /** Long outputs become notes, all but this many of the latest. By default a log is replayed as it is. */
  keep?: number;
  /** The path of the field in which a request names its session. */
  sessionField?: string;
}

function noteFor(message: Message): Message {
  const text = textOf(message);
  return text.length < WORTH_COMPACTING
    ? message
    : { ...message, content: `(output of ${text.split("\n").length} lines removed)` };
}

/** The requests of an agent that turns all its long outputs but the last `keep` into notes. */
function compacted(requests: Recorded[], keep: number): Recorded[] {
  const notes = new Map<Message, Message>();
  return requests.map((request) => {
    const messages = [...request.messages];
    const firstReply = messages.findIndex(({ role }) => role === "assistant");
    const outputs = [...messages.keys()].filter(
      (i) => firstReply >= 0 && i > firstReply && ["user", "tool"].includes(messages[i].role),
    );
    for (const i of outputs.slice(0, Math.max(0, outputs.length - keep)))
      messages[i] = entryOf(notes, messages[i], () => noteFor(messages[i]));
    return { ...request, messages };
  });
}

function readRun(folder: string): Log {
  const record = readRecord(folder);
  const agents = new Map<string, Recorded[]>();
  replay(record, (event, state) => {
    if (event.type !== "reply") return;
    entryOf(agents, event.agent, () => []).push({
      messages: state.agent(event.agent).lastInput(),
      tools: record.header.tools,
      reply: event.turn.message,
    });
  });
  if (agents.size === 0) throw new ClmError("INVALID_ARGUMENT", `${folder}: it holds no request.`);
  return { conversations: [...agents.values()], shapes: ["a run's record"], separatedBy: [], leftOut: [] };
}

function logsIn(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true })
    .flatMap((entry) => {
      const path = join(folder, entry.name);
      return entry.isDirectory() ? logsIn(path) : LOG_FILE.test(entry.name) ? [path] : [];
    })
    .sort(new Intl.Collator("en", { numeric: true }).compare);
}

function readFolder(folder: string, sessionField?: string): Log {
  const files = logsIn(folder);
  const isPacked = (file: string): boolean => Boolean(LOG_FILE.exec(file)?.[2]);
  const [packed, plain] = [files.filter(isPacked), files.filter((file) => !isPacked(file))];
  if (packed.length > 0 && plain.length === 0)
    throw new ClmError(
      "INVALID_ARGUMENT",
      `${folder}: its logs are packed, as ${packed[0]} is. Unpack them.`,
    );
  const log = readLog(folder, plain, sessionField);
  if (packed.length > 0)
    log.leftOut.unshift({ what: "a packed file", records: packed.length, first: packed[0] });
  return log;
}

export function readWorkload(path: string, { keep, sessionField }: WorkloadOptions = {}): Log {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats)
    throw new ClmError("INVALID_ARGUMENT", `${path}: there is no such file, and no workload of that name.`);
  const readAll = hasRecord(path) ? readRun : readFolder;
  const log = stats.isDirectory() ? readAll(path, sessionField) : readLog(path, [path], sessionField);
  if (keep === undefined) return log;
  return { ...log, conversations: log.conversations.map((requests) => compacted(requests, keep)) };
}

/** A file that holds one list of messages. */
export function readTranscript(path: string): ChatPrompt {
  const [{ line, value, fault } = { line: 1 }] = readRecords(path);
  if (fault) throw new ClmError("INVALID_ARGUMENT", `${path}:${line}: ${fault}`);
  return new Reading().prompt("chat", Array.isArray(value) ? { messages: value } : fieldsOf(value));
}
