import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { type ChatModel, type ContextSource, readRecord, resumeRun } from "../../ts/agent/index.js";
import { ClmError } from "../../ts/support/errors.js";
import { sized } from "../support/size.js";
import { FINISH, lastText, scripted, writeContext } from "./script.js";
import { expectLegal, only, play, printTokens, sizeOf, tempFolder } from "./support.js";

const COMPACT = writeContext("a short note");

describe("reminders", () => {
  const level = (text: string) => /over (\d+)% full|(urgent)/.exec(text)?.slice(1).join("");

  test("come once at each quarter, then urgently on every turn, and again after shrinking", async () => {
    let isCompacted = false;
    const { seen } = await play(
      (request) => {
        if (isCompacted) return lastText(request).includes("25%") ? FINISH : printTokens(200);
        isCompacted =
          request.messages.filter(({ content }) => String(content).includes("[urgent")).length === 2;
        return isCompacted ? COMPACT : printTokens(200);
      },
      { budget: 10_000 },
    );
    expect(seen.flatMap((text) => level(text) ?? [])).toEqual(["25", "50", "75", "urgent", "urgent", "25"]);
    expect(seen.find(level)).toContain("\n[Your context is over 25% full.]\n");
  });

  test("are urgent when two more outputs like the last would not fit, until the context shrinks", async () => {
    const { seen } = await play([printTokens(3000), COMPACT], { budget: 8192 });
    expect(seen.map(level)).toEqual(["urgent", undefined]);
  });
});

describe("overflow", () => {
  test("rolls back the newest turns, names their commands, keeps them in a file and frees room", async () => {
    const big = `touch ran; ${printTokens(4000)}`;
    const { requests, seen, status } = await play(
      (request, call) => {
        const file = /moved to (\S+)\./.exec(lastText(request))?.[1];
        return [printTokens(2000), big, `wc -w < ${file}`, FINISH][call];
      },
      { budget: 8192 },
    );
    expect(status).toBe("completed");
    expect(requests[2].messages.slice(0, -1)).toEqual(requests[1].messages);
    expect(seen[1]).toMatch(/had already run.*\n\$ touch ran; .*\nShrink/);
    expect(Number.parseInt(seen[2], 10)).toBeGreaterThan(4000);
    expect(sizeOf(requests[2])).toBeLessThan(6144 - 1536);
  });

  test("a model that keeps reading a 14K-token file in an 8K budget ends after its retries and one last turn", async () => {
    const options = { budget: 8192, outputCharacters: 50_000 };
    const { status, requests, seen } = await play(() => printTokens(14_000), options);
    expect(status).toBe("overflow");
    expect(requests).toHaveLength(52);
    expect(seen.filter((text) => text.includes("last turn"))).toEqual([seen[50]]);
    expect(seen[50]).toContain("(43 earlier ones)");
    expect(Math.max(...requests.map(sizeOf))).toBeLessThanOrEqual(6144);
  });

  test("twenty outputs of 5K tokens in a 32K budget never exceed the limit", async () => {
    const { requests, status, events } = await play(Array(20).fill(printTokens(5000)));
    expect(status).toBe("completed");
    expect(only(events, "rollback").length).toBeGreaterThan(0);
    for (const request of requests) {
      expectLegal(request.messages);
      expect(sizeOf(request)).toBeLessThanOrEqual(30_720);
    }
  });

  test("the context-bench preset neither reminds nor rolls back", async () => {
    const { status, seen } = await play(() => printTokens(2000), { preset: "context-bench", budget: 8192 });
    expect(status).toBe("overflow");
    expect(seen.join()).not.toMatch(/urgent|% full|overflowed/);
  });

  test("a model that refuses a prompt as too long lowers the limit", async () => {
    const inner = scripted(Array(6).fill(printTokens(900)));
    const model: ChatModel = {
      chat: (request) =>
        sizeOf(request) > 4000
          ? Promise.reject(new ClmError("PROMPT_TOO_LONG", "Too long."))
          : inner.chat(request),
    };
    const { status, events } = await play([], { model });
    expect(status).toBe("completed");
    expect(only(events, "rollback")[0].limit).toBeLessThan(4500);
  });

  test("a model that refuses every prompt ends the run", async () => {
    const model = { chat: () => Promise.reject(new ClmError("PROMPT_TOO_LONG", "Too long.")) };
    expect((await play([], { model })).status).toBe("overflow");
  });

  test.each([[[]], [["a b ".repeat(900)]]])(
    "its words are the reason, also from the record (%#)",
    async (inputs) => {
      const model = {
        chat: () => Promise.reject(new ClmError("PROMPT_TOO_LONG", "At most 512 tokens for sk-1.")),
        redact: (text: string) => text.replace("sk-1", "[API key]"),
      };
      const [out, reason] = [tempFolder(), expect.stringMatching(/At most 512 tokens for \[API key\]\.$/)];
      expect(await play([], { model, out, inputs, overflowRetries: 1 })).toMatchObject({ reason });
      expect((await resumeRun({ model, out, inputs })).agents).toMatchObject([
        { status: "overflow", reason },
      ]);
    },
  );

  test("a task that cannot fit is an error, and leaves its folder free", async () => {
    const out = tempFolder();
    await expect(play([], { task: "word ".repeat(9000), budget: 8192, out })).rejects.toMatchObject({
      code: "PROMPT_TOO_LONG",
    });
    expect((await play([], { out })).status).toBe("completed");
  });
});

describe("counting", () => {
  test("o200k is scaled by what the endpoint reports", async () => {
    const inner = scripted(Array(8).fill(printTokens(500)));
    const model: ChatModel = {
      chat: async (request) => ({
        ...(await inner.chat(request)),
        usage: { promptTokens: 2 * sizeOf(request) },
      }),
    };
    const { events } = await play([], { model, budget: 8192 });
    expect(only(events, "rollback").length).toBeGreaterThan(0);
    expect(Math.max(...inner.requests.map(sizeOf))).toBeLessThanOrEqual(6144 / 2);
  });

  test("an engine counts for itself, bounds the budget, gets the policy, and has its context closed", async () => {
    const inner = scripted(["true", COMPACT]);
    const log: string[] = [];
    const engine: ContextSource = {
      info: { model: "tiny", maxContextTokens: 4096 },
      createContext({ reuse }) {
        log.push(reuse);
        const plan = ({ messages }: { messages: unknown[] }) => {
          const promptTokens = 100 * messages.length;
          return { promptTokens, prefixTokens: promptTokens - 12, movedTokens: 5, computedTokens: 7 };
        };
        const chat: ChatModel["chat"] = async (request) => ({
          ...(await inner.chat(request)),
          usage: { ...plan(request), generatedTokens: 3, flops: 1000 },
        });
        return { chat, plan, close: () => log.push("closed") };
      },
    };
    const { usage } = await play([], { model: engine, reuse: "suffix" });
    expect(log).toEqual(["suffix", "closed"]);
    expect(lastText(inner.requests[2])).toBe(
      "[edit 1 applied: 600 -> 400 tokens, 7 to recompute]\n[turn 4] [context: ~400/3072 tokens]",
    );
    expect(usage).toMatchObject({
      calls: 3,
      movedTokens: 15,
      flops: 3000,
      flopsRule: "computed-tokens",
      estimated: false,
    });
    await expect(play([], { model: engine, budget: 5000 })).rejects.toThrow("the model holds 4096");
  });

  test("prices give dollars, and a shape gives FLOPs by whole leading messages", async () => {
    const inner = scripted(["true"]);
    const model: ChatModel = {
      chat: async (request) => ({
        ...(await inner.chat(request)),
        usage: { promptTokens: sizeOf(request), prefixTokens: 100, generatedTokens: 10 },
      }),
    };
    const prices = { input: 2, cachedInput: 1, output: 10 };
    const { usage, events } = await play([], { model, prices, shape: { tokenFlops: 1, pairFlops: 0 } });
    const [first, second] = only(events, "reply").map((event) => event.usage);
    expect(usage.dollars).toBeCloseTo((2 * (usage.promptTokens - 200) + 200 + 200) / 1e6, 9);
    expect(first).toMatchObject({ flops: first.promptTokens + 10, flopsRule: "leading-messages" });
    expect(second.flops).toBeLessThan(50);
  });
});

const TURNS = sized(70, 500);

test(`${TURNS} turns in an 8K budget stay within the limit, and the record grows with the changes`, async () => {
  const out = tempFolder();
  const { status, requests, events } = await play(
    (request, call) => {
      if (call === TURNS) return FINISH;
      return /50% full|urgent/.test(lastText(request))
        ? writeContext(`done up to ${call}`)
        : `seq ${call} ${call + 40}`;
    },
    { budget: 8192, steps: null, out },
  );
  expect({ status, calls: requests.length }).toEqual({ status: "completed", calls: TURNS + 1 });
  expect(Math.max(...requests.map(sizeOf))).toBeLessThanOrEqual(6144);
  expect(only(events, "result").filter(({ edit }) => edit).length).toBeGreaterThan(sized(1, 20));
  expect(readRecord(out).events).toEqual(JSON.parse(JSON.stringify(events)));
  const sent = requests.reduce((bytes, { messages }) => bytes + JSON.stringify(messages).length, 0);
  const { size } = fs.statSync(path.join(out, "events.jsonl"));
  expect(size / TURNS).toBeLessThan(1300);
  expect(size).toBeLessThan(sent / 4);
});
