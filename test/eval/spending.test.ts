// The spending cap of evaluations and evolutions. Each call of the endpoint takes a million tokens.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { readRecord } from "../../ts/agent/index.js";
import { type EvaluationOptions, probeLength, readResults, runEvaluation } from "../../ts/eval/index.js";
import { evolve } from "../../ts/learn/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { mockServer } from "../agent/mock-server.js";
import { FINISH, lastText } from "../agent/script.js";
import { only, tempFolder } from "../agent/support.js";
import { problems, says, skill, world, writeTask } from "../learn/evolve-support.js";
import { spawned } from "../learn/support.js";
import { dearReply, divertedTo, PAID_URL, paidEndpoint } from "../support/paid-endpoint.js";
import { FULL, some } from "../support/size.js";

const price = (dollars: number) => ({ input: dollars, output: dollars });

/** An evaluation of 24 calls. */
function setUp(baseURL?: string) {
  const { model, bodies } = paidEndpoint(() => "solved", baseURL);
  const { sandbox, out } = world([]).options;
  const evaluate = ({ settings, ...more }: Partial<EvaluationOptions> = {}) =>
    runEvaluation({
      model,
      sandbox,
      out,
      problems: problems("set", 8),
      concurrency: 1,
      settings: { steps: 3, ...settings },
      ...more,
    });
  return { evaluate, bodies, out };
}

describe("an evaluation off loopback", () => {
  test.each([
    [{}, 20, /cap of 20,000,000 tokens \(the default.* higher --max-tokens/, { tokens: 25e6 }],
    [{ prices: price(4) }, 5, /cap of \$20 \(the default.* higher --max-dollars/, { dollars: 100 }],
  ])(
    "with %j pauses after %i calls, over all resumes, and a higher cap goes on",
    async (settings, calls, words, cap) => {
      const { evaluate, bodies, out } = setUp();
      for (const _ of ["first", "again"]) {
        await expect(evaluate({ settings })).rejects.toMatchObject({
          code: "SPENDING_LIMIT",
          message: expect.stringMatching(words),
        });
        expect(bodies).toHaveLength(calls);
      }
      expect(readResults(out).filter(({ score }) => score === 1)).toHaveLength(Math.floor(calls / 3));
      expect((await evaluate({ settings, cap })).map(({ score }) => score)).toEqual(Array(8).fill(1));
      expect(bodies).toHaveLength(24);
    },
  );

  test.each<Partial<EvaluationOptions>>([
    { settings: { prices: price(0.5) } },
    { settings: { runSeconds: 600 } },
    { settings: { prices: price(4) }, cap: { tokens: 25e6 } },
    { cap: null },
  ])("with %j runs to its end", async (options) => {
    const { evaluate, bodies } = setUp();
    await evaluate(options);
    expect(bodies).toHaveLength(24);
  });

  test("refuses a cap in dollars without prices", async () => {
    await expect(setUp().evaluate({ cap: { dollars: 5 } })).rejects.toThrow(/needs --prices/);
  });
});

test.each(["localhost", "127.0.0.1:8080", "127.8.0.1", "[::1]"])(
  "%s has only the cap that it is given",
  async (host) => {
    const { evaluate, bodies } = setUp(`http://${host}/v1`);
    await expect(evaluate({ cap: { tokens: 2e6 } })).rejects.toThrow(/cap of 2,000,000 tokens\. /);
    expect(bodies).toHaveLength(2);
    await evaluate();
    expect(bodies).toHaveLength(24);
  },
);

test("a pause cuts off no command of another run, and ends no subagent", async () => {
  const out = tempFolder();
  const brief = 'echo Loop. > "$(dirname "$LIVE_CTX")/SUBCTX_1.txt"; true';
  const { model } = paidEndpoint((body) => {
    if (lastText(body).startsWith("Problem 0")) return `sleep 2; echo slept; ${FINISH}`;
    return lastText(body).startsWith("Problem 1") ? [brief, "sleep 60"] : "true";
  });
  const options = {
    model,
    out,
    problems: problems("set", 2),
    sandbox: "none",
    cap: { tokens: 4e6 },
  } as const;
  await expect(runEvaluation(options)).rejects.toMatchObject({ code: "SPENDING_LIMIT" });
  const [slow, parent] = readResults(out).map(
    ({ folder }) => readRecord(path.join(out, folder, "record")).events,
  );
  expect(only(slow, "output")).toMatchObject([{ text: expect.stringContaining("slept"), exitCode: 0 }]);
  expect([only(parent, "start").length, only(parent, "end")]).toEqual([2, []]);
});

test.runIf(FULL)("an evolution counts only the models that are off loopback", async () => {
  const { options } = world([]);
  const { model: proposer, bodies } = paidEndpoint(() =>
    says(`<skill>${skill(bodies.length * 20, 100)}</skill>`),
  );
  const assisted = { ...options, proposer, proposerPrices: price(10), candidates: 3, rounds: 1 };
  const priced = { ...assisted, settings: { steps: 1, prices: price(1e6) } };
  for (const _ of ["first", "again"]) {
    expect(await evolve(priced)).toMatchObject({
      status: "capped",
      fault: expect.stringMatching(/\$20 \(the default/),
    });
    expect(bodies).toHaveLength(2);
  }
  expect(await evolve({ ...priced, cap: { tokens: 4e6 } })).toMatchObject({ status: "done" });
  expect(bodies).toHaveLength(3);
});

test("the length probe, which cannot resume, does not begin what could reach the cap", async () => {
  const { model, bodies } = paidEndpoint(() => says("7"));
  const options = { model, lengths: [1000], seeds: [1], settings: { prices: price(2000) } };
  await expect(probeLength(options)).rejects.toMatchObject({ code: "SPENDING_LIMIT" });
  expect(bodies).toEqual([]);
  expect(await probeLength({ ...options, cap: { dollars: 30 } })).toHaveLength(4);
});

test.each(
  some(1, [
    ["eval", "--strategies clm"],
    ["evolve", "--candidates 1 --rounds 1 --repeats 1"],
  ]),
)("clm %s pauses with status 2 and a report, and goes on as it says", async (command, own) => {
  const { baseURL, requests } = await mockServer(
    (body) => (response) => response.end(dearReply(body.tools ? FINISH : says("None."))),
  );
  const [tasks, out] = [tempFolder(), tempFolder()];
  for (const name of "abc") writeTask(path.join(tasks, name));
  const flags = `--endpoint ${PAID_URL} --model m --sandbox none --local ${tasks} --out ${out} --concurrency 1 --prices 10,10 ${own}`;
  const clm = (...more: string[]) =>
    spawned(process.execPath, [
      ...divertedTo(baseURL),
      packagePath("dist/cli/main.js"),
      command,
      ...flags.split(" "),
      ...more,
    ]);
  const { code, stdout, stderr } = await clm();
  expect([code, requests.length, fs.existsSync(path.join(out, "report.html"))]).toEqual([2, 2, true]);
  expect(stdout + stderr).toMatch(/Paused at the spending cap of \$20 .* higher --max-dollars/);
  expect(await clm("--max-dollars", "100")).toMatchObject({ code: 0 });
});
