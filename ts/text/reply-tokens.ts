import { commonLength } from "../support/common-length.js";
import type { ChatPrompt, Message } from "./chat.js";
import type { Codec, EncodedChat, Vocabulary } from "./index.js";

const bytesOf = ({ bytes, offsets }: Vocabulary, id: number) => bytes.subarray(offsets[id], offsets[id + 1]);
const startsWith = (whole: Uint8Array, start: Uint8Array) => start.every((byte, at) => whole[at] === byte);

/** Tokens that spell `text`, each the longest that fits. Null if there are none. */
function spell(text: Uint8Array, vocabulary: Vocabulary): number[] | null {
  if (text.length === 0) return [];
  let [best, length] = [0, 0];
  for (let id = 0; id < vocabulary.size; id++) {
    const own = bytesOf(vocabulary, id);
    if (own.length > length && startsWith(text, own)) [best, length] = [id, own.length];
  }
  const rest = length > 0 ? spell(text.subarray(length), vocabulary) : null;
  return rest && [best, ...rest];
}

/** `tokens` without the text of `written`, which may end within one of them. All, if they begin otherwise. */
function after(written: number[], tokens: number[], vocabulary: Vocabulary): number[] {
  const textOf = (ids: number[]) => Buffer.concat(ids.map((id) => bytesOf(vocabulary, id)));
  const start = textOf(written);
  let count = 0;
  while (count < tokens.length && textOf(tokens.slice(0, count)).length < start.length) count++;
  const covering = textOf(tokens.slice(0, count));
  const rest = startsWith(covering, start) && spell(covering.subarray(start.length), vocabulary);
  return rest ? [...rest, ...tokens.slice(count)] : tokens;
}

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
  const shared = commonLength(opening, message);
  const tokens = after([...opening.subarray(shared)], [...message.subarray(shared)], codec.vocabulary);
  const stop = tokens.findIndex((token) => codec.vocabulary.stopIds.includes(token));
  return stop < 0 ? tokens : tokens.slice(0, stop + 1);
}
