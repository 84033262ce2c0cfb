import { randomUUID } from "node:crypto";
import type { AssistantMessage, ReplyEvent, ToolCall } from "../chat.js";
import { CallBody } from "./calls.js";
import { lstrip, rstrip } from "./python.js";
import { TAGS } from "./tags.js";
import type { ReplyFormat } from "./types.js";

/**
 * Sorts a reply's text and tags into reasoning, content and calls. It drops only the white space that the
 * template writes around them, so rendering the message gives the reply back.
 */
export class ReplyParser {
  readonly message: AssistantMessage = { role: "assistant", content: "" };
  /** The tags that mean something in this reply. */
  readonly tags: string[];
  readonly #callTag: string;
  #events: ReplyEvent[] = [];
  #state: "start" | "reasoning" | "reasoned" | "content" | "called";
  /** White space that is dropped if a tag follows it. */
  #held = "";
  /** The call that is being written, and the tag that opened it. */
  #call: { tag: string; body: CallBody } | null = null;

  constructor(private readonly format: Pick<ReplyFormat, "reasoning" | "calls">) {
    const { reasoning, calls } = format;
    this.#state = reasoning === "open" ? "reasoning" : "start";
    this.#callTag = calls?.form === "llama" ? TAGS.llamaCall : TAGS.call;
    this.tags = [
      ...(reasoning === "none" ? [] : [TAGS.think, TAGS.thinkEnd]),
      ...(calls ? [this.#callTag, TAGS.callEnd] : []),
    ];
    if (calls?.opening) {
      const tag = calls.opening.startsWith(this.#callTag) ? this.#callTag : "";
      this.#openCall(tag);
      this.text(calls.opening.slice(tag.length));
    }
  }

  text(text: string): void {
    const visible = text.trimStart();
    if (this.#state === "start" && this.format.calls?.form === "llama" && visible.startsWith("{")) {
      this.#held += text.slice(0, -visible.length);
      this.#openCall("");
      this.text(visible);
    } else if (this.#call) this.#call.body.push(text);
    else if (this.#state === "reasoning") this.#reason(text);
    else this.#say(this.#state === "reasoned" ? lstrip(text, "\n") : text);
  }

  tag(tag: string): void {
    if (this.#state === "reasoning" && tag === TAGS.thinkEnd) {
      this.#held = "";
      this.#state = "reasoned";
    } else if (this.#state === "start" && tag === TAGS.think) {
      this.#held = "";
      this.#state = "reasoning";
    } else if (this.#state === "reasoning" || this.#call?.body.inValue) {
      this.text(tag);
    } else if (tag === this.#callTag) {
      this.#closeCall("");
      this.#openCall(tag);
    } else if (tag === TAGS.callEnd && this.#call) {
      this.#closeCall(tag);
    } else {
      this.text(tag);
    }
  }

  end(): void {
    this.#closeCall("");
    if (this.#state !== "called") this.#emit(this.#state === "reasoning" ? "reasoning" : "text", this.#held);
    this.#held = "";
  }

  /** The events since the last call. */
  take(): ReplyEvent[] {
    return this.#events.splice(0);
  }

  #reason(text: string): void {
    const rest = this.message.reasoning_content ? text : lstrip(text, "\n");
    this.#emitUpTo("reasoning", rest, rstrip(rest, "\n").length);
  }

  #say(text: string): void {
    const visible = text.trimEnd().length;
    if (visible > 0 || (text !== "" && this.#state === "reasoned")) this.#state = "content";
    const tagMayFollow = this.format.calls || (this.#state === "start" && this.format.reasoning !== "none");
    this.#emitUpTo("text", text, tagMayFollow ? visible : text.length);
  }

  /** Emits `text` up to `end` behind what was held, and holds the rest. */
  #emitUpTo(type: "text" | "reasoning", text: string, end: number): void {
    if (end > 0) {
      this.#emit(type, this.#held + text.slice(0, end));
      this.#held = "";
    }
    this.#held += text.slice(end);
  }

  #emit(type: "text" | "reasoning", text: string): void {
    if (text === "") return;
    if (type === "text") this.message.content += text;
    else this.message.reasoning_content = (this.message.reasoning_content ?? "") + text;
    const last = this.#events.at(-1);
    if (last?.type === type) last.text += text;
    else this.#events.push({ type, text });
  }

  #openCall(tag: string): void {
    const { calls } = this.format;
    if (calls) this.#call = { tag, body: new CallBody(calls.form, calls.parameterTypes) };
    if (this.#state !== "called") this.#state = "content";
  }

  #closeCall(closingTag: string): void {
    if (!this.#call) return;
    const { tag, body } = this.#call;
    this.#call = null;
    const parsed = body.parse();
    if (!parsed) {
      this.#say(tag + body.text + closingTag);
      return;
    }
    const separator = this.format.calls?.separator ?? "";
    if (this.message.content && !this.message.tool_calls && this.#held.endsWith(separator)) {
      this.#emit("text", this.#held.slice(0, this.#held.length - separator.length));
    }
    this.#held = "";
    const id = `call_${randomUUID().replaceAll("-", "").slice(0, 24)}`;
    const toolCall: ToolCall = { id, type: "function", function: parsed.function };
    this.message.tool_calls ??= [];
    this.message.tool_calls.push(toolCall);
    this.#events.push({ type: "tool-call", toolCall });
    this.#state = "called";
    this.#say(parsed.rest.trimEnd());
  }
}
