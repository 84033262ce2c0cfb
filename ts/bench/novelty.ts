import { findSpans } from "../cache/reuse/diff.js";
import { commonLength } from "../support/common-length.js";
import type { ChatPrompt } from "../text/chat.js";
import type { Codec, EncodedChat } from "../text/index.js";
import { replyTokens } from "../text/reply-tokens.js";
import type { Recorded } from "./recorded-reply.js";

/** A request, and how it differs from those before it. None of this depends on the policy. */
export interface Turn {
  request: ChatPrompt;
  /** The tokens of its recorded reply, or none. */
  reply: number[];
  /** Whether the last of them is a stop token. */
  stops: boolean;
  promptTokens: number;
  /** It changed text before the previous reply's opening. */
  edited: boolean;
  /** Leading tokens that are as in the previous prompt and its reply. */
  commonTokens: number;
  /** Tokens that survive from those in no span, and lie in no message that an earlier prompt had. */
  newTokens: number;
}

export function analyse(requests: Recorded[], codec: Codec): Turn[] {
  const seen = new Set<string>();
  let previous: EncodedChat | undefined;
  let before = new Int32Array(0);
  return requests.map(({ reply: recorded, ...request }) => {
    const encoded = codec.encodeChat(request, previous?.memo);
    const { ids, memo } = encoded;
    const commonTokens = commonLength(before, ids);
    const old = new Uint8Array(ids.length).fill(1, 0, commonTokens);
    for (const { to, length } of findSpans(before, ids)) old.fill(1, to, to + length);
    // The opening of each reply is new, though it reads like the last one.
    const messages = memo.pieces.slice(0, -1);
    for (const [i, piece] of messages.entries())
      if (seen.has(piece)) old.fill(1, memo.offsets[i], memo.offsets[i + 1]);
    for (const piece of messages) seen.add(piece);
    const edited = commonTokens < (previous?.boundaries.at(-1) ?? 0);
    const reply = recorded ? replyTokens(request, encoded, recorded, codec) : [];
    previous = encoded;
    before = new Int32Array(ids.length + reply.length);
    before.set(ids);
    before.set(reply, ids.length);
    return {
      request,
      reply,
      stops: codec.vocabulary.stopIds.includes(reply[reply.length - 1]),
      promptTokens: ids.length,
      edited,
      commonTokens,
      newTokens: old.length - old.reduce((sum, flag) => sum + flag, 0),
    };
  });
}
