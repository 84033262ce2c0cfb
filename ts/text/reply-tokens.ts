import { commonLength } from "../cache/reuse/diff.js";
import type { ChatPrompt, Message } from "./chat.js";
import type { Codec, EncodedChat } from "./index.js";

/** What a model draws after `prompt`, which encodes `request`, to write `reply` as the template does and stop. */
export function replyTokens(
  request: ChatPrompt,
  prompt: EncodedChat,
  reply: Message,
  codec: Codec,
): number[] {
  const { ids, boundaries } = codec.encodeChat(
    { ...request, messages: [...request.messages, reply] },
    prompt.memo,
  );
  // The last boundary opens the reply after this one.
  const message = ids.subarray(boundaries.at(-2) ?? 0, boundaries.at(-1));
  const opening = prompt.ids.subarray(prompt.boundaries.at(-1) ?? 0);
  const tokens = Array.from(message.subarray(commonLength(opening, message)));
  const stop = tokens.findIndex((token) => codec.vocabulary.stopIds.includes(token));
  return stop < 0 ? tokens : tokens.slice(0, stop + 1);
}
