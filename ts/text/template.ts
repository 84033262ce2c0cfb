// A model's chat template, and what trial renderings show about it.
import { ClmError } from "../errors.js";
import { compileJinja } from "./jinja.js";
import type { Sources } from "./sources.js";
import { TAGS } from "./tags.js";
import type { CallForm } from "./types.js";

/** A message as templates take it: text content, and arguments as a mapping. */
export interface TemplateMessage {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  name?: string;
  reasoning_content?: string;
  tool_calls?: { id: string; type: "function"; function: { name: string; arguments: object } }[];
  tool_call_id?: string;
}

export interface TemplateInput {
  messages: TemplateMessage[];
  tools?: unknown[];
  enable_thinking?: boolean;
  add_generation_prompt?: boolean;
}

const QUESTION: TemplateMessage = { role: "user", content: "trial-question" };
const RULE: TemplateMessage = { role: "system", content: "trial-rule" };
const TOOL = {
  name: "trial_tool",
  description: "trial-purpose",
  parameters: { type: "object", properties: {} },
};
const CALLER: TemplateMessage = {
  role: "assistant",
  content: "trial-answer",
  tool_calls: [{ id: "trial0001", type: "function", function: { name: "trial_call", arguments: {} } }],
};
const CALL_SIGNS: [CallForm, RegExp][] = [
  ["qwen3_coder", /<tool_call>\s*<function=trial_call>/],
  ["hermes", /<tool_call>\s*\{"name": "trial_call"/],
  ["llama", /\{"name": "trial_call", "parameters"/],
];

export class ChatTemplate {
  /** Null if the template drops tools, or writes calls in a form that cannot be read back. */
  readonly callForm: CallForm | null;
  /** What it writes between a reply's text and its first call. */
  readonly callSeparator: string;
  /** Whether it knows think blocks. */
  readonly reasons: boolean;
  /** Whether it renders a system message that is not the first. */
  readonly takesLaterSystem: boolean;
  /** What it appends to ask for a reply. */
  readonly generationPrompt: string;
  readonly #run: (input: TemplateInput) => string;

  /** Throws TEMPLATE_REJECTED if there is no template or it does not parse. */
  constructor({ template, bosToken, eosToken }: Omit<Sources, "tokenizer">) {
    if (template === null) {
      const advice = "Use complete() with a raw prompt, or an instruction-tuned model.";
      throw new ClmError("TEMPLATE_REJECTED", `The model has no chat template. ${advice}`);
    }
    const run = rejecting("cannot be parsed", () => compileJinja(template));
    this.#run = (input) =>
      run({ bos_token: bosToken, eos_token: eosToken, ...input, tools: input.tools ?? null });

    const called = this.#trial({
      messages: [QUESTION, CALLER],
      tools: [{ type: "function", function: TOOL }],
    });
    const form = CALL_SIGNS.find(([, sign]) => sign.test(called))?.[0];
    this.callForm = form && called.includes(TOOL.description) ? form : null;
    this.callSeparator = /trial-answer(\s*)<tool_call>/.exec(called)?.[1] ?? "\n";
    this.reasons = template.includes(TAGS.thinkEnd);
    this.takesLaterSystem = this.#trial({ messages: [RULE, RULE, QUESTION] }).split(RULE.content).length > 2;
    const asked = this.#trial({ messages: [QUESTION], add_generation_prompt: true });
    this.generationPrompt = asked.slice(this.#trial({ messages: [QUESTION] }).length);
  }

  render(input: TemplateInput): string {
    return rejecting("rejected the messages", () => this.#run(input));
  }

  /** A rendering, or nothing if the template refuses this input. */
  #trial(input: TemplateInput): string {
    try {
      return this.#run(input);
    } catch {
      return "";
    }
  }
}

function rejecting<Result>(fault: string, work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    const message = `The model's chat template ${fault}: ${(error as Error).message}`;
    throw new ClmError("TEMPLATE_REJECTED", message, { cause: error });
  }
}
