// One reading of a log: it translates what the shapes' readers find, and keeps count of what it cannot.
import { createHash } from "node:crypto";
import { readChatRequest } from "../../engine/client/requests.js";
import { functionTool } from "../../protocols/fields.js";
import { type ProtocolName, readPrompt } from "../../protocols/index.js";
import type { ChatPrompt, Message } from "../../text/chat.js";
import type { Recorded } from "../recorded-reply.js";
import { entryOf, type Fields, fieldsOf } from "./shape.js";

/** Of distinct text, and of the requests' lists of messages. A default heap holds twice as much. */
const MAX_HELD_BYTES = 2 ** 30;
const POINTER_BYTES = 8;

/** Something that the replay does without. */
export interface LeftOut {
  what: string;
  /** The records that it was found in, and the place of the first. */
  records: number;
  first: string;
}

export class TooLarge extends Error {}

export class Reading {
  /** The file of the record under way, and that with its line. */
  file = "";
  place = "";
  readonly shapes = new Set<string>();
  readonly leftOut = new Map<string, LeftOut>();
  readonly #leftOutHere = new Set<string>();
  /** By digest. A log of requests repeats each message in every later request, and this holds it once. */
  readonly #values = new Map<string, unknown>();
  #heldBytes = 0;

  begin(file: string, line: number): void {
    [this.file, this.place] = [file, `${file}:${line}`];
    this.#leftOutHere.clear();
  }

  leaveOut(what: string, first = this.place): void {
    if (!this.#leftOutHere.has(what))
      entryOf(this.leftOut, what, () => ({ what, records: 0, first })).records++;
    this.#leftOutHere.add(what);
  }

  /**
   * The prompt of a body, in which equal messages are the same object. Settings of the provider's own, such as
   * an effort or a format, are passed over: they would make one conversation differ from protocol to protocol.
   */
  prompt(protocol: ProtocolName, body: Fields, recall?: (id: string) => unknown): ChatPrompt {
    const { messages, system, input, instructions, tools, enable_thinking, preserve_thinking } = body;
    const { prompt, skipped } = readPrompt(
      protocol,
      { messages, system, input, instructions, tools },
      recall,
    );
    for (const { type } of skipped) this.leaveOut(type);
    if (prompt.messages.length === 0) return { messages: [] };
    const templateVariables = { enable_thinking, preserve_thinking, ...fieldsOf(body.chat_template_kwargs) };
    const checked = readChatRequest({ messages: prompt.messages, tools: prompt.tools, templateVariables })
      .input as ChatPrompt;
    const plainTools = checked.tools?.map(({ function: { name, description, parameters } }) =>
      functionTool({ name, description }, parameters),
    );
    const hasVariables = Object.keys(checked.templateVariables ?? {}).length > 0;
    return {
      messages: checked.messages.map((message) =>
        this.#shared({ ...message, content: message.content ?? "" }),
      ),
      ...(plainTools?.length && { tools: this.#shared(plainTools) }),
      ...(hasVariables && { templateVariables: this.#shared(checked.templateVariables) }),
    };
  }

  /** Messages of ours for some of a protocol's messages or items. */
  messages(protocol: ProtocolName, given: unknown[]): Message[] {
    return this.prompt(protocol, { messages: given, input: given }).messages;
  }

  request(prompt: ChatPrompt, reply?: Message): Recorded {
    this.#hold(prompt.messages.length * POINTER_BYTES);
    return reply ? { ...prompt, reply } : prompt;
  }

  /** The request before each reply of a transcript, from message `from` on. */
  requestsOf(transcript: ChatPrompt, from = 0): Recorded[] {
    const { messages } = transcript;
    const requests: Recorded[] = [];
    for (let end = Math.max(1, from); end < messages.length; end++) {
      if (messages[end].role === "assistant")
        requests.push(this.request({ ...transcript, messages: messages.slice(0, end) }, messages[end]));
    }
    return requests;
  }

  #shared<Value>(value: Value): Value {
    const json = JSON.stringify(value);
    return entryOf(this.#values, createHash("sha1").update(json).digest("base64"), () => {
      this.#hold(json.length);
      return value;
    }) as Value;
  }

  #hold(bytes: number): void {
    this.#heldBytes += bytes;
    if (this.#heldBytes > MAX_HELD_BYTES)
      throw new TooLarge(
        "its conversations take more than 1 GiB, with repeats counted once. Use a part of it.",
      );
  }
}
