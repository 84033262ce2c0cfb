import type { ModelCost } from "../../model/cost.js";
import type { ChatPrompt, ChatRequest, FinishReason, Message, PromptUsage, Usage } from "../../text/chat.js";

/** What a model says about itself. */
export interface ModelInfo {
  model?: string;
  /** As an engine was asked for them. Each makes it another model. */
  revision?: string;
  weights?: string;
  /** These decide the default of `reuse`: the verdict on this checkpoint, or else its family unless it is `trained`. */
  family?: string;
  fidelity?: "passed" | "failed";
  trained?: true;
  /** The default budget shrinks to this, and a larger one is refused. */
  maxContextTokens?: number;
  cost?: ModelCost;
  /** Whether it runs on another machine, where calls may cost money. The default spending cap then applies. */
  isRemote?: boolean;
}

/** What records call a model, and what a resumed evaluation compares. */
export function modelName({ model, revision, weights }: ModelInfo = {}): string | undefined {
  return model && `${model}${revision ? ` at ${revision}` : ""}${weights ? ` in ${weights}` : ""}`;
}

/** A reply. Whatever `usage` lacks is estimated. */
export interface ChatReply {
  message: Message;
  finishReason?: FinishReason;
  usage?: Partial<Usage>;
}

/** All that the agent needs of a model. An engine's context is one. */
export interface ChatModel {
  /** Signals an over-long prompt with the code `PROMPT_TOO_LONG`. */
  chat(request: ChatRequest): Promise<ChatReply>;
  /** Exact token counts. Without it the agent counts with o200k, scaled by reported usage. */
  plan?(prompt: ChatPrompt): Promise<PromptUsage> | PromptUsage;
  /** Whether its tools may be marked `strict`. By default only if it plans, since hosts refuse most strict schemas. */
  takesStrict?: boolean;
  /** A branch for a subagent or peer. Without it they all call this model. */
  fork?(): ChatModel;
  /** Called on forks, and on contexts that the run created. */
  close?(): unknown;
  /** Removes the model's credentials from text, before it enters the context or the record. */
  redact?(text: string): string;
  info?: ModelInfo;
}

/** How an engine's contexts reuse their cache. */
export type ReuseName = "none" | "exact" | "suffix";

/** Anything that opens contexts, such as an engine. */
export interface ContextSource {
  createContext(options: { reuse: ReuseName; namespace: string }): ChatModel;
  info?: ModelInfo;
}

/** One agent's use of a model. */
export interface Lease {
  model: ChatModel;
  release(): Promise<void>;
}

function owning(model: ChatModel): Lease {
  return { model, release: async () => void (await model.close?.()) };
}

/** A model that belongs to someone else and is left open. */
export function borrow(model: ChatModel): Lease {
  return { model, release: async () => {} };
}

/** A fork of `model` where it has them, else `model` itself. */
export function branch(model: ChatModel): Lease {
  return model.fork ? owning(model.fork()) : borrow(model);
}

/** A new context of `source`. Contexts of one run share a namespace, and so their common prefix. */
export function openContext(source: ContextSource, reuse: ReuseName, namespace: string): Lease {
  return owning(source.createContext({ reuse, namespace }));
}
