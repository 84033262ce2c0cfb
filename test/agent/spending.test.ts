// The spending cap of a run. Each call of the endpoint takes a million tokens.

import { expect, test } from "vitest";
import { type AgentOptions, resumeRun, runAgent } from "../../ts/agent/index.js";
import { runEvaluation } from "../../ts/eval/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { problems } from "../learn/evolve-support.js";
import { spawned } from "../learn/support.js";
import { dearReply, divertedTo, PAID_URL, paidEndpoint } from "../support/paid-endpoint.js";
import { FULL } from "../support/size.js";
import { mockServer } from "./mock-server.js";
import { FINISH } from "./script.js";
import { tempFolder } from "./support.js";

const prices = { input: 10, output: 10 };

/** A run without a step limit, which finishes with call number `calls`. */
function setUp(calls: number, baseURL?: string) {
  const { model, bodies } = paidEndpoint(() => (bodies.length < calls ? "true" : FINISH), baseURL);
  const live = { model, out: tempFolder(), sandbox: "none" } as const;
  const run = (more: Partial<AgentOptions>) =>
    runAgent({ ...live, task: "Go.", workspace: tempFolder(), steps: null, ...more });
  return { live, run, bodies };
}

test.each([
  [{}, 20],
  [{ prices }, 2],
])("with %j it pauses after %i calls, until the cap is raised", async (options, calls) => {
  const { live, run, bodies } = setUp(22);
  await expect(run(options)).rejects.toMatchObject({ code: "SPENDING_LIMIT" });
  await expect(resumeRun(live)).rejects.toThrow(/resume with a higher --max-/);
  expect(bodies).toHaveLength(calls);
  expect(await resumeRun({ ...live, cap: { tokens: 22e6 } })).toMatchObject({
    agents: [{ status: "completed" }],
  });
});

test.each([
  [{ steps: 64 }],
  [{ runSeconds: 600 }],
  [{ cap: { tokens: 9e6 } }],
  [{ cap: null }],
  [{}, "http://localhost/v1"],
])("with %j (%s) the default does not apply", async (options, baseURL = undefined) => {
  expect(await setUp(4, baseURL).run({ prices, ...options })).toMatchObject({ status: "completed" });
});

test("an evaluation's cap replaces that of its runs", async () => {
  const options = { problems: problems("set", 1), settings: { steps: null, prices }, cap: { dollars: 50 } };
  expect(await runEvaluation({ ...setUp(4).live, ...options })).toMatchObject([{ status: "completed" }]);
});

test.runIf(FULL)("clm run pauses with status 2, and a resume keeps the cap unless it is raised", async () => {
  const { baseURL, requests } = await mockServer(
    () => (response) => response.end(dearReply(requests.length < 4 ? "true" : FINISH)),
  );
  const clm = (flags: string) =>
    spawned(process.execPath, [
      ...divertedTo(baseURL),
      packagePath("dist/cli/main.js"),
      "run",
      ...flags.split(" "),
    ]);
  const start = `Go. --endpoint ${PAID_URL} --model m --sandbox none --workspace ${tempFolder()} --steps unlimited --prices 10,10`;
  const out = tempFolder();
  expect(await clm(`${start} --out ${out} --max-dollars 5`)).toMatchObject({ code: 2 });
  expect(await clm(`--resume ${out}`)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/cap of \$5\. /),
  });
  expect(await clm(`${start} --out ${tempFolder()}`)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/clm run --resume .*cap of \$20 .* higher --max-dollars/s),
  });
  expect(requests).toHaveLength(3);
  expect(await clm(`--resume ${out} --max-dollars 50`)).toMatchObject({ code: 0 });
});
