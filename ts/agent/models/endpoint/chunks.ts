// What servers send that the AI SDK's providers would refuse or misread.

import { z } from "zod";
import { oneLine } from "../../../support/format.js";

interface Chunk {
  error?: unknown;
  choices?: {
    finish_reason?: string | null;
    delta?: {
      reasoning_content?: unknown;
      tool_calls?: { function?: { name?: unknown; arguments?: unknown } }[];
    };
  }[];
}

/** Gives a chunk's harmless oddities OpenAI's shape, in place. The provider refuses the rest by name. */
function mend(chunk: Chunk): void {
  chunk.error ??= undefined;
  chunk.choices ??= [];
  const [choice] = chunk.choices;
  if (!choice) return;
  choice.finish_reason ||= null;
  // An empty text would hide `reasoning`, or a name that comes in a later chunk.
  if (choice.delta) choice.delta.reasoning_content ||= undefined;
  for (const call of choice.delta?.tool_calls ?? []) {
    call.function ??= {};
    call.function.name ||= undefined;
    const given = call.function.arguments;
    if (given && typeof given === "object") call.function.arguments = JSON.stringify(given);
  }
}

/** `response`, unless it is a success that holds no stream. Some servers answer a wrong URL so, with a page or an error. */
export async function demandStream(response: Response): Promise<Response> {
  if (!response.ok || !/html|json/i.test(response.headers.get("content-type") ?? "")) return response;
  const text = await response.text();
  if (/^data:/m.test(text)) return new Response(text, response);
  throw new Error(`The answer is not a stream: ${oneLine(text, 400)}`);
}

/** A `response` of Chat Completions with its chunks mended. */
export async function withMendedChunks(response: Response): Promise<Response> {
  if (!response.ok || !response.body) return response;
  const { parseJsonEventStream } = await import("@ai-sdk/provider-utils");
  const events = parseJsonEventStream({ stream: response.body, schema: z.unknown() }).pipeThrough(
    new TransformStream({
      transform(event, controller) {
        if (!event.success) throw event.error;
        try {
          mend(event.value as Chunk);
        } catch {
          // It is further from OpenAI's shape than we mend, and the provider will say where.
        }
        controller.enqueue(`data: ${JSON.stringify(event.value)}\n\n`);
      },
    }),
  );
  return new Response(events.pipeThrough(new TextEncoderStream()), response);
}
