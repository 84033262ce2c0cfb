// Mocks of hosted reasoning models, on loopback. Each signs its replies, and refuses a request that breaks
// the rules which its provider documents. They were written from those documents, not from recorded traffic.

import { createHash } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { FINISH } from "../script.js";

// biome-ignore lint/suspicious/noExplicitAny: bodies of four protocols, which the mocks themselves check
export type Json = any;

/** A reply as a test gives it. `cut` leaves off that many of its events. */
export interface Play {
  commands: string[];
  text?: string;
  thought?: string;
  cut?: number;
}
interface Reply {
  n: number;
  text: string;
  thought: string;
  calls: { id: string; args: { command: string } }[];
}

export interface Rules {
  path: RegExp;
  /** Throws a `Refusal`. Gives the signatures that the request held. */
  check(body: Json): string[];
  events(reply: Reply, body: Json): object[];
}

class Refusal extends Error {}
function demand(holds: unknown, message: string): void {
  if (!holds) throw new Refusal(message);
}

/** A signature of `what`, which starts with the number of its reply. */
const sign = (n: number | string, ...what: unknown[]) =>
  `${n}.${createHash("sha256").update(JSON.stringify(what)).digest("base64")}`;
const signs = (signature: string | undefined, ...what: unknown[]) =>
  signature === sign(String(signature).split(".")[0], ...what);
const halves = (text: string) => [text.slice(0, 4), text.slice(4)];

const SKIP = "skip_thought_signature_validator";
const UNSIGNED = "Function call is missing a thought_signature in functionCall parts.";
const BOUND =
  "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation.";

/** Gemini 3: the first call of every step is signed, or has the stand-in. */
function checkGemini(signature: string | undefined, args: unknown, unsigned = UNSIGNED): string {
  demand(signature, unsigned);
  demand(signature === SKIP || signs(signature, args), "Corrupted thought signature.");
  return signature as string;
}

const steps = (body: Json): Json[] => body.messages.filter((message: Json) => message.tool_calls);
const firstArgs = (message: Json) => JSON.parse(message.tool_calls[0].function.arguments);

function chatEvents(
  { text, calls }: Reply,
  before: object[],
  onFirstCall = {},
  after: object[] = [],
): object[] {
  const called = calls.map(({ id, args }, index) => ({
    tool_calls: [
      {
        index,
        id,
        function: { name: "bash", arguments: JSON.stringify(args) },
        ...(index === 0 && onFirstCall),
      },
    ],
  }));
  return [
    ...[...before, { content: text }, ...called, ...after].map((delta) => ({ choices: [{ delta }] })),
    { choices: [{ delta: {}, finish_reason: "stop" }] },
  ];
}

const CHAT = /\/chat\/completions$/;

export const geminiChat: Rules = {
  path: CHAT,
  check: (body) =>
    steps(body).map((step) =>
      checkGemini(step.tool_calls[0].extra_content?.google?.thought_signature, firstArgs(step)),
    ),
  events: (reply) =>
    chatEvents(reply, [], {
      extra_content: { google: { thought_signature: sign(reply.n, reply.calls[0].args) } },
    }),
};

export const routedGemini: Rules = {
  path: CHAT,
  check: (body) =>
    steps(body).map((step) => {
      const detail = step.reasoning_details?.find(({ id }: Json) => id === step.tool_calls[0].id);
      return checkGemini(
        detail?.data,
        firstArgs(step),
        "Gemini models require OpenRouter reasoning details to be preserved in each request.",
      );
    }),
  events(reply) {
    const [{ id, args }] = reply.calls;
    const detail = {
      type: "reasoning.encrypted",
      id,
      data: sign(reply.n, args),
      format: "google-gemini-v1",
      index: 0,
    };
    return chatEvents(reply, [{ reasoning: reply.thought }], {}, [{ reasoning_details: [detail] }]);
  },
};

/** Claude through OpenRouter: a block comes in pieces, and is bound to all that was before it. */
export const routedClaude: Rules = {
  path: CHAT,
  check: (body) =>
    body.messages.flatMap((message: Json, index: number) =>
      (message.reasoning_details ?? []).map(({ text, signature }: Json) => {
        demand(signs(signature, text, body.tools, body.messages.slice(0, index)), BOUND);
        return signature;
      }),
    ),
  events(reply, body) {
    const detail = (more: object) => ({
      reasoning_details: [{ type: "reasoning.text", format: "anthropic-claude-v1", index: 0, ...more }],
    });
    return chatEvents(reply, [
      ...halves(reply.thought).map((text) => ({ reasoning: text, ...detail({ text, signature: "" }) })),
      detail({ signature: sign(reply.n, reply.thought, body.tools, body.messages) }),
    ]);
  },
};

/** DeepSeek and Kimi: every reply has its reasoning. Nothing is signed, so the reasoning stands for a signature. */
export const deepSeek: Rules = {
  path: CHAT,
  check: (body) =>
    body.messages
      .filter(({ role }: Json) => role === "assistant")
      .map(({ reasoning_content }: Json) => {
        demand(
          reasoning_content,
          "The `reasoning_content` in the thinking mode must be passed back to the API.",
        );
        return reasoning_content;
      }),
  events: (reply) => chatEvents(reply, [{ reasoning_content: reply.thought }]),
};

/** Mistral: the model speaks between a tool and the user. */
export const mistral: Rules = {
  path: CHAT,
  check({ messages }) {
    const roles = messages.map(({ role }: Json) => role).join();
    demand(!roles.includes("tool,user"), "Unexpected role 'user' after role 'tool'");
    return [];
  },
  events: (reply) => chatEvents(reply, []),
};

/** OpenAI's Responses, for a customer whose data it does not store. */
export const responses: Rules = {
  path: /\/responses$/,
  check({ input, ...body }) {
    for (const name of ["temperature", "top_p", "reasoning_effort", "max_tokens", "seed"])
      demand(!(name in body), `Unsupported parameter: '${name}'.`);
    const ids = (type: string) =>
      input.filter((item: Json) => item.type === type).map((item: Json) => item.call_id);
    demand(
      String(ids("function_call")) === String(ids("function_call_output")),
      "No tool output found for function call.",
    );
    return input.flatMap((item: Json, index: number) => {
      const n = item.id?.split("_")[1];
      const isStored =
        item.type === "item_reference" || (item.type === "reasoning" && !item.encrypted_content);
      demand(!isStored, `Item with id '${item.id}' not found. Items are not persisted.`);
      if (item.type !== "reasoning") {
        const isLed = !n || input[index - 1].id?.endsWith(`_${n}`);
        demand(isLed, `Item '${item.id}' was provided without its required 'reasoning' item.`);
        return [];
      }
      demand(
        signs(item.encrypted_content, item.id),
        `The encrypted content for item ${item.id} could not be verified.`,
      );
      const next = input[index + 1];
      // AI SDK 7 sends the message as a bare text, without its id.
      const isBare = next?.role === "assistant" && typeof next.content === "string";
      const isFollowed = isBare || next?.id === `msg_${n}` || next?.call_id === `call_${n}_0`;
      demand(
        isFollowed,
        `Item '${item.id}' of type 'reasoning' was provided without its required following item.`,
      );
      return [item.encrypted_content];
    });
  },
  events({ n, text, thought, calls }, body) {
    const item = (output_index: number, start: object, during: object[], end: object) => [
      { type: "response.output_item.added", output_index, item: start },
      ...during.map((event) => ({ output_index, ...event })),
      { type: "response.output_item.done", output_index, item: { ...start, ...end } },
    ];
    const [id, messageId] = [`rs_${n}`, `msg_${n}`];
    const summary = (type: string, more = {}) => ({
      type: `response.reasoning_summary_${type}`,
      item_id: id,
      summary_index: 0,
      ...more,
    });
    const isAsked = body.include?.includes("reasoning.encrypted_content");
    return [
      { type: "response.created", response: { id: `resp_${n}`, created_at: 1, model: body.model } },
      ...item(
        0,
        { type: "reasoning", id },
        [summary("part.added"), summary("text.delta", { delta: thought }), summary("part.done")],
        isAsked ? { encrypted_content: sign(n, id) } : {},
      ),
      ...(text
        ? item(
            1,
            { type: "message", id: messageId },
            [{ type: "response.output_text.delta", item_id: messageId, delta: text }],
            {},
          )
        : []),
      ...calls.flatMap(({ id: call_id, args }, index) =>
        item(2 + index, { type: "function_call", id: `fc_${n}`, call_id, name: "bash", arguments: "" }, [], {
          arguments: JSON.stringify(args),
          status: "completed",
        }),
      ),
      { type: "response.completed", response: { usage: { input_tokens: 900, output_tokens: 9 } } },
    ];
  },
};

/** Anthropic's Messages. Newer models bind a block to all before it; older ones want the last call's thinking. */
export function messages(kind: "binding" | "older"): Rules {
  const prefix = (body: Json, end?: number) =>
    kind === "binding" && [body.system, body.tools, body.messages.slice(0, end)];
  const isThinking = ({ type }: Json) => type.endsWith("thinking");
  return {
    path: /\/messages$/,
    check(body) {
      demand((body.temperature ?? 1) === 1, "`temperature` may only be set to 1 when thinking is enabled.");
      demand(
        body.tool_choice?.type !== "any",
        "Thinking may not be enabled when tool_choice forces tool use.",
      );
      return body.messages.flatMap(({ role, content }: Json, index: number) => {
        demand(role === (index % 2 ? "assistant" : "user"), "messages: roles must alternate");
        for (const { type, text, id } of content) {
          demand(type !== "text" || text.trim(), "messages: text content blocks must be non-empty");
          const isAnswered = body.messages[index + 1]?.content.some(
            (block: Json) => block.tool_use_id === id,
          );
          demand(type !== "tool_use" || isAnswered, "`tool_use` ids were found without `tool_result` blocks");
        }
        const [first, second] = content;
        const isLastCall = index === body.messages.length - 2 && content.at(-1).type === "tool_use";
        const mustThink = content.some(isThinking) || (kind === "older" && isLastCall);
        if (!mustThink) return [];
        demand(
          first.type === "thinking",
          "Expected `thinking` or `redacted_thinking`, but found another block.",
        );
        demand(
          signs(first.signature, first.thinking, prefix(body, index)),
          kind === "binding" ? BOUND : "Invalid `signature` in `thinking` block",
        );
        demand(
          signs(second.data, first.thinking),
          "`thinking` or `redacted_thinking` blocks cannot be modified.",
        );
        return [first.signature];
      });
    },
    events({ n, text, thought, calls }, body) {
      const blocks: [object, ...object[]][] = [
        [
          { type: "thinking", thinking: "" },
          ...halves(thought).map((thinking) => ({ type: "thinking_delta", thinking })),
          { type: "signature_delta", signature: sign(n, thought, prefix(body)) },
        ],
        [{ type: "redacted_thinking", data: sign(n, thought) }],
        [
          { type: "text", text: "" },
          { type: "text_delta", text: text || "\n\n" },
        ],
        ...calls.map(({ id, args }): [object, object] => [
          { type: "tool_use", id, name: "bash", input: {} },
          { type: "input_json_delta", partial_json: JSON.stringify(args) },
        ]),
      ];
      return [
        {
          type: "message_start",
          message: { id: `msg_${n}`, usage: { input_tokens: 100, cache_read_input_tokens: 800 } },
        },
        ...blocks.flatMap(([content_block, ...deltas], index) => [
          { type: "content_block_start", index, content_block },
          ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
          { type: "content_block_stop", index },
        ]),
        { type: "message_delta", delta: { stop_reason: "tool_use" }, usage: { output_tokens: 9 } },
        { type: "message_stop" },
      ];
    },
  };
}

/** Gemini's own protocol. */
export const gemini: Rules = {
  path: /:streamGenerateContent/,
  check: ({ contents }) =>
    contents.flatMap(({ parts }: Json, index: number) => {
      const calls = parts.filter((part: Json) => part.functionCall);
      if (calls.length === 0) return [];
      const results = contents[index + 1].parts.filter(
        (part: Json) => part.functionResponse?.name === "bash",
      );
      demand(
        results.length === calls.length,
        "The number of function response parts must equal that of the calls.",
      );
      return [checkGemini(calls[0].thoughtSignature, calls[0].functionCall.args)];
    }),
  events: ({ n, text, thought, calls }) => [
    ...[
      { text: thought, thought: true },
      { text },
      ...calls.map(({ args }, index) => ({
        functionCall: { name: "bash", args },
        ...(index === 0 && { thoughtSignature: sign(n, args) }),
      })),
    ].map((part) => ({ candidates: [{ content: { role: "model", parts: [part] } }] })),
    {
      candidates: [{ finishReason: "STOP" }],
      usageMetadata: { promptTokenCount: 900, candidatesTokenCount: 9 },
    },
  ],
};

/** Answers the nth request that keeps to `rules` with entry n, of which a number is a status to fail with. */
export async function mockHost(rules: Rules | Rules[], script: (Play | number)[]) {
  /** `signedBy` has the number of each reply whose signature came back. */
  const accepted: { body: Json; headers: http.IncomingHttpHeaders; signedBy: number[] }[] = [];
  const refused: string[] = [];
  const server = http.createServer(async (request, response) => {
    const body = await json(request);
    const fail = (status: number, message: string) =>
      response.writeHead(status).end(JSON.stringify({ type: "error", error: { type: "error", message } }));
    const own = [rules].flat().find(({ path }) => path.test(String(request.url)));
    if (!own) return fail(404, "No such route");
    let signatures: string[];
    try {
      signatures = own.check(body);
    } catch (error) {
      refused.push(String((error as Error).message));
      return fail(400, error instanceof Refusal ? error.message : "Malformed request");
    }
    const signedBy = signatures.map((each) => Number.parseInt(each, 10)).filter(Number.isInteger);
    const n = accepted.push({ body, headers: request.headers, signedBy });
    const play = script[n - 1] ?? { commands: [FINISH] };
    if (typeof play === "number") return fail(play, "Not now");
    const calls = play.commands.map((command, index) => ({ id: `call_${n}_${index}`, args: { command } }));
    const events = own.events({ n, text: "", thought: `${n}. I think.`, ...play, calls }, body);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of events.slice(0, events.length - (play.cut ?? 0)))
      response.write(`data: ${JSON.stringify(event)}\n\n`);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { baseURL: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`, accepted, refused };
}

/** A Chat Completions route that sends every request on to Responses. */
export const onlyResponses: Rules = {
  path: CHAT,
  check() {
    throw new Refusal(
      "Function tools with reasoning_effort are not supported in /v1/chat/completions. Please use /v1/responses instead.",
    );
  },
  events: () => [],
};
