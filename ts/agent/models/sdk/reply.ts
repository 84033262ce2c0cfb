// A language model's stream as one reply.

import type { LanguageModelV3FinishReason, LanguageModelV3StreamPart } from "@ai-sdk/provider";
import type { Message, ToolCall } from "../../../text/chat.js";
import type { ChatReply } from "../model.js";
import { asFiltered, asUnread, BAD_CALL } from "../withheld.js";
import { ChatExtras } from "./chat-extras.js";
import { restore } from "./control-text.js";
import { joined, type Kept, type KeptPart } from "./kept.js";

/** Servers' own words for a reply that the model ended. Any other, such as `abort`, means that something broke it. */
const ENDED = /^(stop|eos|end|complete|finished|tool_(call|use)|function_call)(?!.*(error|fail|filter))/i;
const CUT_OFF = /length|max_(\w+_)?tokens/i;
const BYTES_PER_TOKEN = 4;

type Finish = Extract<LanguageModelV3StreamPart, { type: "finish" }>;

/** What `clm serve` adds to its usage. */
interface OwnUsage {
  prefix_tokens: number;
  moved_tokens: number;
}

/** A reply, and whether `clm serve` sent it. */
export interface Answer extends ChatReply {
  isOurs: boolean;
}

function endingOf(
  { unified, raw }: LanguageModelV3FinishReason,
  mayCall: boolean,
): "whole" | "length" | "filtered" | "unread" {
  // In a side call, which is to make none, it is a failure like any other.
  if (mayCall && BAD_CALL.test(raw ?? "")) return "unread";
  if (unified === "content-filter") return "filtered";
  if (unified === "length" || CUT_OFF.test(raw ?? "")) return "length";
  if (unified === "stop" || (unified !== "error" && (raw ? ENDED.test(raw) : unified === "tool-calls")))
    return "whole";
  throw new Error(
    raw ? `The reply was broken off, with the reason "${raw}"` : "The stream ended before the reply did",
  );
}

function ownUsage(chunk: unknown): OwnUsage | undefined {
  const { usage, response } = (chunk ?? {}) as { usage?: { clm?: OwnUsage }; response?: unknown };
  return response ? ownUsage(response) : usage?.clm;
}

function usageOf(
  { inputTokens, outputTokens }: Finish["usage"],
  own: OwnUsage | undefined,
): ChatReply["usage"] {
  return {
    promptTokens: inputTokens.total,
    prefixTokens: own?.prefix_tokens ?? inputTokens.cacheRead,
    movedTokens: own?.moved_tokens,
    generatedTokens: outputTokens.total,
  };
}

/** Adds a provider's metadata to `part`. A signature may come with any piece of it. */
function annotate(part: KeptPart, metadata: KeptPart["options"] = {}): void {
  for (const [provider, fields] of Object.entries(metadata)) {
    const given = Object.entries(fields ?? {}).filter(([, value]) => value !== null && value !== undefined);
    if (given.length > 0)
      part.options = {
        ...part.options,
        [provider]: { ...part.options?.[provider], ...Object.fromEntries(given) },
      };
  }
}

/** Joins a streamed reply. One that is broken in any way throws, since half a command must never run. */
export async function collectReply(
  stream: ReadableStream<LanguageModelV3StreamPart>,
  origin: Pick<Kept, "source" | "after">,
  mayCall: boolean,
): Promise<Answer> {
  const parts: KeptPart[] = [];
  const open = new Map<string, KeptPart>();
  const calls: ToolCall[] = [];
  const extras = new ChatExtras();
  let finish: Finish | undefined;
  let own: OwnUsage | undefined;
  for await (const piece of stream) {
    switch (piece.type) {
      case "error":
        throw piece.error;
      case "finish":
        finish = piece;
        break;
      case "raw":
        extras.read(piece.rawValue);
        own = ownUsage(piece.rawValue) ?? own;
        break;
      case "tool-call": {
        if (piece.providerExecuted) break;
        const part: KeptPart = { type: "tool-call", text: "" };
        annotate(part, piece.providerMetadata);
        parts.push(part);
        const call = { name: piece.toolName, arguments: restore(piece.input) };
        calls.push({ id: piece.toolCallId, type: "function", function: call });
        break;
      }
      case "text-start":
      case "text-delta":
      case "text-end":
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const type = piece.type.startsWith("text") ? "text" : "reasoning";
        const key = `${type} ${piece.id}`;
        const part = open.get(key) ?? parts[parts.push({ type, text: "" }) - 1];
        if (piece.type.endsWith("-end")) open.delete(key);
        else open.set(key, part);
        if ("delta" in piece) part.text += piece.delta;
        annotate(part, piece.providerMetadata);
      }
    }
  }
  const ending = endingOf(finish?.finishReason ?? { unified: "other", raw: undefined }, mayCall);
  const [usage, isOurs] = [finish && usageOf(finish.usage, own), own !== undefined];
  const [content, reasoning] = [restore(joined(parts, "text")), restore(joined(parts, "reasoning"))];
  if (ending === "filtered" || ending === "unread") {
    const noted =
      ending === "filtered" ? asFiltered(content) : asUnread(content, `${finish?.finishReason.raw}`);
    // A side call's text may replace the context, which a note must not.
    return {
      message: { role: "assistant", content: mayCall ? noted : content },
      finishReason: "stop",
      usage,
      isOurs,
    };
  }
  // A call that was cut off before its arguments looks like one that has none.
  if (
    ending === "length" &&
    parts.at(-1)?.type === "tool-call" &&
    /^(\{\})?$/.test(`${calls.at(-1)?.function.arguments}`)
  ) {
    parts.pop();
    calls.pop();
  }

  for (const [position, part] of parts.filter(({ type }) => type === "tool-call").entries())
    annotate(part, { openaiCompatible: { extra_content: extras.ofCall(calls[position].id, position) } });
  // Reasoning that was cut off before it led to anything is refused when it comes back.
  while (parts.at(-1)?.type === "reasoning") parts.pop();
  const fields = Object.keys(extras.fields).length > 0 ? extras.fields : undefined;
  const isKept = parts.length > 0 && (fields || parts.some(({ options }) => options));
  const shown = [content, reasoning, ...calls.map((call) => call.function.arguments)].join("");
  const hiddenTokens = Math.floor((usage?.generatedTokens ?? 0) - Buffer.byteLength(shown) / BYTES_PER_TOKEN);
  const kept: Kept = {
    ...origin,
    parts,
    ...(fields && { fields }),
    ...(hiddenTokens > 0 && { hiddenTokens }),
  };
  const message: Message = {
    role: "assistant",
    content,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
    ...(isKept && { provider: kept }),
  };
  const finishReason = ending === "length" ? "length" : calls.length > 0 ? "tool_calls" : "stop";
  return { message, finishReason, usage, isOurs };
}
