// One reply, from a prepared prompt to its result.
import { randomInt } from "node:crypto";
import type { CacheContext } from "../cache/cache.js";
import type { ChatResult, StreamEvent, TokenLogprob } from "../chat.js";
import { ClmError } from "../errors.js";
import { ReplyReader } from "../text/reply.js";
import type { Call, GenerateArguments } from "./protocol.js";
import type { Runtime } from "./runtime.js";
import type { Sampling } from "./step.js";
import type { Prepared } from "./text-worker.js";

/** How many tokens can follow a prompt. */
function roomAfter(length: number, { info, checkpoint }: Runtime): number {
  if (length < info.maxContextTokens) return info.maxContextTokens - length;
  const byCache = length < checkpoint.config.maxPositions;
  throw new ClmError(
    "PROMPT_TOO_LONG",
    `The prompt has ${length} tokens, and with its reply must fit in the ` +
      (byCache
        ? `${info.maxContextTokens} that the cache holds. Shorten it or raise cacheBytes.`
        : `model's ${checkpoint.config.maxPositions} positions. Shorten it.`),
  );
}

export async function generate(
  runtime: Runtime,
  context: CacheContext,
  { prompt, reply }: Prepared,
  { options, stream, calledAt }: GenerateArguments,
  call: Call<"generate">,
): Promise<ChatResult> {
  const { vocabulary, checkpoint, scheduler, info } = runtime;
  const maxTokens = Math.min(
    roomAfter(prompt.tokens.length, runtime),
    options.maxTokens ?? Number.POSITIVE_INFINITY,
  );
  const sampling: Sampling = {
    temperature: options.temperature ?? checkpoint.sampling.temperature,
    topP: options.topP ?? checkpoint.sampling.topP,
    topK: Math.min(info.vocabSize, options.topK ?? checkpoint.sampling.topK),
    presencePenalty: options.presencePenalty ?? 0,
    seed: options.seed ?? randomInt(2 ** 48 - 1),
    bannedToken: reply?.bannedToken ?? -1,
    topLogprobs: Math.min(info.vocabSize, options.logprobs ?? -1),
  };

  const reader = new ReplyReader(vocabulary, reply, [options.stop ?? []].flat());
  const send = (events: StreamEvent[]): void => {
    if (stream && events.length > 0) call.send(events);
  };
  const logprobs: TokenLogprob[] = [];
  let firstTokenMs = 0;
  let stopped = false;
  const onToken = (draw: TokenLogprob): boolean => {
    firstTokenMs ||= Number(process.hrtime.bigint() - calledAt) / 1e6;
    if (options.logprobs !== undefined) logprobs.push(draw);
    stopped = !options.ignoreEos && vocabulary.stopIds.includes(draw.token);
    const events = stopped ? [] : reader.push(draw.token);
    send(stopped || options.logprobs === undefined ? events : [{ type: "logprob", ...draw }, ...events]);
    // A template puts a reply's text before its calls, so text after a forced call would not extend the cache.
    stopped ||= Boolean(reply?.calls?.opening) && events.some(({ type }) => type === "tool-call");
    return !stopped && !reader.stopped;
  };
  const job = await scheduler.run({ context, prompt, sampling, maxTokens, onToken }, call.signal);
  send(reader.end());

  const { message } = reader;
  const result: ChatResult = {
    message,
    finishReason: !stopped && !reader.stopped ? "length" : message.tool_calls?.length ? "tool_calls" : "stop",
    usage: job.report(info.cost, firstTokenMs),
  };
  if (reply && options.logprobs === undefined) return result;
  const tokens = Array.from(job.tokens.subarray(prompt.tokens.length));
  return { ...result, tokens, logprobs, ...(reply && { promptIds: Array.from(prompt.tokens) }) };
}
