// A model behind a URL: which protocol reaches it, which key it gets, and which context it serves.

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { ClmError } from "../../../support/errors.js";
import { isLoopback } from "../../../support/loopback.js";
import { validate } from "../../../support/validate.js";
import type { ChatRequest, ToolCall } from "../../../text/chat.js";
import { parseObject } from "../../context/turns.js";
import { argumentCheck } from "../../tools/arguments.js";
import type { ChatModel, ChatReply, ContextSource, ModelInfo } from "../model.js";
import { Client, type ClientOptions, clientSchema, keysInEnvironment, type Line } from "../sdk/client.js";
import type { Lesson } from "../sdk/lessons.js";
import { demandStream } from "./chunks.js";
import { CHAT, MESSAGES, type Protocol, RESPONSES, splitRoute } from "./protocols.js";

/** The options of `openAICompatible`. */
export interface EndpointOptions extends ClientOptions {
  /** The URL before `/chat/completions`, or one that ends in `/responses` or `/messages`. OpenAI's own by default. */
  baseURL?: string;
  model: string;
  /** By default `OPENAI_API_KEY` for OpenAI's own host, and no key for any other. */
  apiKey?: string;
  /** More fields for every request, such as `reasoning_effort`. */
  extraBody?: Record<string, unknown>;
  /** For a proxy or a custom transport. */
  fetch?: typeof fetch;
}

const OPENAI_URL = "https://api.openai.com/v1";
const ANTHROPIC_ORIGIN = "https://api.anthropic.com";
/** The namespace of a run, which is unique and outlasts a resume. Others, such as a probe's, name no context. */
const RUN_NAMESPACE = /^run-[\w-]+$/;
const FORGET_MS = 5000;
/** A shorter value of another host's variable is likely a placeholder, such as `lm-studio`, that files hold too. */
const SHORTEST_OTHER_KEY = 20;

const schema = clientSchema.extend({
  baseURL: z
    .url({ protocol: /^https?$/, error: "expected an http or https URL" })
    .refine(
      (url) => !/^[^/]*\/\/[^/]*@|[?#]/.test(url),
      "give the key apart, with no password or query in the URL",
    )
    .default(OPENAI_URL),
  model: z.string().min(1),
  apiKey: z
    .string()
    .trim()
    .regex(/^[\x21-\x7e]+$/, "expected printable ASCII without spaces")
    .optional(),
  extraBody: z.record(z.string(), z.unknown()).optional(),
  fetch: z.custom<typeof fetch>((value) => typeof value === "function").optional(),
});

function advice(status: number | undefined): string {
  return status === 401 || status === 403
    ? "Check the key: hosts other than OpenAI get one only through --api-key-env (apiKey)."
    : "Check the URL (it usually ends in /v1), the model's name and the server.";
}

/** Whether `reply` has calls, and each is one that a constrained model could have made. */
function hasSoundCalls({ message }: ChatReply, { tools = [] }: ChatRequest): boolean {
  const isSound = ({ function: call }: ToolCall) => {
    const tool = tools.find(({ function: { name } }) => name === call.name)?.function;
    return (
      tool && argumentCheck({ type: "object", ...tool.parameters })(parseObject(call.arguments)) === null
    );
  };
  try {
    return message.tool_calls?.every(isSound) ?? false;
  } catch {
    // A schema that cannot be checked here.
    return false;
  }
}

class Endpoint implements ChatModel, ContextSource {
  /** Never changes: default budgets and evaluations' fingerprints follow from it. */
  readonly info: ModelInfo;
  readonly #options: z.output<typeof schema>;
  readonly #url: ReturnType<typeof splitRoute>;
  readonly #isOpenAI: boolean;
  readonly #key: string | undefined;
  readonly #client: Client;
  /** The names of the contexts that are open. */
  readonly #names = new Set<string>();

  constructor(options: EndpointOptions) {
    this.#options = validate(schema, options, "endpoint options");
    const { baseURL, model, apiKey, maxContextTokens } = this.#options;
    const { hostname, origin } = new URL(baseURL);
    this.info = { model, maxContextTokens, isRemote: !isLoopback(hostname) };
    this.#url = splitRoute(baseURL);
    this.#isOpenAI = origin === new URL(OPENAI_URL).origin;
    this.#key = apiKey ?? (this.#isOpenAI ? process.env.OPENAI_API_KEY?.trim() : undefined);
    if (this.#isOpenAI && !this.#key)
      throw new ClmError("INVALID_ARGUMENT", "Set OPENAI_API_KEY to use OpenAI.");
    const secrets = [this.#key, ...keysInEnvironment().filter(({ length }) => length >= SHORTEST_OTHER_KEY)];
    this.#client = new Client(this.info, { name: baseURL, advice, secrets }, this.#options);
  }

  /** A run's agents are numbered, and their contexts left to expire, so that a resume finds its cache again. */
  createContext({ namespace }: { namespace: string }): ChatModel {
    if (!RUN_NAMESPACE.test(namespace)) return this.#context(undefined);
    let number = 1;
    while (this.#names.has(`${namespace}.${number}`)) number++;
    const name = `${namespace}.${number}`;
    this.#names.add(name);
    return { ...this.#context(name), close: () => this.#names.delete(name) };
  }

  redact(text: string): string {
    return this.#client.redact(text);
  }

  chat(request: ChatRequest): Promise<ChatReply> {
    return this.#chat(request, undefined);
  }

  #context(name: string | undefined): ChatModel {
    const fork = () => {
      const own = randomUUID();
      return { ...this.#context(own), close: () => this.#forget(own) };
    };
    return {
      info: this.#client.learnt,
      takesStrict: true,
      chat: (request) => this.#chat(request, name),
      redact: (text) => this.redact(text),
      ...(name && { fork }),
    };
  }

  async #chat(request: ChatRequest, context: string | undefined): Promise<ChatReply> {
    const ask = () => this.#client.chat(request, (lessons) => this.#dial(request, context, lessons));
    const wasKnown = this.#client.isOurs;
    const reply = await ask();
    // Only a reply shows that the server is ours, so the first was not constrained.
    const isStrict = request.tools?.some((tool) => tool.function.strict) && request.toolChoice !== "none";
    return reply.isOurs && !wasKnown && isStrict && !hasSoundCalls(reply, request) ? ask() : reply;
  }

  async #dial(
    request: ChatRequest,
    context: string | undefined,
    lessons: ReadonlySet<Lesson>,
  ): Promise<Line> {
    const { baseURL, named } = this.#url;
    const { model, extraBody = {}, fetch: send = fetch } = this.#options;
    const protocol = named ?? (lessons.has("wants responses") ? RESPONSES : CHAT);
    const situation = { request, lessons, extraBody, isOpenAI: this.#isOpenAI };
    const transport: typeof fetch = async (url, init) => {
      const answer = await send(url, {
        ...init,
        body: JSON.stringify({ ...protocol.body(JSON.parse(String(init?.body)), situation), stream: true }),
        headers: this.#headers(protocol, init?.headers, context),
        // On a redirect to another host, fetch drops `authorization` but would pass `x-api-key` on.
        redirect: protocol === MESSAGES ? "manual" : "follow",
      });
      const response = await demandStream(answer);
      return protocol.read?.(response) ?? response;
    };
    return {
      model: await protocol.open(model, { baseURL, fetch: transport }),
      takesArgumentText: protocol.takesArgumentText,
      fields: protocol.optionalFields?.filter((field) => !(field in extraBody || lessons.has(`no ${field}`))),
      mayMove: !named && protocol === CHAT,
    };
  }

  /** The provider's headers, with our credentials in place of its own. */
  #headers(protocol: Protocol, made?: RequestInit["headers"], context?: string): Record<string, string> {
    const key = this.#key;
    const env = this.#isOpenAI ? process.env : {};
    const headers = {
      ...Object.fromEntries(new Headers(made)),
      // Other hosts of Messages differ in which of the two they read.
      authorization:
        new URL(this.#url.baseURL).origin === ANTHROPIC_ORIGIN && protocol === MESSAGES
          ? undefined
          : key && `Bearer ${key}`,
      "x-api-key": protocol === MESSAGES ? key : undefined,
      "openai-organization": env.OPENAI_ORG_ID,
      "openai-project": env.OPENAI_PROJECT_ID,
      "x-context-id": context,
    };
    return Object.fromEntries(
      Object.entries(headers).filter((entry): entry is [string, string] => Boolean(entry[1])),
    );
  }

  /** Frees a context on our own server. If that fails, it expires by itself. */
  async #forget(context: string): Promise<void> {
    if (!this.#client.isOurs) return;
    const send = this.#options.fetch ?? fetch;
    const init = { method: "DELETE", headers: this.#headers(CHAT), signal: AbortSignal.timeout(FORGET_MS) };
    await send(`${this.#url.baseURL}/contexts/${context}`, init)
      .then((response) => response.text())
      .catch(() => {});
  }
}

/** A chat model behind an endpoint of Chat Completions, Responses or Messages, with streaming and retries. */
export function openAICompatible(options: EndpointOptions): ChatModel {
  return new Endpoint(options);
}
