// The tokens to compute ahead of a context's next call.
import { commonLength } from "../../support/common-length.js";
import type { ChatPrompt, Message } from "../../text/chat.js";

interface Encoded {
  ids: Int32Array;
  boundaries: number[];
  bodies: number[];
}

/** What would follow a history that no reply can follow yet, saying `content`. */
function sequel(messages: Message[], content: string): Message[] {
  const results = messages.slice(messages.findLastIndex(({ role }) => role !== "tool") + 1);
  const turn = messages.at(-1 - results.length);
  const calls = turn?.tool_calls ?? [];
  if (results.length < calls.length) {
    const answered = new Set(results.map(({ tool_call_id }) => tool_call_id));
    const awaited = calls.filter(({ id }) => !answered.has(id));
    return awaited.map(({ id }) => ({ role: "tool", tool_call_id: id, content }));
  }
  return results.length > 0 || turn?.role === "user" ? [] : [{ role: "user", content }];
}

/**
 * A history that ends with the model's turn, or with only some of its calls' results, will be sent again with more
 * after it, and a template may then write its turns differently: Qwen's drop their reasoning. So it is rendered with
 * two made-up sequels, and the tokens that those share are the ones that the real prompt will start with.
 */
export function encodeAhead<T extends Encoded>(prompt: ChatPrompt, encode: (prompt: ChatPrompt) => T): T {
  const { messages } = prompt;
  if (sequel(messages, "").length === 0) return encode(prompt);
  const [one, other] = ["a", "b"].map((content) =>
    encode({ ...prompt, messages: [...messages, ...sequel(messages, content)] }),
  );
  const length = commonLength(one.ids, other.ids);
  return {
    ...one,
    ids: one.ids.slice(0, length),
    boundaries: one.boundaries.filter((start) => start <= length),
    bodies: one.bodies.filter((start) => start <= length),
  };
}
