// A host counts the reasoning that it has encrypted or summarised, though we have no text of it.
// Taken for a property of its tokenizer, that would make every later output seem several times its size.

import type { Message } from "../../text/chat.js";

const hiddenIn = ({ provider }: Message): number =>
  (provider as { hiddenTokens?: number } | undefined)?.hiddenTokens ?? 0;

/** Follows how much of that reasoning a host counts. Some drop it after a user's message, or after an edit. */
export class HiddenReasoning {
  /** The share that was counted when a reply was last sent, by its `provider`. */
  readonly #shares = new WeakMap<object, number>();

  /** Its tokens in `messages`. Of replies that this process has not sent, only the newest is sure to count. */
  tokensIn(messages: readonly Message[]): number {
    const newest = messages.findLast(({ role }) => role === "assistant");
    const shareOf = (message: Message) =>
      this.#shares.get(message.provider as object) ?? Number(message === newest);
    return Math.ceil(messages.reduce((sum, message) => sum + shareOf(message) * hiddenIn(message), 0));
  }

  /** Explains what it can of the `surplus` that a host counted beyond the text of `messages`, and gives that. */
  explain(messages: readonly Message[], surplus: number): number {
    const replies = messages.filter(hiddenIn);
    const most = replies.reduce((sum, reply) => sum + hiddenIn(reply), 0);
    const explained = Math.min(most, Math.max(0, surplus));
    // Hosts drop the oldest first.
    let left = explained;
    for (const reply of replies.toReversed()) {
      const tokens = Math.min(left, hiddenIn(reply));
      this.#shares.set(reply.provider as object, tokens / hiddenIn(reply));
      left -= tokens;
    }
    return explained;
  }
}
