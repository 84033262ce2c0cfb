import { headOf } from "../../support/format.js";
import { type ChatPrompt, type Message, textOf } from "../../text/chat.js";
import type { ChatModel } from "../models/model.js";
import { HiddenReasoning } from "./hidden-reasoning.js";

/** What templates add around a message or a call, roughly. */
const FRAME_TOKENS = 6;
/** Byte-pair merging is quadratic in the length of a word, so long texts are counted in pieces. */
const PIECE_CHARACTERS = 2048;
const CACHE_CHARACTERS = 4_000_000;

/** A prompt's size, and how much of it a call would compute. */
export interface Measure {
  tokens: number;
  computed: number;
}

function spell(message: Message): string {
  const calls = (message.tool_calls ?? []).map(({ function: call }) => `${call.name} ${call.arguments}`);
  return [message.reasoning_content ?? "", textOf(message), ...calls].join("\n");
}

/** Counts one agent's tokens: exactly where the model can plan, else with o200k times `scale`. */
export class Meter {
  readonly #counts = new Map<string, number>();
  readonly #hidden = new HiddenReasoning();
  #cachedCharacters = 0;
  /** The last call's messages and reply: what a prefix cache now holds. */
  #sent: readonly Message[] = [];

  constructor(
    private readonly model: ChatModel,
    /** The model's tokens per o200k token. */
    public scale: number,
    /** Whether a prompt counts for no less than its o200k size, so that a compact tokenizer gains no room. */
    private readonly hasFloor = false,
  ) {}

  async measure(prompt: ChatPrompt): Promise<Measure> {
    const own = await this.#measure(prompt);
    return this.hasFloor ? { ...own, tokens: Math.max(own.tokens, await this.#o200k(prompt)) } : own;
  }

  async #measure(prompt: ChatPrompt): Promise<Measure> {
    if (this.model.plan) {
      const { promptTokens, computedTokens } = await this.model.plan(prompt);
      return { tokens: promptTokens, computed: computedTokens ?? promptTokens };
    }
    const tokens = await this.estimate(prompt);
    return { tokens, computed: Math.max(0, tokens - (await this.leadingTokens(prompt))) };
  }

  /** Tokens in the whole leading messages that `prompt` shares with the last call. */
  async leadingTokens({ messages, tools }: ChatPrompt): Promise<number> {
    const differs = messages.findIndex((message, index) => {
      const sent = this.#sent[index];
      return message !== sent && (sent?.role !== message.role || spell(sent) !== spell(message));
    });
    if (differs === 0) return 0;
    return this.estimate({ messages: differs < 0 ? messages : messages.slice(0, differs), tools });
  }

  /** The o200k count, scaled, and the reasoning that a host has hidden. */
  async estimate(prompt: ChatPrompt): Promise<number> {
    return Math.ceil(this.scale * (await this.#o200k(prompt))) + this.#hidden.tokensIn(prompt.messages);
  }

  /** Fits the scale to the size that the model reported for `prompt`. */
  async calibrate(prompt: ChatPrompt, reported: number): Promise<void> {
    if (this.model.plan) return;
    const counted = await this.#o200k(prompt);
    const hidden = this.#hidden.explain(prompt.messages, reported - this.scale * counted);
    // Beyond these bounds the report is likelier wrong than the count.
    this.scale = Math.min(8, Math.max(0.75, (reported - hidden) / counted));
  }

  /** Notes the messages that the model has just seen or written. */
  remember(messages: readonly Message[]): void {
    this.#sent = messages;
  }

  async #o200k({ messages, tools }: ChatPrompt): Promise<number> {
    const { countTokens } = await import("gpt-tokenizer/encoding/o200k_base");
    const count = (text: string): number => {
      let tokens = this.#counts.get(text);
      if (tokens !== undefined) return tokens;
      tokens = 0;
      for (let rest = text; rest !== ""; ) {
        const piece = headOf(rest, PIECE_CHARACTERS);
        tokens += countTokens(piece, { disallowedSpecial: new Set() });
        rest = rest.slice(piece.length);
      }
      this.#cachedCharacters += text.length;
      if (this.#cachedCharacters > CACHE_CHARACTERS) {
        this.#counts.clear();
        this.#cachedCharacters = text.length;
      }
      this.#counts.set(text, tokens);
      return tokens;
    };
    let tokens = tools ? count(JSON.stringify(tools)) : 0;
    for (const message of messages) {
      tokens += count(spell(message)) + FRAME_TOKENS * (1 + (message.tool_calls?.length ?? 0));
    }
    return tokens;
  }
}
