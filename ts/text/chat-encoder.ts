import { callOpening } from "./calls/opening.js";
import type { ChatPrompt } from "./chat.js";
import { forcedTools, grammarOf } from "./grammar/spec.js";
import { guardJson } from "./json.js";
import { refuseFarTooLong } from "./length.js";
import { anyOf, type Guard, guardAgainst, removeMarks } from "./marks.js";
import { templateInput } from "./messages.js";
import { callTag, TAGS } from "./tags.js";
import type { ChatTemplate } from "./template.js";
import type { Tokenizer } from "./tokenizer.js";
import type { CallFormat, EncodedChat, EncodeLimits, EncodeMemo, ReplyFormat } from "./types.js";

/** A message's header: the short line that names its role, and the tag that opens a tool's result. */
const HEADER = new RegExp(`^.{0,64}\n{1,2}(?:${TAGS.result}\n)?`);

/** Whether the model is to reason first, or undefined if the template decides. Before a `forced` call, only if asked. */
function thinkingOf({ thinking, templateVariables: variables = {} }: ChatPrompt, forced: boolean) {
  const asked = thinking ?? (variables.enable_thinking as boolean | undefined);
  const effort = variables.reasoning_effort ?? (forced ? "none" : undefined);
  return asked ?? (effort === "none" ? false : undefined);
}

/** Renders and tokenizes chat prompts. */
export class ChatEncoder {
  readonly #guard: Guard;
  /** Matches where a message starts. No word spans such a place, so the pieces tokenize separately. */
  readonly #messageStart: RegExp;
  readonly #tagIds = new Map<string, number>();

  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly template: ChatTemplate,
  ) {
    this.#guard = guardAgainst([...new Set([...tokenizer.controls, ...Object.values(TAGS)])]);
    const opener = new RegExp(anyOf(tokenizer.controls)).exec(template.generationPrompt) ?? [];
    const laterResult = `${TAGS.result}(?<=${TAGS.resultEnd}\n${TAGS.result})`;
    this.#messageStart = new RegExp(`${anyOf(opener)}|${laterResult}`, "g");
    for (const tag of Object.values(TAGS)) {
      const id = tokenizer.idOf(tag);
      if (id !== undefined) this.#tagIds.set(tag, id);
    }
  }

  encode(prompt: ChatPrompt, previous: EncodeMemo | undefined, limits: EncodeLimits): EncodedChat {
    const { text, reply } = this.#render(prompt, limits);
    const cuts = [...new Set([0, ...Array.from(text.matchAll(this.#messageStart), (match) => match.index)])];
    const memo = this.#tokenize(
      cuts.map((cut, index) => text.slice(cut, cuts[index + 1])),
      previous,
      limits,
    );
    // What precedes the first opener, such as a start-of-text token, is not a message.
    const first = text.search(this.#messageStart) === 0 ? 0 : 1;
    const [boundaries, bodies] = [memo.offsets.slice(first, -1), this.#bodies(memo).slice(first)];
    // The ids are a copy, so that their buffer can be transferred.
    return { ids: memo.ids.slice(), boundaries, bodies, memo, reply };
  }

  /** Where each piece's header ends. A token that joins the header to the text belongs to the text. */
  #bodies({ pieces, offsets, ids }: EncodeMemo): number[] {
    const headers = new Map<string, number[]>();
    return pieces.map((piece, i) => {
      const text = HEADER.exec(piece)?.[0] ?? "";
      const header = headers.get(text) ?? this.tokenizer.encode(text, new Map());
      headers.set(text, header);
      const parting = header.findIndex((id, at) => id !== ids[offsets[i] + at]);
      return offsets[i] + (parting < 0 ? header.length : parting);
    });
  }

  #render(prompt: ChatPrompt, limits: EncodeLimits): { text: string; reply: ReplyFormat } {
    const { template } = this;
    const forced = forcedTools(prompt).length > 0;
    const isPrimed = forced && prompt.primeCall;
    const thinking = isPrimed ? false : thinkingOf(prompt, forced);
    const input = templateInput(prompt, template, this.#guard);
    // Rendering very many messages takes longer than this.
    refuseFarTooLong(
      input.messages.map(({ content }) => content.trim()),
      this.tokenizer,
      limits,
    );
    const variables = guardJson(prompt.templateVariables ?? {}, this.#guard) as Record<string, unknown>;
    let text = template.render(
      { ...input, add_generation_prompt: true, enable_thinking: thinking },
      variables,
      limits.checkWanted,
    );
    const endsWith = (tag: string) => text.trimEnd().endsWith(tag);
    // Some templates always open a think block.
    if (thinking === false && endsWith(TAGS.think)) text += `\n${TAGS.thinkEnd}\n\n`;
    const mayReason = template.reasons && !endsWith(TAGS.thinkEnd) && !(forced && thinking === false);
    const reasoning = endsWith(TAGS.think) ? "open" : mayReason ? "possible" : "none";

    const form = template.callForm ?? "hermes";
    const { tools = [], toolChoice, responseFormat } = prompt;
    const isFreeText = !forced && (responseFormat?.type ?? "text") === "text";
    const opening = isPrimed ? callOpening(form, forcedTools(prompt), this.#guard) : "";
    const format: CallFormat = {
      form,
      bare: form === "llama" || (template.callForm === null && isFreeText),
      separator: template.callSeparator,
      schemas: new Map(tools.map(({ function: { name, parameters } }) => [name, parameters])),
      exact: false,
      forced,
      ...(opening && { opening: removeMarks(opening) }),
    };
    const calls = tools.length > 0 && toolChoice !== "none" ? format : null;
    const grammar = isPrimed ? null : grammarOf(prompt, { reasoning, calls });
    return {
      text: text + opening,
      reply: {
        reasoning,
        calls: calls && { ...calls, exact: grammar !== null },
        tagIds: this.#tagIds,
        bannedToken: toolChoice === "none" ? (this.#tagIds.get(callTag(form)) ?? -1) : -1,
        grammar,
      },
    };
  }

  #tokenize(pieces: string[], previous: EncodeMemo | undefined, limits: EncodeLimits): EncodeMemo {
    const known = new Map<string, ArrayLike<number>>(
      previous?.pieces.map((piece, i) => [
        piece,
        previous.ids.subarray(previous.offsets[i], previous.offsets[i + 1]),
      ]),
    );
    refuseFarTooLong(pieces, this.tokenizer, limits);
    const words = new Map<string, number[]>();
    const encoded = pieces.map(
      (piece) => known.get(piece) ?? this.tokenizer.encode(piece, words, limits.checkWanted),
    );
    const offsets = [0];
    for (const [index, tokens] of encoded.entries()) offsets.push(offsets[index] + tokens.length);
    const ids = new Int32Array(offsets[pieces.length]);
    for (const [index, tokens] of encoded.entries()) ids.set(tokens, offsets[index]);
    return { pieces, offsets, ids };
  }
}
