// A reply of Responses: a list of output items, and the events that build it.
import type { TokenLogprob, Usage } from "../../text/chat.js";
import { nestsDeeper } from "../../text/json.js";
import { openAiError } from "../errors.js";
import { type Block, cachedTokens, inBlocks, newId, ownFigures, spellAll, unixTime } from "../output.js";
import type { Host, Writer } from "../types.js";
import type { Toolbox } from "./tools.js";

/** The request's fields that a response repeats, each with its value when absent. */
const REPEATED = {
  instructions: null,
  max_output_tokens: null,
  metadata: {},
  parallel_tool_calls: true,
  previous_response_id: null,
  reasoning: null,
  temperature: null,
  text: { format: { type: "text" } },
  tool_choice: "auto",
  tools: [],
  top_p: null,
  truncation: "disabled",
};

/** How the two kinds of block are written. Reasoning goes in the summary, which is where clients look for it. */
const KINDS = {
  text: {
    idPrefix: "msg_",
    partEvent: "content_part",
    textEvent: "output_text",
    where: { content_index: 0 },
    part: (text: string, logprobs: object[]) => ({ type: "output_text", text, annotations: [], logprobs }),
    item: (content: object[]) => ({ type: "message", role: "assistant", content }),
  },
  reasoning: {
    idPrefix: "rs_",
    partEvent: "reasoning_summary_part",
    textEvent: "reasoning_summary_text",
    where: { summary_index: 0 },
    part: (text: string) => ({ type: "summary_text", text }),
    // With `store: false`, the AI SDK sends back only reasoning that has this field.
    item: (summary: object[]) => ({ type: "reasoning", summary, encrypted_content: "" }),
  },
};

function usageOf(usage: Usage): object {
  return {
    input_tokens: usage.promptTokens,
    input_tokens_details: { cached_tokens: cachedTokens(usage), cache_write_tokens: 0 },
    output_tokens: usage.generatedTokens,
    output_tokens_details: { reasoning_tokens: usage.reasoningTokens },
    total_tokens: usage.promptTokens + usage.generatedTokens,
    clm: ownFigures(usage),
  };
}

export function responseWriter(
  host: Host,
  toolbox: Toolbox,
  body: Record<string, unknown>,
  store: boolean,
): Writer {
  const repeated = Object.entries(REPEATED).map(([name, absent]) => [
    name,
    (!nestsDeeper(body[name]) ? body[name] : null) ?? absent,
  ]);
  const head = {
    id: newId("resp_"),
    object: "response",
    created_at: unixTime(),
    model: host.model,
    ...Object.fromEntries(repeated),
  };
  const output: object[] = [];
  const response = (status: string, more?: object) => ({
    ...head,
    status,
    output: [...output],
    error: null,
    incomplete_details: null,
    usage: null,
    ...more,
  });
  let sequence = 0;
  const event = (type: string, fields: object): object => ({
    type: `response.${type}`,
    sequence_number: sequence++,
    ...fields,
  });
  let status = "completed";
  /** The open item's id, and the scores of its text. */
  let id = "";
  let scores: object[] = [];
  const waiting: TokenLogprob[] = [];

  const within = ({ type, index }: Block) => ({ item_id: id, output_index: index, ...KINDS[type].where });
  const added = (output_index: number, item: object): object =>
    event("output_item.added", { output_index, item: { id, ...item, status: "in_progress" } });
  const done = (output_index: number, item: object): object => {
    output.push({ id, ...item, status });
    return event("output_item.done", { output_index, item: output.at(-1) });
  };
  const blocks = inBlocks<object>({
    open(block) {
      const kind = KINDS[block.type];
      [id, scores] = [newId(kind.idPrefix), []];
      return [
        added(block.index, kind.item([])),
        event(`${kind.partEvent}.added`, { ...within(block), part: kind.part("", []) }),
      ];
    },
    add(block, delta) {
      const logprobs = spellAll(host.vocabulary, waiting.splice(0));
      for (const score of logprobs) scores.push(score);
      return [event(`${KINDS[block.type].textEvent}.delta`, { ...within(block), delta, logprobs })];
    },
    close(block) {
      const kind = KINDS[block.type];
      const part = kind.part(block.text, scores);
      if (store) host.keep(id, kind.item([kind.part(block.text, [])]));
      return [
        event(`${kind.textEvent}.done`, { ...within(block), text: block.text, logprobs: scores }),
        event(`${kind.partEvent}.done`, { ...within(block), part }),
        done(block.index, kind.item([part])),
      ];
    },
    call(call, output_index) {
      const item = toolbox.item(call);
      const [field, text] =
        item.type === "function_call" ? ["arguments", item.arguments] : ["input", item.input];
      id = newId(item.type === "function_call" ? "fc_" : "ctc_");
      waiting.length = 0;
      if (store) host.keep(id, item);
      const where = { item_id: id, output_index };
      return [
        added(output_index, { ...item, [field]: "" }),
        event(`${item.type}_${field}.delta`, { ...where, delta: text }),
        event(`${item.type}_${field}.done`, { ...where, name: item.name, [field]: text }),
        done(output_index, item),
      ];
    },
  });
  const whole = (usage: Usage): object =>
    response(status, {
      usage: usageOf(usage),
      ...(status === "incomplete" && { incomplete_details: { reason: "max_output_tokens" } }),
    });

  return {
    push(next) {
      if (next.type === "logprob") waiting.push(next);
      if (next.type === "finish" && next.finishReason === "length") status = "incomplete";
      const opening = sequence > 0 ? [] : ["created", "in_progress"];
      return [...opening.map((type) => event(type, { response: response("in_progress") })), ...blocks(next)];
    },
    end: (usage) => [event(status, { response: whole(usage) })],
    whole,
    fail(failure) {
      const { error } = openAiError(failure);
      // OpenAI's client throws at the first of these, and Codex reads only the second.
      return [
        { ...error, type: "error", sequence_number: sequence++, error },
        event("failed", { response: response("failed", { error }) }),
      ];
    },
  };
}
