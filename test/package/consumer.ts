// Type-checked by .ci/check-package against the installed package's declarations.
import { streamText } from "ai";
import { createEngine } from "clm-engine";
import { clm } from "clm-engine/ai-sdk";
import { createHandler } from "clm-engine/server";

await using engine = await createEngine({ model: "random:tiny" });
const { usage } = await engine.createContext().chat({ messages: [{ role: "user", content: "Hello" }] });
export const moved: number = usage.movedTokens;
export const handle: (request: Request) => Promise<Response> = createHandler(engine).fetch;
export const result = streamText({ model: clm(engine), prompt: "Hello" });

// @ts-expect-error There is no such policy.
createHandler(engine, { reuse: "all" });
// @ts-expect-error A model comes from an engine or a context.
clm("random:tiny");
