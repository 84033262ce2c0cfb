// What crosses between the tokenizing workers and the scheduler. All of it is plain data.

/** What a reader needs to turn token ids into text. */
export interface Vocabulary {
  /** Ids from here up are padding. */
  size: number;
  /** Ids that end a reply. */
  stopIds: number[];
  /** The id of each token that steers the model, by its text. */
  controls: Map<string, number>;
  /** Token `id` is `bytes[offsets[id]]` up to `bytes[offsets[id + 1]]`. */
  bytes: Uint8Array;
  offsets: Uint32Array;
}

/**
 * How a model writes a call: a JSON object between tags (`hermes`), function and parameter tags
 * (`qwen3_coder`), or a reply that is one JSON object (`llama`).
 */
export type CallForm = "hermes" | "qwen3_coder" | "llama";

/** How to read the calls of a reply. */
export interface CallFormat {
  form: CallForm;
  /** Whether a JSON call may come without tags: in Llama's form, and where the template itself writes no calls. */
  bare: boolean;
  /** What the template writes between a reply's text and its first call. */
  separator: string;
  /** The `parameters` of each tool that was offered, by its name. */
  schemas: Map<string, unknown>;
  /** Whether a grammar lays the calls out. */
  exact: boolean;
  /** Whether the reply is one call, and ends with it. */
  forced: boolean;
  /** The start of that call, if the prompt ends with it. */
  opening?: string;
}

/** What a reply is bound to. */
export interface Grammar {
  /** A `GrammarSpec` as text, so that the scheduler's thread need not rebuild its objects. */
  json: string;
  digest: string;
  /** Whether the model may write what it likes outside calls. */
  free: boolean;
}

/** How to read the reply to one prompt. */
export interface ReplyFormat {
  /** The prompt ended inside a think block, the model may open one, or there is none. */
  reasoning: "open" | "possible" | "none";
  /** Null if the reply can hold no calls. */
  calls: CallFormat | null;
  /** Tags that are tokens of their own. The same characters spelled with other tokens are text. */
  tagIds: Map<string, number>;
  /** An id that must not be drawn, or -1. */
  bannedToken: number;
  /** Null if nothing binds the reply. */
  grammar: Grammar | null;
}

/** One prompt, kept so that the same codec need not tokenize its unchanged messages again. */
export interface EncodeMemo {
  /** The rendered prompt, cut where messages start. */
  pieces: string[];
  /** Piece `i` is `ids[offsets[i]]` up to `ids[offsets[i + 1]]`. */
  offsets: number[];
  ids: Int32Array;
}

/** What bounds the work on one prompt. */
export interface EncodeLimits {
  /** A prompt that is far longer is refused before all of it is tokenized. One near the limit is not. */
  maxTokens?: number;
  /** Called often. It throws once the work is no longer wanted. */
  checkWanted?: () => void;
}

export interface EncodedChat {
  ids: Int32Array;
  /** Ascending positions in `ids` where a message starts, the reply included. */
  boundaries: number[];
  /** For each of those, where the message's header ends and its own text begins. */
  bodies: number[];
  memo: EncodeMemo;
  reply: ReplyFormat;
}
