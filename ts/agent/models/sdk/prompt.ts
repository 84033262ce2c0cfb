// Our messages as the AI SDK's prompt, with each reply's signatures put back where its provider will take them.

import { createHash } from "node:crypto";
import type { LanguageModelV3, LanguageModelV3Message, LanguageModelV3Prompt } from "@ai-sdk/provider";
import { type ChatPrompt, type Message, textOf } from "../../../text/chat.js";
import { NO_TEXT, parseObject } from "../../context/turns.js";
import { sendable, UNSIGNED_CALL, unsignedDetails } from "./chat-extras.js";
import { defuse, restore } from "./control-text.js";
import { joined, type Kept, type KeptPart, readKept } from "./kept.js";
import type { Lesson } from "./lessons.js";

/** The model that a prompt is for. */
export interface Target {
  model: LanguageModelV3;
  lessons: ReadonlySet<Lesson>;
  /** Whether its provider sends arguments that are given as text byte for byte, which a server's cache needs. */
  takesArgumentText?: boolean;
}

type Reply = Extract<LanguageModelV3Message, { role: "assistant" }>;

export const sourceOf = (model: LanguageModelV3): string => `${model.provider} ${model.modelId}`;
export const speaksChat = (model: LanguageModelV3): boolean => model.provider.endsWith(".chat");

/** Whether any provider has put one of `names` on `part`. */
function carries({ options = {} }: KeptPart, ...names: string[]): boolean {
  return Object.values(options).some((fields) => names.some((name) => fields[name]));
}

/** Messages allows only these characters in a call's id, and a run may have begun on another model. */
function callId(id: string, { model }: Target): string {
  return speaksChat(model) ? id : id.replace(/[^\w-]/g, "_");
}

/** What `message` kept, if that still describes it and the host will take it after the prompt with digest `after`. */
function usable(message: Message, after: string, { model, lessons }: Target): Kept | undefined {
  const kept = readKept(message.provider);
  if (kept?.source !== sourceOf(model) || lessons.has(`void ${kept.after}`)) return undefined;
  if (lessons.has("binds reasoning") && kept.after !== after) return undefined;
  const calls = kept.parts.filter(({ type }) => type === "tool-call").length;
  const hasSameText = textOf(message).endsWith(restore(joined(kept.parts, "text")));
  return hasSameText && calls === (message.tool_calls?.length ?? 0) ? kept : undefined;
}

/** The parts of a reply that has nothing of its provider's. One that wants reasoning signed leaves this out. */
function plainParts(message: Message): KeptPart[] {
  return [
    { type: "reasoning", text: defuse(message.reasoning_content ?? message.reasoning ?? "") },
    { type: "text", text: defuse(textOf(message)) },
    ...(message.tool_calls ?? []).map((): KeptPart => ({ type: "tool-call", text: "" })),
  ];
}

/** The parts that `message` came in, and the text of any turn that the agent has joined to its front. */
function keptParts(message: Message, kept: Kept): KeptPart[] {
  const parts = kept.parts.map((part) =>
    carries(part, "signature") ? part : { ...part, text: defuse(restore(part.text)) },
  );
  const text = textOf(message);
  const lead = text.slice(0, text.length - restore(joined(kept.parts, "text")).length);
  // Messages wants the reasoning first. Responses, whose parts have ids, wants nothing between it and what it led to.
  const at = parts.findIndex((part) => part.type !== "reasoning" || carries(part, "itemId"));
  return parts.toSpliced(at, 0, { type: "text", text: defuse(lead) });
}

function toReply(message: Message, kept: Kept | undefined, target: Target): Reply {
  const { model, lessons } = target;
  const calls = message.tool_calls ?? [];
  const lacks = (lesson: Lesson) => !kept && calls.length > 0 && lessons.has(lesson);
  const content: Reply["content"] = [];
  let position = 0;
  for (const { type, text, options } of kept ? keptParts(message, kept) : plainParts(message)) {
    if (type === "tool-call") {
      const isStandIn = position === 0 && lacks("needs extra_content");
      const { id, function: call } = calls[position++];
      const json = defuse(call.arguments);
      content.push({
        type,
        toolCallId: callId(id, target),
        toolName: call.name,
        input: target.takesArgumentText ? json : (parseObject(json) ?? {}),
        providerOptions: isStandIn ? UNSIGNED_CALL : options,
      });
    } else if (type === "reasoning") {
      if ((text || options) && !lessons.has("no reasoning_content"))
        content.push({ type, text, providerOptions: options });
    } else if (speaksChat(model) ? text : text.trim() || options) {
      // Messages refuses a text of mere whitespace.
      content.push({ type, text, providerOptions: options });
    }
  }
  if (lessons.has("needs reasoning_content") && !content.some(({ type }) => type === "reasoning"))
    content.unshift({ type: "reasoning", text: " " });
  const fields = lacks("needs reasoning_details")
    ? unsignedDetails(calls[0].id)
    : kept?.fields && sendable(kept.fields);
  return { role: "assistant", content, ...(fields && { providerOptions: { openaiCompatible: fields } }) };
}

/** A prompt, with its digest and the `after` of each reply that has its provider's data in it. */
export function toPrompt(
  { messages, tools }: ChatPrompt,
  target: Target,
): { prompt: LanguageModelV3Prompt; digest: string; signed: string[] } {
  const prompt: LanguageModelV3Prompt = [];
  const signed: string[] = [];
  const names = new Map<string, string>();
  const hash = createHash("sha256").update(JSON.stringify(tools ?? []));
  const digest = () => hash.copy().digest("base64url").slice(0, 22);
  const { lessons } = target;
  /** What the last reply had of its provider's. */
  let kept: Kept | undefined;
  for (const message of messages) {
    const text = defuse(textOf(message));
    const needsReply =
      lessons.has("needs a reply after results") ||
      (!kept && lessons.has("needs a reply after unsigned calls"));
    if (message.role === "user" && prompt.at(-1)?.role === "tool" && needsReply)
      prompt.push(toReply({ role: "assistant", content: NO_TEXT }, undefined, target));
    let next: LanguageModelV3Message;
    if (message.role === "assistant") {
      kept = usable(message, digest(), target);
      if (kept) signed.push(kept.after);
      for (const call of message.tool_calls ?? []) names.set(call.id, call.function.name);
      next = toReply(message, kept, target);
    } else if (message.role === "tool") {
      const id = message.tool_call_id ?? "";
      const [toolCallId, toolName] = [callId(id, target), names.get(id) ?? ""];
      next = {
        role: "tool",
        content: [{ type: "tool-result", toolCallId, toolName, output: { type: "text", value: text } }],
      };
    } else {
      next =
        message.role === "user"
          ? { role: "user", content: [{ type: "text", text }] }
          : { role: "system", content: text };
    }
    hash.update(JSON.stringify(next));
    const last = prompt.at(-1);
    // Gemini wants the results of parallel calls in one message.
    if (next.role === "tool" && last?.role === "tool") last.content.push(...next.content);
    else prompt.push(next);
  }
  return { prompt, digest: digest(), signed };
}
