// The replies that a workload's requests were given, so that a replay can generate them again.

import { isDeepStrictEqual } from "node:util";
import { type ChatPrompt, type Message, textOf } from "../text/chat.js";
import { TAGS } from "../text/tags.js";

export interface Recorded extends ChatPrompt {
  reply?: Message;
}

/** A request without a reply gets the one that the next shows: its last of the assistant's, if that was not there before. */
export function withReplies(requests: Recorded[]): Recorded[] {
  return requests.map((request, i) => {
    const reply = requests[i + 1]?.messages.findLast(({ role }) => role === "assistant");
    if (request.reply || !reply) return request;
    const [before, after] = [request, requests[i + 1]].map(
      ({ messages }) => messages.filter((message) => isDeepStrictEqual(message, reply)).length,
    );
    return after > before ? { ...request, reply } : request;
  });
}

function hasReasoning(message: Message): boolean {
  const text = textOf(message);
  // Where the prompt opens the block, a server that does not parse reasoning gives only its end.
  const isTagged = text.trimStart().startsWith(TAGS.think) || text.includes(TAGS.thinkEnd);
  return Boolean(message.reasoning_content || message.reasoning || isTagged);
}

/**
 * Replies that never reason are asked for with thinking off, unless a request says otherwise. No model writes them
 * after an open think block, and each prompt would part from the last one there, as if it were an edit.
 */
export function withThinking(requests: Recorded[]): Recorded[] {
  const replies = requests.flatMap(({ reply }) => reply ?? []);
  if (replies.length === 0 || replies.some(hasReasoning)) return requests;
  return requests.map((request) => {
    const { enable_thinking, reasoning_effort } = request.templateVariables ?? {};
    const said = request.thinking ?? enable_thinking ?? reasoning_effort;
    return said === undefined ? { ...request, thinking: false } : request;
  });
}
