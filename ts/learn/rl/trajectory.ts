// The exact tokens of a run's model calls, cut into segments.

import type { AgentEvent, ChatModel, ChatReply, ContextSource } from "../../agent/index.js";
import { type ModelCost, turnFlops } from "../../model/cost.js";
import { commonLength } from "../../support/common-length.js";
import { ClmError } from "../../support/errors.js";
import type { ChatPrompt, ChatResult, PromptUsage } from "../../text/chat.js";
import type { Codec } from "../../text/index.js";

/** The tokens that one call generated. */
export interface Reply {
  /** Where the first lies in its segment. */
  start: number;
  /** The sampler's, one for each token. */
  logprobs: number[];
  /** Whether all that it did was to edit the context. */
  onlyEdits: boolean;
}

/** Calls that each extend the one before, so that one forward pass sees what each of them saw. */
export interface Segment {
  tokens: number[];
  replies: Reply[];
}

/** Exact prefixes are the same whoever computed them, so all rollouts share theirs. */
const NAMESPACE = "rollouts";

/** The trainer knows no masks. So a call that is forced begins in the prompt, whose tokens are not learnt from. */
function unconstrained(context: ChatModel): ChatModel {
  const plan = context.plan?.bind(context);
  return {
    info: context.info,
    plan: plan && ((prompt) => plan({ ...prompt, primeCall: true })),
    chat: (request) => context.chat({ ...request, primeCall: true }),
    close: () => context.close?.(),
  };
}

/** Follows one agent without subagents: give the run `model`, and its events to `observe`. */
export class Trajectory {
  readonly segments: Segment[] = [];
  /** By the exact-token rule, as if it ran alone. The engine's own count depends on which rollout came first. */
  flops = 0;
  /** Whether a reply called no tool, or made a call that could not be run. */
  hasBadCall = false;
  readonly model: ContextSource;
  #tokens = new Int32Array();
  #latest: Reply | null = null;
  /** The agent's reply whose calls are running. A strategy's side calls may come after it. */
  #acting: { reply: Reply; isSilent: boolean; hasEdited: boolean } | null = null;

  constructor(
    source: ContextSource,
    private readonly cost: ModelCost,
    private readonly codec?: Codec,
  ) {
    const createContext = (): ChatModel => {
      const context = unconstrained(source.createContext({ reuse: "exact", namespace: NAMESPACE }));
      const { plan } = context;
      return {
        info: context.info,
        plan: plan && (async (prompt) => this.#alone(prompt, await plan(prompt))),
        close: () => context.close?.(),
        // A checkpoint's own top-k would make the sampled distribution differ from the trained one.
        chat: async (request) => this.#add(await context.chat({ ...request, topK: 0, minP: 0, logprobs: 0 })),
      };
    };
    this.model = { info: source.info, createContext };
  }

  observe(event: AgentEvent): void {
    if (event.type === "reply" && this.#latest) {
      this.#acting = { reply: this.#latest, isSilent: true, hasEdited: false };
      this.hasBadCall ||= !event.turn.message.tool_calls?.length;
    }
    const acting = this.#acting;
    if (!acting) return;
    if (event.type === "output") {
      acting.isSilent &&= event.text === "";
      this.hasBadCall ||= event.exitCode === null && !event.cutOff;
    } else if (event.type === "result") {
      acting.isSilent &&= event.edit !== undefined;
      acting.hasEdited ||= event.edit?.outcome === "applied";
      acting.reply.onlyEdits = acting.isSilent && acting.hasEdited;
    }
  }

  /** An edit's receipt tells the model what it will recompute. That must not depend on what other rollouts cached. */
  #alone(prompt: ChatPrompt, usage: PromptUsage): PromptUsage {
    if (!this.codec) return usage;
    const prefixTokens = commonLength(this.#tokens, this.codec.encodeChat(prompt).ids);
    return { ...usage, prefixTokens, computedTokens: usage.promptTokens - prefixTokens };
  }

  #add(result: ChatReply & Pick<ChatResult, "promptIds" | "tokens" | "logprobs">): ChatReply {
    const { promptIds, tokens, logprobs } = result;
    if (!promptIds || !tokens || !logprobs) {
      throw new ClmError("INVALID_ARGUMENT", "Rollouts need token ids and log-probabilities: use an engine.");
    }
    const reused = commonLength(this.#tokens, Int32Array.from(promptIds));
    this.flops += turnFlops(this.cost, { prompt: promptIds.length, reused, generated: tokens.length });
    if (this.segments.length === 0 || reused < this.#tokens.length)
      this.segments.push({ tokens: [], replies: [] });
    const segment = this.segments[this.segments.length - 1];
    this.#latest = {
      start: promptIds.length,
      logprobs: logprobs.map(({ logprob }) => logprob),
      onlyEdits: false,
    };
    segment.tokens = promptIds.concat(tokens);
    segment.replies.push(this.#latest);
    this.#tokens = Int32Array.from(segment.tokens);
    return result;
  }
}
