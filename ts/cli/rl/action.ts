// What `clm rl` does.

import path from "node:path";
import { chooseDevice } from "../../device/budget.js";
import type { Engine } from "../../engine/client/engine.js";
import { checkFolder } from "../../eval/folder.js";
import {
  RECIPE_FIELDS,
  type Recipe,
  resolveRecipe,
  type TrainingOptions,
  type TrainingProgress,
} from "../../learn/rl/options.js";
import { conclusionsOf, describeImitation, formatReward, PAGE, rowsOf } from "../../learn/rl/report.js";
import { missingIn, type StepResult } from "../../learn/rl/results.js";
import { checkTrainable } from "../../learn/rl/setup.js";
import { TRAINING } from "../../learn/rl/store.js";
import { checkTrainer } from "../../learn/rl/trainer.js";
import { exportRollouts, runTraining } from "../../learn/rl/training.js";
import type { Split } from "../../learn/sets.js";
import { formatTable } from "../../support/format.js";
import { connected, type EvalFlags, print, progressOf } from "../eval/action.js";
import { setsFrom } from "../learn-sets.js";
import { pick } from "../run/options.js";

/** An engine would take all of a GPU's free memory, and leave the trainer none. */
const GPU_CACHE_BYTES = 4 * 2 ** 30;

/** Everything that commander parses. */
export interface RlFlags
  extends EvalFlags,
    Split,
    Partial<Recipe>,
    Pick<TrainingOptions, "trainSteps" | "validateEvery" | "python" | "processes"> {
  exportOnly?: boolean;
}

function describeStep(result: StepResult): string {
  const { step, demonstrations, train, trainer, validation } = result;
  const missing = missingIn(result);
  const parts = [
    demonstrations && describeImitation(demonstrations),
    train && `reward ${train.reward.toFixed(3)}, ${train.flops.toExponential(2)} FLOPs`,
    train && !trainer && "no update, since no group's rewards differed",
    validation && `validation ${formatReward(validation)}`,
    missing > 0 && `${missing} rollouts missing`,
  ];
  return `step ${step}: ${parts.filter(Boolean).join(", ")}`;
}

/** Says when each quarter of a phase has ended. */
function quarters(say: (line: string) => void): (progress: TrainingProgress) => void {
  return ({ step, phase, done, total }) => {
    if (Math.floor((4 * done) / total) > Math.floor((4 * (done - 1)) / total))
      say(`step ${step} ${phase} ${done}/${total}`);
  };
}

/** `clm rl`. It gives the exit status. */
export async function run(flags: RlFlags): Promise<number> {
  const { exportOnly, trainSteps, validateEvery, python, processes } = flags;
  // Faults in these would otherwise show only after a model has been downloaded and loaded.
  const recipe = pick(flags, RECIPE_FIELDS);
  resolveRecipe(recipe);
  checkFolder(flags.out, TRAINING);
  const makeSets = setsFrom(flags);
  // Nobody should install a trainer for weights that it cannot take. A model that is not found can wait.
  await checkTrainable(flags).catch((error) => {
    if (error?.code !== "MODEL_NOT_FOUND") throw error;
  });
  if (!exportOnly) await checkTrainer(python);

  const sharesGpu = !exportOnly && chooseDevice(flags.device ?? "auto").backend === "cuda";
  const cacheBytes = flags.cacheBytes ?? (sharesGpu ? GPU_CACHE_BYTES : undefined);
  const say = progressOf(flags);
  return connected({ ...flags, cacheBytes, seed: undefined }, async (connection) => {
    const { model, out, settings, skill, sandbox, tools, concurrency, signal } = connection;
    const sets = makeSets(connection);
    const options = {
      engine: model as Engine,
      out,
      recipe,
      settings,
      skill,
      sandbox,
      tools,
      concurrency,
      signal,
      onProgress: quarters(say),
    };
    if (exportOnly) {
      const result = await exportRollouts({ ...options, train: sets.train });
      say(
        `${result.segments} segments of ${result.groups} groups whose rewards differ, ${result.missing} rollouts missing`,
      );
      print(flags, result, result.file);
      return 0;
    }
    const onStep = (step: StepResult) => say(describeStep(step));
    const result = await runTraining({
      ...options,
      ...sets,
      trainSteps,
      validateEvery,
      python,
      processes,
      onStep,
    });
    print(flags, result, [formatTable(rowsOf(result.steps), 0), "", ...conclusionsOf(result)].join("\n"));
    say(`Report: ${path.resolve(out, PAGE)}`);
    return 0;
  });
}
