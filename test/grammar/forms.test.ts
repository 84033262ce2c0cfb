// Every kind of constraint in every call form, through a whole engine.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createEngine } from "../../ts/index.js";
import { scratchCheckpoint } from "../model/scratch.js";
import { sized } from "../support/size.js";
import {
  codecOf,
  hasPublishedTemplates,
  PLAIN_TEMPLATE,
  publishedTemplate,
  QUESTION,
} from "../text/support.js";
import { asFormat, faultOf, objectOf, strictTool } from "./support.js";

vi.stubEnv("CLM_FLAT_STEP_COSTS", "1");

const SCHEMA = objectOf({
  unit_of_measure: { enum: ["celsius", "fahrenheit"] },
  days: { type: "integer", minimum: 1, maximum: 99 },
  note: { type: "string", maxLength: 4 },
});
const strict = ["get", "get_more"].map((name) => strictTool(name, SCHEMA));
const loose = strict.map((tool) => ({ ...tool, function: { ...tool.function, strict: false } }));
const KINDS = {
  format: asFormat(SCHEMA),
  strict: { tools: strict },
  required: { tools: loose, toolChoice: "required" },
  named: { tools: loose, toolChoice: { type: "function", function: { name: "get_more" } } },
};

const open = (model: string, speculate = true) =>
  createEngine({ model, speculate, device: "cpu", threads: 1, cacheBytes: 2 ** 26 });

const FORMS = [
  { form: "JSON", name: "qwen3", reasons: true },
  { form: "tags", name: "hybrid-1", reasons: true },
  { form: "a template without tools", name: "one-layer", template: PLAIN_TEMPLATE },
  ...(hasPublishedTemplates
    ? [{ form: "Llama's", name: "one-layer", template: publishedTemplate("llama3_1") }]
    : []),
];

async function ask(engine, request) {
  await using context = engine.createContext({ namespace: "forms" });
  return await context.chat({
    messages: [QUESTION],
    temperature: 1,
    topK: 0,
    topP: 1,
    logprobs: 0,
    ...request,
  });
}

test.each(sized(FORMS.slice(1, 2), FORMS))(
  "in $form, a batch with drafts gives the valid replies that each request gets alone",
  async (each) => {
    const model = await scratchCheckpoint(each.name);
    if (each.template) await writeFile(join(model, "chat_template.jinja"), each.template);
    const { controls, stopIds } = (await codecOf(model)).vocabulary;
    const opener = controls.get("<tool_call>");
    const cases = Object.entries(KINDS).flatMap(([kind, fields]) =>
      (each.reasons ? [false, true] : [false]).flatMap((thinking) =>
        // A reply that need not call does so only by chance, so it gets more tries.
        (kind === "strict" ? [1, 2, 3, 4, 5, 6, 7, 8] : sized([1], [1, 2, 3])).map((seed) => {
          // Random weights need leading: into reasoning and out of it, or into a call and to the end.
          const leads =
            kind === "strict" ? { [opener]: 7, [stopIds[0]]: 6 } : { [controls.get("<think>")]: 40 };
          const logitBias = { ...leads, [controls.get("</think>")]: kind === "strict" ? 8 : 3 };
          return { kind, request: { ...fields, thinking, seed, logitBias, maxTokens: 1000 } };
        }),
      ),
    );
    await using drafting = await open(model);
    await using plain = await open(model, false);
    // The batch then finds its long prompts in the cache.
    for (const { request } of cases) await ask(drafting, { ...request, maxTokens: 1 });
    const results = await Promise.all(cases.map(({ request }) => ask(drafting, request)));

    const seen = new Set<string>();
    for (const [i, { kind, request }] of cases.entries()) {
      const { message, finishReason, tokens } = results[i];
      if (request.seed === 1) expect(tokens).toEqual((await ask(plain, request)).tokens);
      const calls = message.tool_calls?.map((call) => call.function) ?? [];
      if (kind === "format") expect(finishReason).toBe("stop");
      else if (kind !== "strict")
        expect([finishReason, message.content, calls.length]).toEqual(["tool_calls", "", 1]);
      if (kind === "named") expect(calls[0].name).toBe("get_more");
      for (const text of kind === "format" ? [message.content] : calls.map((call) => call.arguments)) {
        expect(faultOf(SCHEMA, JSON.parse(text))).toBe(null);
        seen.add(kind);
        if (tokens.includes(controls.get("</think>")) && request.thinking)
          seen.add(`${kind} after reasoning`);
      }
    }
    // No bias leads Llama into a call that it need not make, since no tag opens one.
    const kinds = Object.keys(KINDS).filter((kind) => kind !== "strict" || each.form !== "Llama's");
    const wanted = each.reasons ? kinds.flatMap((kind) => [kind, `${kind} after reasoning`]) : kinds;
    expect([...seen]).toEqual(expect.arrayContaining(wanted));
    expect(results.some(({ usage }) => usage.acceptedTokens > 0)).toBe(true);
  },
);
