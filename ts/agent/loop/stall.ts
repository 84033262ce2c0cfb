// Why a reply called no tool, in words for the model and for the user.

import { textOf } from "../../text/chat.js";
import { withheldFault } from "../models/withheld.js";
import type { ReplyEvent } from "../record/events.js";
import type { Settings } from "../settings.js";
import { callFault } from "../tools/malformed.js";

/** What a reply did in place of a call, and what the user can do about it. Both follow the words "a reply". */
export function faultOf({ turn: { message }, finishReason }: ReplyEvent, { reserve }: Settings) {
  const text = textOf(message).trim();
  if (finishReason === "length") {
    // Some hosts keep the reasoning to themselves, and then the reply is empty.
    const isReasoning = text === "" || (text.startsWith("<think>") && !text.includes("</think>"));
    return isReasoning
      ? {
          fault: `was cut off at ${reserve} tokens while reasoning`,
          remedy: "Raise --reserve (reserve), or give --no-thinking (thinking: false).",
        }
      : {
          fault: `was cut off at ${reserve} tokens, before any whole tool call`,
          remedy: "Raise --reserve (reserve).",
        };
  }
  const withheld = withheldFault(text);
  if (withheld) return { fault: withheld };
  const malformed = callFault(text);
  if (malformed) {
    return {
      fault: `has a malformed tool call: ${malformed}`,
      remedy: "On an endpoint, check that the server reads this model's tool calls.",
    };
  }
  if (text !== "") return { fault: "called no tool" };
  return { fault: message.reasoning_content ? "held reasoning alone" : "was empty" };
}

/** The cause of a stall, from the `replies` that made it. */
export function causeOfStall(replies: readonly ReplyEvent[], settings: Settings): string {
  const sentences = replies.map((reply) => {
    const { fault, remedy } = faultOf(reply, settings);
    return [`reply ${fault}.`, remedy].filter(Boolean).join(" ");
  });
  const distinct = [...new Set(sentences)];
  return distinct.map((sentence) => `${distinct.length === 1 ? "Each" : "A"} ${sentence}`).join(" ");
}
