// A chat request as the options of one call of a language model.

import type { JSONObject, LanguageModelV3CallOptions } from "@ai-sdk/provider";
import type { ChatRequest } from "../../../text/chat.js";
import { type Sent, takesStrict } from "./lessons.js";
import { speaksChat, type Target, toPrompt } from "./prompt.js";

/** The AI SDK's options for particular providers, such as `{ anthropic: { effort: "low" } }`. */
export type ProviderOptions = Record<string, Record<string, unknown>>;

/** The options of a call, what it could do without, and the digest that its reply is to keep. */
export function toCall(
  request: ChatRequest,
  target: Target,
  own: ProviderOptions = {},
): { options: LanguageModelV3CallOptions; sent: Sent; digest: string } {
  const { model, lessons } = target;
  const { prompt, digest, signed } = toPrompt(request, target);
  const { thinking, toolChoice, stop } = request;
  const fields = speaksChat(model) && !lessons.has("no reasoning_content") ? ["reasoning_content"] : [];
  /** `value`, unless the host has refused it under one of these names. */
  const optional = <Value>(value: Value, ...names: string[]): Value | undefined => {
    if (value === undefined || names.some((name) => lessons.has(`no ${name}`))) return undefined;
    fields.push(...names);
    return value;
  };
  const byThinking = <Value>(on: Value, off: Value, ...names: string[]) =>
    thinking === undefined ? undefined : optional(thinking ? on : off, ...names);

  const speaksResponses = model.provider.endsWith(".responses");
  const defaults: ProviderOptions = {};
  if (speaksResponses) {
    // The context is ours to edit, so every request holds all of it, and reasoning travels encrypted.
    defaults.openai = {
      store: false,
      include: optional(["reasoning.encrypted_content"], "include"),
      reasoningEffort: byThinking("medium", "none", "effort"),
    };
  } else if (model.provider.includes("anthropic")) {
    defaults.anthropic = {
      thinking: byThinking({ type: "adaptive" }, { type: "disabled" }, "thinking"),
      toolStreaming: false,
      // Unless asked, it caches nothing and charges for the whole context at every step.
      cacheControl: optional({ type: "ephemeral" }, "cache_control"),
    };
  }
  const providerOptions = Object.fromEntries(
    Object.keys({ ...defaults, ...own }).map((name) => [
      name,
      { ...defaults[name], ...own[name] } as JSONObject,
    ]),
  );

  const mayBeStrict = (takesStrict(lessons) || model.provider === "clm") && optional(true, "strict", "tools");
  const options: LanguageModelV3CallOptions & { reasoning?: string } = {
    prompt,
    tools: request.tools?.map(({ function: { name, description, parameters, strict } }) => ({
      type: "function",
      name,
      description,
      inputSchema: parameters ?? { type: "object", properties: {} },
      // Responses takes silence for strict, which makes every optional argument required.
      strict: (mayBeStrict && strict) || (speaksResponses ? false : undefined),
    })),
    toolChoice: optional(
      typeof toolChoice === "object"
        ? { type: "tool" as const, toolName: toolChoice.function.name }
        : toolChoice && { type: toolChoice },
      "tool_choice",
    ),
    maxOutputTokens: request.maxTokens,
    temperature: optional(request.temperature, "temperature"),
    topP: optional(request.topP, "top_p"),
    presencePenalty: optional(request.presencePenalty, "presence_penalty"),
    seed: optional(request.seed, "seed"),
    stopSequences: stop === undefined ? undefined : [stop].flat(),
    providerOptions,
    includeRawChunks: true,
    abortSignal: request.signal,
  };
  // AI SDK 7 has one switch for all providers.
  if (model.specificationVersion !== "v3")
    options.reasoning = byThinking("medium", "none", "reasoning", "thinking", "effort");
  return { options, sent: { fields, signed }, digest };
}
