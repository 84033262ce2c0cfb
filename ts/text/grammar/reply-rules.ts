// The grammar of a whole reply: its reasoning, then an answer or calls.
import { callTag, TAGS } from "../tags.js";
import { type Choices, type Item, literal, Rules } from "./rules.js";
import type { Schema } from "./schema.js";
import type { GrammarSpec } from "./spec.js";
import { type LengthBounds, Strings, textUpTo } from "./strings.js";
import { OTHER, TAG_BYTES } from "./tokens.js";
import { type Layout, spaced, Values } from "./values.js";

const BLANK = String.raw`[ \t\r\n]`;
const MAYBE_NEWLINE = `${literal("\n")}?`;

class ReplyRules {
  readonly rules = new Rules();
  readonly strings = new Strings(this.rules);
  /** The rule of each schema, which some value has to fit. */
  readonly schemas: number[] = [];
  /** Each tool, with its arguments as they stand in a call, short of the closing tag. */
  readonly #tools: { name: string; args: Item[] }[];
  /** One call, without its tags. */
  readonly #untagged: number;

  constructor(
    private readonly spec: GrammarSpec,
    private readonly controls: Map<string, number>,
  ) {
    const { rules } = this;
    const { form, tools = [] } = spec.calls ?? {};
    const tagged = form === "qwen3_coder";
    const field = literal(form === "llama" ? '"parameters"' : '"arguments"');
    this.#tools = tools.map(({ name, schema }) => {
      const values = this.#value(schema ?? { $comment: "tools" }, tagged ? "parameters" : "arguments");
      return { name, args: tagged ? [values] : [field, ...spaced(rules, ":", [values, literal("}")])] };
    });
    const named = rules.add(
      this.#tools.map(({ name, args }) =>
        tagged
          ? [literal(`${name}>\n`), ...args]
          : [literal(JSON.stringify(name)), ...spaced(rules, ",", args)],
      ),
    );
    this.#untagged = rules.add([
      tagged ? [literal("<function="), named] : spaced(rules, '{"name":', [named]),
    ]);
  }

  root(): number {
    const { rules, spec } = this;
    const isFree = spec.answer === "text";
    const answer = isFree ? this.#freeAnswer() : this.#boundAnswer();
    if (spec.reasoning === "none") return answer;
    const afterThought = isFree ? [answer] : [MAYBE_NEWLINE, MAYBE_NEWLINE, answer];
    const thought = rules.add();
    if (!this.controls.has(TAGS.thinkEnd))
      rules.set(thought, [[textUpTo(rules, TAGS.thinkEnd), ...afterThought]]);
    else {
      // A call that ends the reasoning counts as the reply's, so a free reply's calls are held there too.
      const ways = isFree ? this.#waysOn(thought) : [[literal(OTHER), thought]];
      rules.set(thought, [...ways, [this.#tag(TAGS.thinkEnd), ...afterThought]]);
    }
    if (spec.reasoning === "open") return thought;
    const start = rules.add();
    const opens = isFree ? this.#watch(this.#spell(TAGS.think), [thought]) : [this.#tag(TAGS.think), thought];
    rules.set(start, [[answer], opens, ...(isFree ? [[BLANK, start]] : [])]);
    return start;
  }

  #value(schema: Schema, layout: Layout): number {
    this.rules.place = schema.$comment;
    const rule = new Values(this.rules, this.strings, schema).rule([schema], layout);
    this.schemas.push(rule);
    return rule;
  }

  #spell(tag: string): string {
    return this.controls.has(tag) ? (TAG_BYTES.get(tag) as string) : tag;
  }

  #tag(tag: string): string {
    return literal(this.#spell(tag));
  }

  get #opener(): string {
    return callTag(this.spec.calls?.form ?? "hermes");
  }

  /** What follows the tag that opens a call. */
  get #opened(): Item[] {
    if (this.spec.calls?.form === "llama") return [this.#untagged];
    return [literal("\n"), this.#untagged, literal("\n"), this.#tag(TAGS.callEnd)];
  }

  /** JSON, or calls and nothing else. */
  #boundAnswer(): number {
    const { rules } = this;
    const { answer, calls } = this.spec;
    const isLlama = calls?.form === "llama";
    const call = isLlama ? this.#opened : [this.#tag(this.#opener), ...this.#opened];
    if (typeof answer !== "object") return rules.add([call]);
    const several = rules.add();
    rules.set(several, isLlama ? [call] : [call, [...call, literal("\n"), several]]);
    return rules.add([[this.#value(answer, "json")], [several]]);
  }

  /** The ways on from free text: it ends, goes on, or opens a call. */
  #waysOn(next: number): Choices {
    const call = this.controls.has(this.#opener) ? [[this.#tag(this.#opener), ...this.#opened, next]] : [];
    return [[], [literal(OTHER), next], ...call];
  }

  /** Free text, in which a call is held from its opening tag on. */
  #text(): number {
    return this.rules.shared("text", (self) => {
      if (this.controls.has(this.#opener)) return this.#waysOn(self);
      const call = this.rules.add([this.#opened]);
      return [[`TagDispatch((${literal(this.#opener)}, r${call}), stop_eos=true, loop_after_dispatch=true)`]];
    });
  }

  /**
   * Holds the model to `then` once it has written `trigger`. Up to there it may turn to any other text. So does a
   * token that ends the trigger and goes on against `then`, which therefore has to begin leniently.
   */
  #watch(trigger: string, then: Item[]): Item[] {
    let next = then;
    for (const character of [...trigger].reverse())
      next = [this.rules.add([[literal(character), ...next], ...this.#waysOn(this.#text())])];
    return next;
  }

  /** An answer that starts as `{"name": "a tool"` is a call without tags, where the model may write those. */
  #freeAnswer(): number {
    const { rules } = this;
    const { bare, form } = this.spec.calls ?? {};
    if (!bare && this.controls.has(this.#opener)) return this.#text();
    const afterBlanks = (...choices: Choices): number => {
      const rule = rules.add();
      rules.set(rule, [[BLANK, rule], ...choices]);
      return rule;
    };
    const opened = form === "llama" ? this.#opened : [afterBlanks(this.#opened.slice(1))];
    const tagged = this.#watch(this.#spell(this.#opener), [...opened, this.#text()]);
    if (!bare) return afterBlanks(tagged);
    const more = rules.add([[]]);
    if (form !== "llama") {
      const closed = [MAYBE_NEWLINE, this.#tag(TAGS.callEnd)];
      rules.set(more, [[MAYBE_NEWLINE], closed, [literal("\n"), this.#untagged, more]]);
    }
    const names = this.#tools.map(({ name, args }) =>
      this.#watch(JSON.stringify(name), [literal(","), afterBlanks([...args, more])]),
    );
    const call = ["{", '"name"', ":"].reduceRight(
      (next, word) => afterBlanks(this.#watch(word, [next])),
      afterBlanks(...names),
    );
    return afterBlanks([call], tagged);
  }
}

/** `controls` are the tokenizer's. Throws INVALID_ARGUMENT if no value fits a schema, or it is too large. */
export function replyGrammar(
  spec: GrammarSpec,
  controls: Map<string, number>,
): { ebnf: string; bounds: LengthBounds[] } {
  const reply = new ReplyRules(spec, controls);
  return { ebnf: reply.rules.toEbnf(reply.root(), reply.schemas), bounds: reply.strings.bounds };
}
