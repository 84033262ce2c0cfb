// What crosses between the tokenizing workers and the scheduler. All of it is plain data.

/** What a reader needs to turn token ids into text. */
export interface Vocabulary {
  /** Ids from here up are padding. */
  size: number;
  /** Ids that end a reply. */
  stopIds: number[];
  /** Token `id` is `bytes[offsets[id]]` up to `bytes[offsets[id + 1]]`. */
  bytes: Uint8Array;
  offsets: Uint32Array;
}

/**
 * How a model writes a call: a JSON object between tags (`hermes`), function and parameter tags
 * (`qwen3_coder`), or a reply that is one JSON object (`llama`).
 */
export type CallForm = "hermes" | "qwen3_coder" | "llama";

/** For each tool and each of its parameters, the JSON types that the schema allows. */
export type ParameterTypes = Map<string, Map<string, string[]>>;

/** How to read the reply to one prompt. */
export interface ReplyFormat {
  /** The prompt ended inside a think block, the model may open one, or there is none. */
  reasoning: "open" | "possible" | "none";
  /** Null if the reply can hold no calls. */
  calls: {
    form: CallForm;
    /** What the template writes between a reply's text and its first call. */
    separator: string;
    /** The start of a call, if the prompt ends with one. */
    opening: string;
    parameterTypes: ParameterTypes;
  } | null;
  /** Tags that are tokens of their own. The same characters spelled with other tokens are text. */
  tagIds: Map<string, number>;
  /** An id that must not be drawn, or -1. */
  bannedToken: number;
}

/** One prompt, kept so that the same codec need not tokenize its unchanged messages again. */
export interface EncodeMemo {
  /** The rendered prompt, cut where messages start. */
  pieces: string[];
  /** Piece `i` is `ids[offsets[i]]` up to `ids[offsets[i + 1]]`. */
  offsets: number[];
  ids: Int32Array;
}

export interface EncodedChat {
  ids: Int32Array;
  /** Ascending positions in `ids` where a message starts, the reply included. */
  boundaries: number[];
  memo: EncodeMemo;
  reply: ReplyFormat;
}
