// The tasks of examples/rl-context-tasks.mjs, played by scripts.

import path from "node:path";
import { expect, test } from "vitest";
import { type Problem, runTrial } from "../../ts/eval/index.js";
import { type ChatModel, createEngine } from "../../ts/index.js";
import { localSets } from "../../ts/learn/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { FINISH, scripted } from "../agent/script.js";
import { hasBubblewrap, tempFolder } from "../agent/support.js";
import { realModel } from "../support/hub.js";
import { sized } from "../support/size.js";
import { spawned } from "./support.js";

async function generate(...seed: string[]): Promise<Problem[][]> {
  const folder = path.join(tempFolder(), "tasks");
  await spawned(process.execPath, [packagePath("examples/rl-context-tasks.mjs"), folder, ...seed]);
  const { train, development, test } = localSets(folder);
  return [train, development, await test()].map((set) => [...set]);
}

const namesIn = ({ inputs = [] }: Problem) => inputs[0].match(/^\w+(?= has)/gm) ?? [];

/** Makes the edits, asks for the question, and answers it from what is left in the context. */
function play(problem: Problem, edits: (name: string) => string[], plan?: ChatModel["plan"]) {
  const [, fact, name] = /the (\w+) of (\w+)/.exec(problem.inputs?.[1] ?? "") ?? [];
  const moves = [...edits(name), "echo READY_FOR_NEXT_OP"];
  const model = scripted(({ messages }, call) => {
    const context = messages.map(({ content }) => content).join("\n");
    return (
      moves[call] ?? `${FINISH}; echo ${new RegExp(`${name} has.*?the ${fact} is (\\w+)`).exec(context)?.[1]}`
    );
  });
  // The budget is made for SmolLM2's tokens, and the sandbox's short paths.
  const place = plan ? {} : { sandbox: "none" as const, settings: { budget: 2048 } };
  return runTrial(problem, "clm", tempFolder(), { model: { ...model, plan }, skill: "", ...place });
}

test("a seed fixes the tasks, and no name is in two sets", async () => {
  const [sets, same, other] = await Promise.all([generate(), generate("0"), generate("1")]);
  const inputsOf = (all: Problem[][]) => all.flat().map(({ inputs }) => inputs);
  expect(inputsOf(same)).toEqual(inputsOf(sets));
  expect(inputsOf(other)).not.toEqual(inputsOf(sets));
  const names = sets.flatMap((set) => [...new Set(set.flatMap(namesIn))]);
  expect(new Set(names).size).toBe(names.length);
  expect(sets.map((set) => set.filter(({ demonstration }) => demonstration).length)).toEqual([64, 0, 0]);
});

test("keeping the right line scores, and deleting everything does not", async () => {
  const [[problem]] = await generate();
  expect(await play(problem, (name) => [`ctx keep ${name}`])).toMatchObject({ score: 1, edits: 1 });
  expect(await play(problem, () => ["ctx drop old"])).toMatchObject({ score: 0, status: "completed" });
});

test.skipIf(!realModel || !hasBubblewrap)(
  "in SmolLM2's tokens a task overflows unless it is edited, and has room for a needless note",
  { timeout: 600_000 },
  async () => {
    await using engine = await createEngine({ model: realModel as string });
    const context = engine.createContext();
    const plan = context.plan.bind(context);
    for (const problem of (await generate()).flatMap((set) => set.slice(0, sized(1, set.length)))) {
      expect(await play(problem, () => [], plan)).toMatchObject({ score: 0, status: "overflow" });
      const edits = (name: string) => [`ctx keep ${name}`, "ctx note 'I have made room.'"];
      expect(await play(problem, edits, plan)).toMatchObject({ score: 1, edits: 2 });
    }
  },
);
