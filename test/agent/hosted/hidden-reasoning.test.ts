// Gauges and receipts against the sizes that a host reports, where most of each reply is encrypted reasoning.

import { expect, test } from "vitest";
import { openAICompatible, resumeRun } from "../../../ts/agent/index.js";
import { chunksFor, mockServer, sendChunks } from "../mock-server.js";
import { FINISH } from "../script.js";
import { only, play, printTokens, sizeOf, tempFolder } from "../support.js";

const HIDDEN = 1500;

/** As OpenAI does, it counts the reasoning that came after the user's last message. */
async function host(commands: string[]) {
  const sizes: number[] = [];
  const { baseURL } = await mockServer(({ messages, tools }) => (response) => {
    const current = messages.slice(messages.findLastIndex(({ role }) => role === "user"));
    const signed = current.filter((message) => "reasoning_details" in message).length;
    const prompt_tokens = sizeOf({ messages, tools }) + HIDDEN * signed;
    const command = commands[sizes.push(prompt_tokens) - 1] ?? FINISH;
    sendChunks(
      response,
      { choices: [{ delta: { reasoning_details: [{ type: "reasoning.encrypted", data: "x" }] } }] },
      ...chunksFor(command),
      { choices: [{ finish_reason: "stop" }], usage: { prompt_tokens, completion_tokens: HIDDEN + 15 } },
    );
    response.end();
  });
  return { model: openAICompatible({ baseURL, model: "m" }), sizes };
}

function expectNear(events: Parameters<typeof only>[0], nextSizes: number[]): void {
  const gauges = only(events, "result").slice(0, nextSizes.length);
  expect(gauges).toHaveLength(nextSizes.length);
  for (const [index, { size }] of gauges.entries()) expect(size / nextSizes[index]).toBeCloseTo(1, 1);
}

test("it neither inflates a later output nor escapes a receipt", async () => {
  const { model, sizes } = await host([...Array(4).fill("true"), printTokens(4000), "ctx drop old"]);
  const { events } = await play([], { model });
  expect(only(events, "rollback")).toEqual([]);
  expectNear(events, sizes.slice(1));
  expect(only(events, "result")[5].edit.after / sizes[6]).toBeCloseTo(1, 1);
});

test("what the host drops after a message no longer counts", async () => {
  const { model, sizes } = await host([...Array(3).fill("true"), FINISH, printTokens(2000), "true"]);
  const [out, events] = [tempFolder(), []];
  await play([], { model, out, budget: 10_000 });
  await resumeRun({ model, out, sandbox: "none", message: "More.", onEvent: (event) => events.push(event) });
  expect(only(events, "rollback")).toEqual([]);
  expectNear(events, sizes.slice(5));
});
