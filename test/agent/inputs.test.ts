import { describe, expect, test } from "vitest";
import { resumeRun } from "../../ts/agent/index.js";
import { FINISH, lastText, scripted } from "./script.js";
import { expectLegal, only, play, tempFolder } from "./support.js";

const READY = "echo READY_FOR_NEXT_OP";
const inputs = ["first", "second", "third"];

test("each input arrives when it is asked for, once for a reply, and the run ends after the last", async () => {
  const { status, requests, seen } = await play(["true", [READY, READY], `ls; ${READY}`, READY], { inputs });
  expect(status).toBe("completed");
  expect(lastText(requests[0])).toBe("The task.\n\nfirst");
  expect(seen).toEqual([expect.stringMatching(/^\[turn 3\] \[context/), "second", "third"]);
  for (const { messages } of requests) expectLegal(messages);
});

test.each([
  `echo "${READY}"`,
  `${READY} > file; cat file`,
  `${READY} | cat`,
  `false && ${READY}`,
  `${READY}; false`,
  `cat <<END\n${READY}\nEND`,
])("%j releases nothing, and the model is told", async (command) => {
  const { events, seen } = await play([command], { inputs, steps: 2 });
  expect(only(events, "input")).toHaveLength(1);
  expect(seen[0]).toContain("No new operation");
});

test("finishing is refused until the last input has arrived", async () => {
  const { status, seen, requests } = await play([FINISH, READY, READY, FINISH], { inputs });
  expect(seen[0]).toContain("Not finished: 2 more to come");
  expect([status, requests.length]).toEqual(["completed", 4]);
});

test("a model whose own count is low still meets the limit in o200k tokens", async () => {
  const plan = () => ({ promptTokens: 1, prefixTokens: 0, movedTokens: 0, computedTokens: 1 });
  const model = { ...scripted([]), plan };
  const { status } = await play([], {
    model,
    inputs: [" word".repeat(2000)],
    budget: 2048,
    strategy: "base",
  });
  expect([status, model.requests.length]).toEqual(["overflow", 0]);
});

test("a run resumes with the same inputs, and with no others", async () => {
  const [out, stop] = [tempFolder(), new AbortController()];
  const stopping = (_: unknown, call: number) => {
    if (call === 1) stop.abort();
    return READY;
  };
  await play(stopping, { inputs, out, signal: stop.signal });
  const live = { out, model: scripted(() => READY), sandbox: "none" as const };
  await expect(resumeRun(live)).rejects.toThrow(/other inputs/);
  expect((await resumeRun({ ...live, inputs })).agents[0].status).toBe("completed");
  expect(live.model.requests.map(lastText)).toEqual(["second", "third"]);
});

test("an input waits until it has room to be worked on, unless no edit could make that much", async () => {
  const held = async (...sizes: number[]) => {
    const options = { inputs: sizes.map((size) => "a b ".repeat(size / 2)), budget: 4096, reserve: 96 };
    return (await play([READY], options)).seen[0].includes("No room");
  };
  expect([await held(1000, 1000), await held(1400, 1400), await held(20, 2800)]).toEqual([
    false,
    true,
    false,
  ]);
});

test("after the last input, a reply without a call is told to finish", async () => {
  const { seen } = await play([{ role: "assistant", content: "It is 4." }], { inputs: ["2 + 2?"] });
  expect(seen[0]).toContain(FINISH);
});

describe("a guided run", () => {
  test("gives the model back the keep that it only echoed, or that made room before", async () => {
    const long = [1, 2, 3].map((number) => `FACT ${number}\n${"a b ".repeat(700)}`);
    const options = { inputs: long, guided: true, budget: 4096, reserve: 96 };
    const { seen } = await play(["echo ctx keep FACT 1", "ctx keep 'FACT 1'", READY, READY], options);
    for (const text of [seen[0], seen[3]]) expect(text).toMatch(/full. Call bash now with: ctx keep FACT$/);
  });

  test("opens with an example, ends each message with the next move, and completes only by finishing", async () => {
    const moves = ["false", READY, READY, READY, `${FINISH}; echo 4`];
    const { answer, requests, seen } = await play(moves, { inputs, guided: true });
    expect(requests[0].messages[2].tool_calls[0].function.arguments).toContain(READY);
    expect([lastText(requests[0]), ...seen]).toEqual([
      expect.stringMatching(/^first\n\n.*echo READY_FOR_NEXT_OP$/),
      expect.stringMatching(/tokens\]\n\nTo go on, call bash with: echo READY_FOR_NEXT_OP$/),
      expect.stringMatching(/^second\n\n/),
      expect.stringMatching(/^third\n\nThat was the last/),
      expect.stringContaining(FINISH),
    ]);
    expect(answer).toBe("4");
    for (const { messages } of requests) expectLegal(messages);
  });

  test.each([
    [true, "ctx keep", "ctx keep FACT"],
    [false, "Shrink $LIVE_CTX", `sed -i '/FACT/!d' "$LIVE_CTX"`],
  ])("says to make room until there is some (ctx: %s)", async (ctx, order, edit) => {
    const long = ["FACT 1", "FACT 2"].map((fact) => `${fact}\n${"a b ".repeat(700)}`);
    const options = { inputs: long, guided: true, ctx, budget: 4096, reserve: 96 };
    const { seen, events, requests } = await play([READY, "true", edit, READY], options);
    expect(seen.slice(0, 4)).toEqual(
      [order, order, "To go on", "FACT 2"].map((text) => expect.stringContaining(text)),
    );
    expect([requests[4].messages[2].content.includes("FACT 1"), only(events, "rollback")]).toEqual([
      true,
      [],
    ]);
  });
});
