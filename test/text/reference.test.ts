// Token ids against those of `transformers`.
import { createHash } from "node:crypto";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import type { ChatPrompt } from "../../ts/text/chat.js";
import type { Codec } from "../../ts/text/index.js";
import { patchJson, scratchCheckpoint } from "../model/scratch.js";
import { realModel } from "../support/hub.js";
import {
  codecOf,
  codecWith,
  dense,
  fixture,
  hasPublishedTemplates,
  hybrid,
  publishedTemplate,
} from "./support.js";

/** For each prompt, a digest of its ids, or null where the template raises and the engine adapts the history. */
type Digests = Record<string, string | null>;

const tokens = fixture<{
  texts: string[];
  tiny: { name: string; fields: { model?: object }; ids: number[][] }[];
  real: number[][];
}>("tokens");
const chats = fixture<{
  prompts: Record<string, ChatPrompt>;
  tiny: Record<string, Digests>;
  published: Record<string, Digests>;
  real: Digests;
}>("chats");

const encodeTexts = (codec: Codec) => tokens.texts.map((text) => [...codec.encodeText(text)]);

function expectDigests(codec: Codec, expected: Digests): void {
  const digest = (name: string) => {
    const { ids } = codec.encodeChat(chats.prompts[name]);
    return expected[name] && createHash("sha256").update(ids.join()).digest("hex").slice(0, 16);
  };
  expect(Object.fromEntries(Object.keys(expected).map((name) => [name, digest(name)]))).toEqual(expected);
}

test.each(tokens.tiny)("raw text under the tokenizer setting $name", async ({ fields, ids }) => {
  const folder = await scratchCheckpoint("one-layer");
  await patchJson<{ model: object }>(join(folder, "tokenizer.json"), ({ model }) => ({
    ...fields,
    model: { ...model, ...fields.model },
  }));
  expect(encodeTexts(await codecOf(folder))).toEqual(ids);
});

test("chats under the built-in templates", () => {
  expectDigests(hybrid, chats.tiny["hybrid-1"]);
  expectDigests(dense, chats.tiny.qwen3);
});

describe.skipIf(!hasPublishedTemplates)("published templates (needs CLM_TEST_TEMPLATES)", () => {
  test.each(Object.keys(chats.published))("%s", async (name) => {
    expectDigests(await codecWith(publishedTemplate(name)), chats.published[name]);
  });
});

test.skipIf(!realModel)("the real model's raw text and chats (needs a full run and the hub)", async () => {
  const codec = await codecOf(realModel ?? "");
  expect(encodeTexts(codec)).toEqual(tokens.real);
  expectDigests(codec, chats.real);
  expect(codec.vocabulary).toMatchObject({ size: 49_152, stopIds: [2] });
});
