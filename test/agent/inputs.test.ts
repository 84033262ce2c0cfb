import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { type AgentEvent, readRecord, resumeRun, STRATEGY_NAMES, toAtif } from "../../ts/agent/index.js";
import { LAST_INPUT, ORDERS } from "../../ts/agent/loop/orders.js";
import { timelinesOf } from "../../ts/report/timeline.js";
import { textOf } from "../../ts/text/chat.js";
import { FINISH, lastText, replyFor, scripted } from "./script.js";
import { expectLegal, only, play, printTokens, tempFolder } from "./support.js";

const READY = "echo READY_FOR_NEXT_OP";
const inputs = ["first", "second", "third"];
const SMALL = { budget: 4096, reserve: 96 };
const words = (tokens: number) => "a b ".repeat(tokens / 2);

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
    const options = { inputs: sizes.map(words), ...SMALL };
    return (await play([READY], options)).seen[0].includes("No room");
  };
  expect([await held(1000, 1000), await held(1400, 1400), await held(20, 2800)]).toEqual([
    false,
    true,
    false,
  ]);
});

test("under an earlier edition it waits only until it fits", async () => {
  const { seen } = await play([READY], { inputs: [words(1300), words(1300)], ...SMALL, wording: 2 });
  expect(seen).toEqual([words(1300)]);
});

test.each([
  ["the same command", `${printTokens(3000)}; ${READY}`],
  ["a later call", [READY, printTokens(3000)]],
])("it waits when %s has taken its room", async (_, move) => {
  const { seen, events } = await play([move, `ctx drop old; ${READY}`], {
    inputs: ["a", words(600)],
    ...SMALL,
  });
  expect(seen).toEqual([expect.stringContaining("No room"), words(600)]);
  expect(only(events, "rollback")).toEqual([]);
});

test.each([
  [3, FINISH],
  [2, READY],
])("after the last input, edition %i tells a reply without a call to %s", async (wording, command) => {
  const { seen } = await play([{ role: "assistant", content: "It is 4." }], { inputs: ["2 + 2?"], wording });
  expect(seen[0]).toContain(command);
});

describe("a guided run", () => {
  /** A model that does what it last read. */
  const obeys = (request) => {
    const end = lastText(request).split("\n").at(-1);
    return end.includes("ctx keep") ? "ctx keep FACT" : end.includes(READY) ? READY : FINISH;
  };

  test("goes on when its notes leave less room than an input would like", async () => {
    const long = [1, 2, 3].map((number) => `FACT ${number} ${words(700)}\n${words(400)}`);
    const { status, events, messages } = await play(obeys, {
      inputs: long,
      guided: true,
      ...SMALL,
      steps: 8,
    });
    expect([status, only(events, "rollback")]).toEqual(["completed", []]);
    expect(JSON.stringify(messages)).toMatch(/FACT 1.*FACT 2.*FACT 3/);
  });

  test("counts the end of an input when it judges the room", async () => {
    // The prompt names this folder, so another would take another number of tokens.
    const out = tempFolder();
    const run = (budget: number) =>
      play([READY], {
        out,
        inputs: [words(900), words(900), "last"],
        guided: true,
        budget,
        reserve: 96,
        wording: 2,
        steps: 2,
      });
    const { events } = await run(8192);
    const needed = only(events, "reply")[1].usage.promptTokens + 96;
    fs.rmSync(out, { recursive: true });
    const tight = await run(needed - 5);
    expect([only(tight.events, "input").length, only(tight.events, "rollback")]).toEqual([1, []]);
  });

  test("reminds as usual where no input waits", async () => {
    const options = { inputs: [words(2400), "b"], guided: true, ...SMALL, overflowRetries: null, steps: 2 };
    expect((await play(["true"], options)).seen[0]).toContain("Shrink your context");
  });

  test("rolls back past its example, wherever the model has put that", async () => {
    const toEnd = `sed '/^..CTX_TURN 3 /,$d' "$LIVE_CTX" > example; ctx drop 1-2; cat example >> "$LIVE_CTX"`;
    const { status, events } = await play([printTokens(2700), `${toEnd}; ${printTokens(900)}`], {
      inputs: ["a"],
      guided: true,
      ...SMALL,
    });
    expect([status, only(events, "rollback")[0].keep]).toEqual(["completed", 1]);
  });

  test.each(STRATEGY_NAMES)("works under %s, across a resume", async (strategy) => {
    const [out, stop] = [tempFolder(), new AbortController()];
    const onEvent = ({ type }) => type === "result" && stop.abort();
    await play(obeys, { inputs, guided: true, strategy, out, onEvent, signal: stop.signal });
    const model = scripted(obeys);
    const { agents } = await resumeRun({ out, inputs, model, sandbox: "none" });
    expect([agents[0].status, model.requests.length]).toEqual(["completed", 2]);
    for (const { messages } of model.requests) expectLegal(messages);
    expect(toAtif(readRecord(out))[0].steps[2].message).toMatch(/^An example/);
  });

  test("cannot be open-ended", async () => {
    await expect(play([], { inputs, guided: true, openEnded: true, runSeconds: 1 })).rejects.toThrow(
      /only one/,
    );
  });

  test("gives the model back the keep that it only echoed, or that made room before", async () => {
    const long = [1, 2, 3].map((number) => `FACT ${number}\n${"a b ".repeat(700)}`);
    const options = { inputs: long, guided: true, budget: 4096, reserve: 96 };
    const { seen } = await play(["echo ctx keep FACT 1", "ctx keep 'FACT 1'", READY, READY], options);
    expect([seen[0], seen[3]].map((text) => text.split("\n").at(-1))).toEqual(
      ["echo does not make room", "your context is full"].map(
        (fault) => `Error: ${fault}. Call bash now with {"command": "ctx keep FACT"}`,
      ),
    );
  });

  test("gives back the word of a keep that bash could not parse, and keeps no order as a note", async () => {
    const long = [1, 2].map((number) => `FACT it's ${number}\n${"a b ".repeat(700)}`);
    const options = { inputs: long, guided: true, budget: 4096, reserve: 96 };
    const { seen, requests } = await play(["ctx keep FACT it's 1", "ctx keep FACT"], options);
    expect(seen[0]).toMatch(/"ctx keep FACT"}$/);
    expect(requests[2].messages[2].content).toBe("[notes, written by you]\nFACT it's 1");
  });

  test.each([
    ["true", true],
    ["ls nothing", true],
    ["echo 4", false],
  ])("recaps the task and the notes after the last input, and after %s: %s", async (command, isChecked) => {
    const moves = [`ctx note 'It is 4.'; ${READY}`, command, "true"];
    const { seen } = await play(moves, { inputs: ["first", "last"], guided: true });
    const recap = "The task:\nThe task.\n\nWhat you found:\nIt is 4.\n\n";
    expect(seen.slice(0, 3).map((text) => text.includes(recap))).toEqual([true, isChecked, false]);
  });

  test.each([
    [["true", "true"], 1],
    [["true", "echo 4"], 0],
    [[FINISH, "true"], 0],
  ])("recaps at most once for the reply %j", async (reply, count) => {
    const { events } = await play([reply], { inputs: ["last"], guided: true });
    expect(only(events, "result").filter(({ footer }) => footer.includes("The task."))).toHaveLength(count);
  });

  test("recaps the notes as an edit has left them", async () => {
    const moves = [`ctx note 'It is 4.'; ${READY}`, "ctx drop 1-99; ctx note 'It is 5.'"];
    const { seen } = await play(moves, { inputs: ["first", "last"], guided: true });
    expect(seen[1]).toContain("What you found:\nIt is 5.\n\n");
  });

  test("counts a recap in the gauge", async () => {
    const { events, seen } = await play(["true"], { task: words(600), inputs: ["last"], guided: true });
    const shown = Number(/context: ~(\d+)/.exec(seen[0])?.[1]);
    expect(Math.abs(only(events, "reply")[1].usage.promptTokens - shown)).toBeLessThan(5);
  });

  test("recaps the newest state under mem1", async () => {
    const saying = (content: string, command: string) => ({ ...replyFor(command).message, content });
    const moves = [saying("<state>1</state>", READY), READY, saying("<state>2</state>", READY)];
    const options = { inputs: [...inputs, "last"], guided: true, strategy: "mem1" } as const;
    const { seen } = await play([...moves, saying("<state>3</state>", "true")], options);
    expect(seen.slice(2).map((text) => /What you found:\n(.*)\n\n/.exec(text)?.[1])).toEqual([
      "<state>2</state>",
      "<state>3</state>",
    ]);
  });

  test.each([
    ["has ended", "end", ["true"]],
    ["has inputs left", "input", [READY, "true"]],
    ["has a call waiting", "command", ["true"]],
  ])("recaps no first task after a new message to a run that %s", async (_, stopsAt, moves) => {
    const [out, stop] = [tempFolder(), new AbortController()];
    const live = { out, inputs: ["first", "last"] };
    const onEvent = (event) => event.type === stopsAt && event.command !== READY && stop.abort();
    await play([READY, ["true", "true"]], { ...live, guided: true, onEvent, signal: stop.signal });
    const after: AgentEvent[] = [];
    const { agents } = await resumeRun({
      ...live,
      model: scripted(moves),
      sandbox: "none",
      message: "Undo that.",
      onEvent: (event) => void after.push(event),
    });
    expect(agents[0].status).toBe("completed");
    expect(JSON.stringify(after)).not.toContain("The task.");
  });

  test("keeps no line of a recap, which would count each fact again", async () => {
    const append = `echo 'FACT 3' >> "$LIVE_CTX"`;
    const { requests } = await play([`ctx keep FACT; ${READY}`, "true", `${append}; ctx keep FACT`], {
      task: "Add up each FACT.",
      inputs: ["FACT 1", "The task:\nFACT 1\nFACT 2"],
      guided: true,
    });
    expect(textOf(requests[3].messages[2]).match(/.*FACT.*/g)).toEqual([1, 1, 2, 3].map((n) => `FACT ${n}`));
  });

  test.each(["Error", "bash"])("keeps none of its own orders for the word %s", async (word) => {
    const long = ["a", `${word} 1\n${words(1400)}`, words(1400)];
    const { requests, seen } = await play(["true", READY, READY, `ctx keep ${word}`], {
      inputs: long,
      guided: true,
      ...SMALL,
    });
    expect(seen[2]).toContain("your context is full");
    expect(requests[4].messages[2].content).toBe(`[notes, written by you]\n${word} 1`);
  });

  describe("without reasoning", () => {
    const options = { inputs: ["FACT 1", "FACT 2", "last"], guided: true, thinking: false, ...SMALL };
    const saying = (content) => ({ role: "assistant", content }) as const;
    const opening = [`ctx keep FACT; ${READY}`, READY];

    test("works the task out from the notes and the inputs that are left, and is told the result", async () => {
      const moves = [...opening, saying("FACT: it is 3."), "ctx keep FACT"];
      const { requests, events, usage } = await play(moves, options);
      const [side, next, kept] = requests.slice(2);
      expect([side.messages.length, side.tools]).toEqual([1, undefined]);
      expect(lastText(side)).toMatch(/^FACT 2\n\nlast\n\n.*\nThe task\.\n\nWhat you found:\nFACT 1\n\nWork/);
      expect(lastText(next)).toContain("FACT 1\n\nWhat you worked out:\nFACT: it is 3.\n\nBefore");
      expect(textOf(kept.messages[2]).match(/FACT.*/g)).toEqual(["FACT 1", "FACT 2"]);
      expect([only(events, "aside").length, usage.calls]).toEqual([1, requests.length]);
    });

    test.each([
      ["empty", ""],
      ["too long", words(2400)],
    ])("gets the plain recap if its working is %s", async (_, working) => {
      const { seen } = await play([...opening, saying(working)], options);
      expect(seen[2]).toContain("What you found:\nFACT 1\n\nBefore");
    });

    test("keeps no line of a working that repeats an order", async () => {
      const working = saying(`${ORDERS.finish}\nFACT: it is 3.\n${LAST_INPUT}${ORDERS.goOn}\nFACT 4`);
      const { requests, seen } = await play([...opening, working, "ctx keep FACT"], options);
      expect(seen[2]).toContain("What you worked out:\nFACT: it is 3.\nFACT 4\n\nBefore");
      expect(textOf(requests[4].messages[2]).match(/FACT.*/g)).toEqual(["FACT 1", "FACT 2"]);
    });

    test("takes nothing to be cached when it resumes after no call but the side call", async () => {
      const [out, stop, inputs] = [tempFolder(), new AbortController(), ["last"]];
      const onEvent = ({ type }: AgentEvent) => type === "input" && stop.abort();
      await play([saying("It is 3.")], { ...options, inputs, out, onEvent, signal: stop.signal });
      const { usage } = await resumeRun({ out, inputs, model: scripted([]), sandbox: "none" });
      expect([usage.calls, usage.prefixTokens]).toEqual([2, 0]);
    });

    test("is not told the half of a command at which its working was cut off", async () => {
      const script = scripted([...opening, saying("One file is stale.\nrm -r build/t")]);
      const chat = async (request) => ({
        ...(await script.chat(request)),
        ...(!request.tools && { finishReason: "length" }),
      });
      await play([], { ...options, model: { chat } });
      expect(lastText(script.requests[3])).toContain("What you worked out:\nOne file is stale.\n\nBefore");
    });

    test.each([{ thinking: true }, { thinking: undefined }, { strategy: "rlm" }])(
      "makes no side call with %j",
      async (other) => {
        const { events, status } = await play([READY, READY], { ...options, ...other });
        expect([status, only(events, "aside")]).toEqual(["completed", []]);
      },
    );
  });

  test("leaves out a recap that would crowd the context", async () => {
    const moves = [`ctx note "$(${printTokens(1500)})"; ${READY}`, "true"];
    const { seen, events } = await play(moves, { inputs: ["first", "last"], guided: true, ...SMALL });
    expect([seen[0].slice(0, 4), only(events, "rollback")]).toEqual(["last", []]);
    expect(seen.join()).not.toContain("What you found");
  });

  test.each([
    ["clm", true],
    ["rlm", false],
  ])("under %s, says that inputs are in no file: %s", async (strategy, says) => {
    const { requests } = await play(obeys, { inputs, guided: true, strategy });
    expect(requests[0].messages[0].content.includes("in no file")).toBe(says);
  });

  test("is reported with the example in each request, and not as a call", async () => {
    const out = tempFolder();
    const { requests } = await play(obeys, { inputs, guided: true, out });
    const { timelines, messages } = timelinesOf(readRecord(out));
    const shown = timelines[0].calls.map(({ input }) => input.flatMap((range) => messages.slice(...range)));
    expect(shown.map((request) => request.map(({ text }) => text))).toEqual(
      requests.map((request) => request.messages.map(textOf)),
    );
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
