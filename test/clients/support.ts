import { vi } from "vitest";
import { z } from "zod";
import { Context } from "../../ts/engine/client/context.js";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { sharedEngine } from "../engine/support.js";
import { scriptedModel } from "../text/scripted.js";

export const ANSWER = "It is sunny.";
export const ASIDE = "Let me look.";
export const CITY = "A && <B> \\ 東京";
export const QUESTION = "What is the weather?";
export const place = z.object({ city: z.string() });
/** The model knows nothing of it, so only the grammar can make a reply fit. */
export const verdict = z.object({ mood: z.enum(["glad", "sad"]), sure: z.boolean() });

/**
 * An engine that answers `ASIDE` and a call of `weather` if it is offered that tool and has no result yet, and else
 * `ANSWER`. The template picks between the two, with a last token that the script holds just before the answer.
 */
export const weatherEngine = sharedEngine(
  () => {
    const call = `\n${JSON.stringify({ name: "weather", arguments: { city: CITY } })}\n`;
    const pieces = [ASIDE, "<tool_call>", call, "</tool_call>", "<|im_end|>", "#", "It is", " sunny."];
    const cue = "{{- '#' if add_generation_prompt and (not tools or messages[-1].role == 'tool') }}";
    // Under a grammar the model draws at random. If it could open a think block, it might never close it.
    const template = chatMlTemplate("dense").replace(/<\/?think>/g, "") + cue;
    return scriptedModel(pieces, { template });
  },
  { cacheBytes: 2 ** 24 },
);

/** Makes the function that gives the last request that reached any engine. */
export function watchRequests() {
  const spies = [vi.spyOn(Context.prototype, "stream"), vi.spyOn(Context.prototype, "chat")];
  return () => {
    const [first, second] = spies.map(({ mock }) => mock.invocationCallOrder.at(-1) ?? 0);
    return spies[first > second ? 0 : 1].mock.lastCall[0];
  };
}
