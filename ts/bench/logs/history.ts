// A history as a chain from its last messages back to its first, so that the branches of a tree share their start.
import type { ChatPrompt, Message } from "../../text/chat.js";
import type { Recorded } from "../recorded-reply.js";
import type { Reading } from "./reading.js";

export interface Link {
  before?: Link;
  messages: Message[];
}

/** The messages from those of `first`, or else from the start, to those of `last`. */
export function messagesOf(last: Link | undefined, first?: Link): Message[] {
  const parts: Message[][] = [];
  for (let link = last; link; link = link === first ? undefined : link.before) parts.push(link.messages);
  return parts.reverse().flat();
}

/** The request for `reply`, or none if nothing was said before it. `start` has the system prompt and tools. */
export function requestAfter(
  start: ChatPrompt | undefined,
  history: Message[],
  reply: Message,
  reading: Reading,
): Recorded[] {
  const messages = (start?.messages ?? []).concat(history);
  return history.length > 0 ? [reading.request({ ...start, messages }, reply)] : [];
}
