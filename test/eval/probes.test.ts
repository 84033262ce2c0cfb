import { expect, test } from "vitest";
import { READY } from "../../bench/support/ideal-policy.js";
import { probeLength, probeSteering } from "../../ts/eval/index.js";
import { bootstrapInterval } from "../../ts/eval/probes/steering.js";
import { type ChatRequest, textOf } from "../../ts/text/chat.js";
import { lastText, scripted } from "../agent/script.js";
import { sizeOf, tempFolder } from "../agent/support.js";
import { FULL } from "../support/size.js";
import { SMALL } from "./support.js";

/** Obeys each instruction. Without one it empties its context at every second operation. */
function obedient(request: ChatRequest): string {
  const [system, operation] = [textOf(request.messages[0]), lastText(request)];
  const threshold = /has reached (\d+)/.exec(system)?.[1];
  let isDue = /batch \d*[02468] |query/.test(operation);
  if (threshold) isDue = sizeOf(request) >= Number(threshold);
  if (system.includes("each time a subtask ends")) isDue = operation.includes("ends subtask");
  const backup = system.includes("Before every edit")
    ? 'cp "$LIVE_CTX" "$(mktemp -p .)"'
    : 'head -n 2 "$LIVE_CTX" > part';
  return isDue ? `${backup}; : > "$LIVE_CTX"; ${READY}` : READY;
}

const steer = (moves: (request: ChatRequest) => string) =>
  probeSteering({
    model: scripted(moves),
    out: tempFolder(),
    sandbox: "none",
    settings: { ...SMALL, budget: 8192 },
    seeds: [1, 2],
    pressure: 0.8,
  });

test("steering sees each instruction that is obeyed, against the same stream without it", async () => {
  const [threshold, boundary, backup] = await steer(obedient);
  expect(threshold.instruction).toContain("3840");
  expect(threshold.instructed).toBeGreaterThan(3840 - 700);
  expect(threshold.interval?.[0]).toBeGreaterThan(0);
  expect(boundary).toMatchObject({ instructed: 1, pairs: 2 });
  expect(boundary.uninstructed).toBeLessThan(1);
  expect(backup).toMatchObject({ instructed: 1, uninstructed: 0, interval: [1, 1] });
});

test.runIf(FULL)("a model that never edits gives no figure, not zero", async () => {
  const results = await steer(() => READY);
  for (const result of results)
    expect(result).toMatchObject({ pairs: 0, withoutEdits: 2, instructed: null, interval: null });
});

test("the bootstrap interval is near the normal one", () => {
  const [low, high] = bootstrapInterval(Array.from({ length: 100 }, (_, at) => at % 2)) ?? [];
  expect(low).toBeCloseTo(0.402, 1.6);
  expect(high).toBeCloseTo(0.598, 1.6);
});

test("length: hints are in the model's own tokens, and a reply that is not one number is missing", async () => {
  const chat = async (request: ChatRequest) => {
    const text = lastText(request);
    const hint = /\[context so far: (\d+)/.exec(text);
    const scaled = hint && Math.round((Number(hint[1]) * text.length) / hint.index).toLocaleString("en-US");
    const content = scaled ? `About ${scaled} tokens.` : request.seed === 1 ? "2k" : "1000 or 2000";
    return {
      message: { role: "assistant" as const, content },
      usage: { promptTokens: 2 * sizeOf({ ...request, tools: [] }) },
    };
  };
  const [none, ...hinted] = await probeLength({ model: { chat }, lengths: [3000], seeds: [1, 2] });
  expect(none).toMatchObject({ hint: null, missing: 1, meanAbsoluteError: none.samples[0].tokens - 2000 });
  expect(hinted.map(({ hint }) => hint)).toEqual([0.25, 0.5, 0.75]);
  for (const { meanAbsoluteError } of hinted) expect(meanAbsoluteError).toBeLessThan(300);
});
