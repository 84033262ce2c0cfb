// `clm evolve` as a process, against mock endpoints. These tests need the build in dist/.

import { type ChildProcess, execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { packagePath } from "../../ts/support/package-root.js";
import { type Body, mockServer } from "../agent/mock-server.js";
import { FINISH, type Move } from "../agent/script.js";
import { tempFolder } from "../agent/support.js";
import { FULL } from "../support/size.js";
import { filesIn, says, writeTask } from "./evolve-support.js";

let child: ChildProcess;

function clm(flags: string, env: NodeJS.ProcessEnv = {}) {
  const args = [packagePath("dist/cli/main.js"), "evolve", ...flags.split(" ")];
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    child = execFile(process.execPath, args, { env: { ...process.env, ...env } }, (error, stdout, stderr) =>
      resolve({ code: error?.signal ?? error?.code ?? 0, stdout, stderr }),
    );
  });
}

/** Flags for two tasks in each set. */
function smallEvolution(baseURL: string): { flags: string; out: string } {
  const [tasks, out] = [tempFolder(), tempFolder()];
  for (const set of ["train", "development", "test"])
    for (const name of ["a", "b"]) writeTask(path.join(tasks, set, name));
  const search = "--candidates 1 --patience 1 --repeats 2 --concurrency 1";
  return {
    flags: `--endpoint ${baseURL} --model m --sandbox none --local ${tasks} ${search} --out ${out}`,
    out,
  };
}

const hasSkill = ({ messages }: Body) => String(messages[0].content).includes("Touch done.");

/** Proposes one skill, and solves a task only when it has that skill. */
function answer(body: Body): Move {
  if (!body.tools) return says("<skill>Touch done.</skill>");
  return hasSkill(body) ? `touch done; ${FINISH}` : FINISH;
}

test.runIf(FULL)(
  "killed in the search, in a proposal and in the test, it resumes and scores no test run twice",
  async () => {
    const answered: string[] = [];
    const isTest = (run: string) => run.includes("Task test/");
    const moments = [
      (run: string) => run.includes("Task development/b"),
      (run: string) => run.startsWith("proposal"),
      (run: string) => run.includes("Task train/") && run.includes("new skill"),
      (run: string) => isTest(run) && answered.filter(isTest).length === 3,
    ];
    const { baseURL } = await mockServer((body) => {
      const run = body.tools
        ? `${body.messages[1].content} ${hasSkill(body) ? "new" : "old"} skill ${body.seed}`
        : `proposal ${body.seed}`;
      if (!moments[0]?.(run)) return answered.push(run) && answer(body);
      moments.shift();
      return () => void child.kill("SIGKILL");
    });
    const { flags, out } = smallEvolution(baseURL);
    for (let kills = 0; kills < 4; kills++) expect((await clm(flags)).code).toBe("SIGKILL");

    const { code, stdout, stderr } = await clm(`${flags} --json`);
    expect([code, JSON.parse(stdout)]).toMatchObject([
      0,
      {
        status: "done",
        start: { development: { score: 0 }, test: { score: 0, graded: 4 } },
        chosen: { text: "Touch done.", development: { score: 1 }, test: { score: 1, graded: 4 } },
        spent: { agent: { calls: 16 }, proposer: { calls: 2 } },
      },
    ]);
    expect(stderr).toMatch(/^s1 test-2 \[2\/2\] b all seed 0: 1\.000 \(spent [\d,]+ tokens\)$/m);
    expect(await clm(`${flags} --quiet`)).toEqual({
      code: 0,
      stdout: expect.stringMatching(/^development +s1 \(chosen\) +1\.000.*^test +s1 \(chosen\) +1\.000/ms),
      stderr: "",
    });
    expect([answered.length, new Set(answered).size, answered.filter(isTest).length]).toEqual([18, 18, 8]);
    expect(fs.readFileSync(path.join(out, "SKILL.md"), "utf8")).toMatch(
      /^---\nname: .*\n---\nTouch done\.\n$/s,
    );
  },
);

test("each key goes to its own endpoint alone, and into no file; the cap gives status 2", async () => {
  const env = { AGENT_PASS: "sk-agent-0123456789", WRITER_PASS: "sk-writer-0123456789" };
  const agent = await mockServer((body) => `env; ${answer(body)}`);
  const writer = await mockServer(() =>
    says(`<skill>Touch done. ${env.AGENT_PASS} ${env.WRITER_PASS}</skill>`),
  );
  const { flags, out } = smallEvolution(agent.baseURL);
  const assisted = `${flags} --api-key-env AGENT_PASS --proposer big --proposer-endpoint ${writer.baseURL} --proposer-api-key-env WRITER_PASS --prices 1,1 --proposer-prices 2,8`;
  expect(await clm(`${assisted} --max-dollars 0.0001`, env)).toMatchObject({
    code: 2,
    stdout: expect.stringMatching(/^test +s0 .* not scored.*Paused at the spending cap/ms),
  });
  expect(agent.requests).toHaveLength(1);

  const { code, stdout, stderr } = await clm(`${assisted} --json`, env);
  expect([code, JSON.parse(stdout).chosen]).toMatchObject([0, { id: "s1", author: { model: "big" } }]);
  const sent = [agent, writer].map(({ requests }) => [
    ...new Set(requests.map(({ headers, body }) => `${body.model} ${headers.authorization}`)),
  ]);
  expect(sent).toEqual([[`m Bearer ${env.AGENT_PASS}`], [`big Bearer ${env.WRITER_PASS}`]]);
  const bodies = [...agent.requests, ...writer.requests].map(({ body }) => body);
  expect(JSON.stringify([filesIn(out), bodies, stdout, stderr])).not.toContain("0123456789");
});

test.runIf(FULL)("a proposer shares the agent's key only on the agent's endpoint", async () => {
  const [agent, other] = [await mockServer(answer), await mockServer(answer)];
  for (const place of ["", ` --proposer-endpoint ${other.baseURL}`]) {
    const { flags } = smallEvolution(agent.baseURL);
    await clm(`${flags} --rounds 1 --repeats 1 --api-key-env PASS --proposer big${place}`, {
      PASS: "sk-agent-0123456789",
    });
  }
  const keys = [agent, other].map(({ requests }) =>
    requests.filter(({ body }) => body.model === "big").map(({ headers }) => headers.authorization),
  );
  expect(keys).toEqual([["Bearer sk-agent-0123456789"], [undefined]]);
});

test.each([
  ["--max-dollars 5", /needs --prices/],
  ["--train 10001", /train: Too big/],
  ["--screens 6,x", /whole number/],
  ["--proposer-endpoint http://127.0.0.1:1/v1", /need its name, as --proposer/],
])("%s is refused before a model is loaded", async (flags, message) => {
  const { code, stderr } = await clm(`--model /no/such/model --out ${tempFolder()} ${flags}`);
  expect([code, stderr]).toEqual([1, expect.stringMatching(message)]);
});
