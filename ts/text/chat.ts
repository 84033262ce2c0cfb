// The vocabulary of a chat call, shared by the engine, the agent and every other chat model.

/** A call that the model made. `arguments` is JSON text, as in OpenAI's API. */
export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface TextPart {
  type: "text";
  text: string;
}

/** One message, in OpenAI's shape. */
export interface Message {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  content?: string | TextPart[] | null;
  name?: string;
  reasoning_content?: string | null;
  /** Read as `reasoning_content`, which some servers call this. */
  reasoning?: string | null;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
  /**
   * JSON that a hosted model sent with its reply for its own later use, such as signatures. The engine ignores it.
   * The agent stores it and hands it back until the reply is edited. It may rename the reply's calls, and put the
   * text and reasoning of a neighbouring turn before the reply's own: so keep signed text in here, and calls by position.
   */
  provider?: unknown;
}

/** A message's content as one string. */
export function textOf({ content }: Pick<Message, "content">): string {
  return Array.isArray(content) ? content.map((part) => part.text).join("") : (content ?? "");
}

/** The model's reply, ready to be appended to the messages. */
export interface AssistantMessage extends Message {
  role: "assistant";
  content: string;
}

/** A function that the model may call. `parameters` is a JSON Schema. */
export interface Tool {
  type: "function";
  function: {
    name: string;
    description?: string;
    parameters?: Record<string, unknown>;
    /** True makes the arguments of every call fit `parameters`. */
    strict?: boolean | null;
  };
}

export type ToolChoice = "auto" | "none" | "required" | { type: "function"; function: { name: string } };

/** What the answer must be: any text, any JSON object, or JSON that fits a schema. */
export type ResponseFormat =
  | { type: "text" }
  | { type: "json_object" }
  | {
      type: "json_schema";
      json_schema: {
        name?: string;
        description?: string;
        schema?: Record<string, unknown>;
        strict?: boolean | null;
      };
    };

/** How tokens are drawn and when drawing ends. */
export interface GenerationOptions {
  /** Most tokens to generate. By default, until the model stops or its context is full. */
  maxTokens?: number;
  /** 0 picks the likeliest token. This, `topP` and `topK` default to the checkpoint's own settings. */
  temperature?: number;
  topP?: number;
  /** 0 keeps every token. */
  topK?: number;
  /** Subtracted from the logit of every token that the reply already holds. */
  presencePenalty?: number;
  /** Subtracted once for each time that the reply holds the token. */
  frequencyPenalty?: number;
  /** Divides the positive logits of tokens in the prompt or the reply, and multiplies the negative ones. */
  repetitionPenalty?: number;
  /** Leaves out tokens that are less likely than this share of the likeliest. */
  minP?: number;
  /** By token id, a number from -100 to 100 to add to its logit. */
  logitBias?: Record<string, number>;
  /** The ids that the reply is to have, whatever the model thinks of them: for replays, and for scoring a text. */
  forceTokens?: number[];
  /** The same seed and prompt give the same draws, whatever else runs in the batch. */
  seed?: number;
  /** Text that ends the answer and is left out of it. Reasoning may hold it. */
  stop?: string | string[];
  /** Go on past the model's own stop tokens, for replies of a fixed length. */
  ignoreEos?: boolean;
  /** Report each token's log-probability, with this many likeliest alternatives (0 to 20). */
  logprobs?: number;
  signal?: AbortSignal;
}

/** OpenAI's levels of `reasoning_effort`, ascending. */
export const REASONING_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;

/** What decides the prompt of a chat call. */
export interface ChatPrompt {
  messages: Message[];
  tools?: Tool[];
  /** Whether the model reasons first. By default the chat template decides. */
  thinking?: boolean;
  toolChoice?: ToolChoice;
  /** Starts a forced call in the prompt, and lets no grammar hold the rest: for training on the model's own draws. */
  primeCall?: boolean;
  responseFormat?: ResponseFormat;
  /** Further variables of the chat template, such as `reasoning_effort` or `preserve_thinking`. */
  templateVariables?: Record<string, unknown>;
}

export interface ChatRequest extends ChatPrompt, GenerationOptions {}

/** Where a prompt's tokens come from: `promptTokens` is the sum of the other three. */
export interface PromptUsage {
  promptTokens: number;
  /** Leading tokens that were already in the cache. */
  prefixTokens: number;
  /** Tokens that survived an edit and were moved to their new positions. */
  movedTokens: number;
  computedTokens: number;
}

export interface Usage extends PromptUsage {
  generatedTokens: number;
  /** Those of them up to the end of the think block, its tags included. */
  reasoningTokens: number;
  /** Guesses at the reply's tokens that were verified, and those of them that were right. */
  draftedTokens: number;
  acceptedTokens: number;
  /** Forward passes that the prompt took. */
  prefillPasses: number;
  /** False once moved state took part in the reply. */
  exact: boolean;
  /** Model FLOPs, with each computed or generated token counted at its own position. */
  flops: number;
  /** From the call to the first sampled token. */
  firstTokenMs: number;
}

/** A log-probability under the model itself: before temperature, penalties and masks. */
export interface TokenLogprob {
  token: number;
  logprob: number;
  top: { token: number; logprob: number }[];
}

export type FinishReason = "stop" | "length" | "tool_calls";

export interface ChatResult {
  message: AssistantMessage;
  finishReason: FinishReason;
  usage: Usage;
  /** These three are present when the request asked for `logprobs`. */
  promptIds?: number[];
  tokens?: number[];
  logprobs?: TokenLogprob[];
}

/** A piece of a reply, in the order of generation. A tool call comes once, whole. */
export type ReplyEvent =
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  | { type: "tool-call"; toolCall: ToolCall };

/** With `logprobs`, this comes before the pieces of each token, except a final stop token. */
export type LogprobEvent = { type: "logprob" } & TokenLogprob;

/** What `context.stream` yields: the reply's pieces, then one `finish`. */
export type StreamEvent = ReplyEvent | LogprobEvent | ({ type: "finish" } & ChatResult);

export interface CompletionRequest extends GenerationOptions {
  /** Text, in which control tokens count as such, or token ids. */
  prompt: string | readonly number[] | Int32Array | Uint32Array;
}

/** A prompt to compute before it is needed. */
export type PrefillRequest = (ChatPrompt | Pick<CompletionRequest, "prompt">) & {
  /** Also replaces the context's moved state, so that its next reply is exact. */
  exact?: boolean;
  signal?: AbortSignal;
};

export interface PrefillResult {
  /** False if another call on the context came first. What was computed is kept all the same. */
  complete: boolean;
  computedTokens: number;
}

export interface CompletionResult {
  text: string;
  /** Every id that was drawn, a final stop token included. */
  tokens: number[];
  /** One entry a token if the request asked for them, else none. */
  logprobs: TokenLogprob[];
  finishReason: "stop" | "length";
  usage: Usage;
}
