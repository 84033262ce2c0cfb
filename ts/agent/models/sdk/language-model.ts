// A language model of the AI SDK as the agent's model.

import type { LanguageModelV3 } from "@ai-sdk/provider";
import { z } from "zod";
import { validate } from "../../../support/validate.js";
import type { ChatModel, ContextSource, ModelInfo } from "../model.js";
import { Client, type ClientOptions, clientSchema, keysInEnvironment } from "./client.js";

/** A language model of AI SDK 6 or 7. Their interfaces agree in all that the agent uses. */
export interface LanguageModel {
  readonly specificationVersion: "v3" | "v4";
  readonly provider: string;
  readonly modelId: string;
  doStream(options: never): PromiseLike<unknown>;
}

/** The options of `fromLanguageModel`. */
export interface LanguageModelOptions extends ClientOptions {
  /** The AI SDK's `providerOptions`, for every call. */
  providerOptions?: Record<string, Record<string, unknown>>;
}

const modelSchema = z.object({
  specificationVersion: z.enum(["v3", "v4"], "expected a model of AI SDK 6 or 7"),
  provider: z.string(),
  modelId: z.string(),
  doStream: z.function(),
});
const schema = clientSchema.extend({
  providerOptions: z.record(z.string(), z.record(z.string(), z.unknown())).optional(),
});

/** Whether `model` is meant as one of the AI SDK's, of whatever version. */
export function isLanguageModel(model: unknown): model is LanguageModel {
  return typeof (model as Partial<LanguageModel> | null)?.doStream === "function";
}

/**
 * The keys that `model` may be using. The AI SDK has no way to ask, so these are the variables that its providers
 * read, and the headers that most keep in `config`. The list grows once headers that are asynchronous have come.
 */
function secretsOf(model: LanguageModel): (string | undefined)[] {
  const secrets = keysInEnvironment();
  const add = (headers: object = {}) => {
    for (const [name, value] of Object.entries(headers))
      if (/authorization|key|token/i.test(name)) secrets.push(String(value).replace(/^Bearer /, ""));
  };
  const read = async () => {
    const given = (model as { config?: { headers?: object | (() => object) } }).config?.headers;
    const headers = typeof given === "function" ? given() : given;
    add(headers instanceof Promise ? await headers : headers);
  };
  // If the key is missing, the first call says so.
  read().catch(() => {});
  return secrets;
}

/** A chat model that calls a language model of the AI SDK, with retries. `runAgent` does this by itself. */
export function fromLanguageModel(model: LanguageModel, options: LanguageModelOptions = {}): ChatModel {
  const { provider, modelId } = validate(modelSchema, model, "language model");
  const { providerOptions, ...rest } = validate(schema, options, "language model options");
  // A provider does not say where it sends its requests, so all but our engine's count as paid.
  const info: ModelInfo = {
    model: modelId,
    maxContextTokens: rest.maxContextTokens,
    isRemote: provider !== "clm",
  };
  const advice = () => "Check the provider's key and settings, and the model's name.";
  const client = new Client(
    info,
    { name: `${provider} (${modelId})`, advice, secrets: secretsOf(model) },
    rest,
  );
  const line = { model: model as LanguageModelV3, providerOptions };
  const context: ChatModel = {
    info: client.learnt,
    takesStrict: true,
    chat: (request) => client.chat(request, () => line),
    redact: (text) => client.redact(text),
  };
  const source: ChatModel & ContextSource = { ...context, info, createContext: () => context };
  return source;
}
