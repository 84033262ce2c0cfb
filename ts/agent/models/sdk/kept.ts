// What a reply keeps in `Message.provider`. Run records store it, so its shape may only grow.

import { z } from "zod";

const fields = z.record(z.string(), z.any());
/** The AI SDK's `providerMetadata` of a part, which goes back as its `providerOptions`. */
const options = z.record(z.string(), fields).optional();

const schema = z.object({
  /** The provider and model that wrote the reply. No other can read its signatures. */
  source: z.string(),
  /** A digest of the request that it answered. */
  after: z.string(),
  /** The reply in the order of writing, with its text as it came. The nth call is the nth of `tool_calls`. */
  parts: z.array(z.object({ type: z.enum(["reasoning", "text", "tool-call"]), text: z.string(), options })),
  /** Fields of a Chat Completions message that go back as they came. */
  fields: fields.optional(),
  /** About how many of its tokens were reasoning that the host did not show. */
  hiddenTokens: z.number().optional(),
});

export type Kept = z.output<typeof schema>;
export type KeptPart = Kept["parts"][number];

/** `provider` if it has our shape. */
export function readKept(provider: unknown): Kept | undefined {
  return provider === undefined ? undefined : schema.safeParse(provider).data;
}

/** The text of all parts of one type. */
export function joined(parts: readonly KeptPart[], type: KeptPart["type"]): string {
  return parts.map((part) => (part.type === type ? part.text : "")).join("");
}
