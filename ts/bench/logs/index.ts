// Reads anyone's log into conversations. Each record is offered to the reader of each shape.
import { ClmError } from "../../support/errors.js";
import { isRecord } from "../../text/json.js";
import type { Recorded } from "../recorded-reply.js";
import { readAtif } from "./atif.js";
import { ClaudeCode } from "./claude-code.js";
import { Codex } from "./codex.js";
import { readRecords } from "./json-records.js";
import { Pi } from "./pi.js";
import { type LeftOut, Reading, TooLarge } from "./reading.js";
import { RequestLog } from "./requests.js";
import { type Fields, recordsOf, type ShapeReader } from "./shape.js";
import { readShareGpt } from "./sharegpt.js";
import { readMiniSweAgent, readSweAgent } from "./swe-agent.js";

const ACCEPTED =
  "These are read, as JSON or JSON Lines: requests of Chat Completions, Responses or Messages (bare, in an array, " +
  "in a batch file or under a wrapper's key); lists of messages; and transcripts of Claude Code, Codex, pi, " +
  "SWE-agent, mini-swe-agent, ATIF and ShareGPT.";
/** A log is refused if more than this share of its records are malformed. */
const MAX_MALFORMED = 0.05;
/** How many keys deep a list of records is looked for. */
const MAX_WRAPPERS = 2;

/** Shapes in which a record holds whole conversations. */
const DOCUMENTS = {
  ATIF: readAtif,
  "SWE-agent": readSweAgent,
  "mini-swe-agent": readMiniSweAgent,
  ShareGPT: readShareGpt,
};

export interface Log {
  conversations: Recorded[][];
  shapes: string[];
  /** How requests were sorted into conversations. A transcript needs neither way. */
  separatedBy: ("ids" | "content")[];
  leftOut: LeftOut[];
}

function documentReader(reading: Reading): ShapeReader {
  const found: Recorded[][][] = [];
  return {
    take: (record) =>
      Object.entries(DOCUMENTS).some(([name, read]) => {
        const conversations = read(record, reading);
        return conversations && reading.shapes.add(name) && found.push(conversations);
      }),
    conversations: () => found.flat(),
  };
}

class LogReader {
  readonly #reading = new Reading();
  readonly #requests: RequestLog;
  readonly #readers: ShapeReader[];
  #taken = 0;
  #malformed = 0;
  #firstFault?: string;

  constructor(sessionField?: string) {
    const reading = this.#reading;
    this.#requests = new RequestLog(reading, sessionField);
    this.#readers = [
      documentReader(reading),
      new ClaudeCode(reading),
      new Codex(reading),
      new Pi(reading),
      this.#requests,
    ];
  }

  read(file: string): void {
    for (const { line, value, fault, isCut } of readRecords(file)) {
      this.#reading.begin(file, line);
      const record = Array.isArray(value) ? { messages: value } : value;
      if (fault) this.#fail(fault, isCut);
      else if (!isRecord(record) || !this.#offer(record, 0))
        this.#reading.leaveOut("a record with no request");
      if (this.#taken === 0 && this.#malformed > 1000) return;
    }
  }

  finish(path: string): Log {
    const refuse = (message: string): ClmError => new ClmError("INVALID_ARGUMENT", message);
    const conversations = this.#readers
      .flatMap((reader) => reader.conversations())
      .filter(({ length }) => length > 0);
    if (conversations.length === 0)
      throw refuse(`${this.#firstFault ?? `${path}: it holds no request.`}\n${ACCEPTED}`);
    if (this.#malformed > MAX_MALFORMED * (this.#taken + this.#malformed))
      throw refuse(this.#firstFault as string);
    const { shapes, leftOut } = this.#reading;
    return {
      conversations,
      shapes: [...shapes],
      separatedBy: [...this.#requests.separatedBy],
      leftOut: [...leftOut.values()],
    };
  }

  /** Whether `record`, or any in a list inside it, is of a known shape. */
  #offer(record: Fields, depth: number): boolean {
    try {
      if (this.#readers.some((reader) => reader.take(record))) return ++this.#taken > 0;
    } catch (error) {
      if (error instanceof TooLarge) throw error;
      this.#fail((error as Error).message);
      return true;
    }
    if (depth === MAX_WRAPPERS) return false;
    const inner = Object.values(record).flatMap((value) => recordsOf([value].flat()));
    return inner.map((each) => this.#offer(each, depth + 1)).includes(true);
  }

  #fail(cause: string, isCut = false): void {
    const fault = `${this.#reading.place}: ${cause}`;
    this.#firstFault ??= fault;
    if (isCut) this.#reading.leaveOut("a last record that is cut short");
    else {
      this.#malformed++;
      this.#reading.leaveOut("a malformed record", fault);
    }
  }
}

/** Reads `files` as one log, which errors call `path`. `sessionField` is where a request names its session. */
export function readLog(path: string, files: string[], sessionField?: string): Log {
  const reader = new LogReader(sessionField);
  try {
    for (const file of files) reader.read(file);
    return reader.finish(path);
  } catch (cause) {
    if (cause instanceof ClmError) throw cause;
    throw new ClmError("INVALID_ARGUMENT", `${path}: ${(cause as Error).message}`, { cause });
  }
}
