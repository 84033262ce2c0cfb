// The loop: roll out, train, load the new weights, validate.

import { defaultsOf, storedForm } from "../../eval/defaults.js";
import { checkFolder } from "../../eval/folder.js";
import type { Problem } from "../../eval/problem.js";
import { openCheckpoint } from "../../model/index.js";
import { ClmError } from "../../support/errors.js";
import { realPath } from "../../support/paths.js";
import { Random } from "../../support/random.js";
import { validate } from "../../support/validate.js";
import { type Codec, loadCodec } from "../../text/index.js";
import { checkPlayed, demonstratedAmong, demonstrating } from "./demonstrations.js";
import { writeDemonstrations, writeExport } from "./export.js";
import {
  type Recipe,
  type RolloutOptions,
  resolveRecipe,
  rolloutSchema,
  type TrainingOptions,
  type TrainingProgress,
  trainingSchema,
} from "./options.js";
import { writeTrainingReport } from "./report.js";
import {
  bestOf,
  compare,
  type ExportCounts,
  type Group,
  type Score,
  type StepResult,
  scoreOf,
  type TrainerMetrics,
  type TrainingResult,
} from "./results.js";
import { type Batch, rollOutGroups, type Sampler } from "./rollouts.js";
import { type Base, checkSplits, findBase, type Splits, setupOf } from "./setup.js";
import { TRAINING, TrainingStore } from "./store.js";
import { checkTrainer, type GradientStep, takeGradientStep } from "./trainer.js";

/** What `exportRollouts` gives. */
export interface ExportResult extends Score, ExportCounts {
  file: string;
}

/** The problems of `step`. Each pass over all of them has an order of its own. */
export function problemsOf<T>(train: readonly T[], step: number, { tasksPerStep, seed }: Recipe): T[] {
  const orders: T[][] = [];
  return Array.from({ length: tasksPerStep }, (_, at) => {
    const place = (step - 1) * tasksPerStep + at;
    const pass = Math.floor(place / train.length);
    orders[pass] ??= new Random(seed, "order", pass).shuffled(train);
    return orders[pass][place % train.length];
  });
}

type Tested = Pick<TrainingResult, "test" | "sinceDemonstrations">;
type Trainer = Pick<GradientStep, "python" | "processes">;

/** An engine and a folder, with the parts of a step. Each part keeps what an earlier process finished. */
class Training {
  #loaded: string | null = null;

  private constructor(
    private readonly options: RolloutOptions & Sampler & { codec: Codec },
    private readonly recipe: Recipe,
    private readonly base: Base,
    private readonly demonstrated: Problem[],
    readonly store: TrainingStore,
  ) {}

  static async open(options: RolloutOptions & { concurrency: number }, splits: Splits): Promise<Training> {
    const out = realPath(options.out);
    const manifest = checkFolder(out, TRAINING);
    const recipe = resolveRecipe(options.recipe, manifest);
    checkSplits(splits, recipe);
    const base = await findBase(options.engine.info, out, options.signal);
    const { info, textOptions } = options.engine;
    const codec = await loadCodec(await openCheckpoint(base.folder, { ...textOptions, weights: false }));
    const sampler = { ...options, codec, defaults: defaultsOf(manifest?.defaults, info) };
    const setup = setupOf(base, recipe, splits, sampler);
    return new Training(
      sampler,
      recipe,
      base,
      demonstratedAmong(options.train, recipe),
      TrainingStore.open(out, setup, storedForm(sampler.defaults, info)),
    );
  }

  modelOf(checkpoint: number): string {
    return checkpoint === 0 && this.demonstrated.length === 0
      ? this.base.folder
      : this.store.modelOf(checkpoint);
  }

  async load(model: string): Promise<void> {
    if (this.#loaded !== model) await this.options.engine.loadWeights(model);
    this.#loaded = model;
  }

  /** Step 0: imitates the demonstrations, if there are any. Later steps treat the result as their base model. */
  async begin(trainer: Trainer): Promise<StepResult> {
    const [step, checkpoint] = [0, 0];
    const { base, demonstrated: problems, options } = this;
    if (problems.length === 0) return { step, checkpoint };
    const batch = { problems, size: 1, key: [this.recipe.seed, "demonstrations"] };
    const groups = await this.#rollOut(step, "demonstrations", base.folder, batch, (problem) =>
      demonstrating(options.engine, options.codec, problem),
    );
    for (const group of groups) checkPlayed(group);
    const rollouts = this.store.pathOf(step, "rollouts.jsonl");
    writeDemonstrations(rollouts, groups, this.recipe);
    await this.#train(step, { ...trainer, model: base.folder, rollouts, imitates: true });
    return { step, checkpoint, demonstrations: scoreOf(groups) };
  }

  /** Rolls out the problems of `step` on the weights of `checkpoint`, and exports them. */
  async collect(step: number, checkpoint: number): Promise<ExportResult> {
    const { recipe } = this;
    const problems = problemsOf(this.options.train, step, recipe);
    const batch = { problems, size: recipe.groupSize, key: [recipe.seed, "rollouts", step] };
    const groups = await this.#rollOut(step, "rollouts", this.modelOf(checkpoint), batch);
    const file = this.store.pathOf(step, "rollouts.jsonl");
    return { file, ...scoreOf(groups), ...writeExport(file, groups, step, recipe) };
  }

  /** Makes the weights of `step` from those of `checkpoint`. */
  async learn(step: number, checkpoint: number, trainer: Trainer): Promise<StepResult> {
    const { file, ...train } = await this.collect(step, checkpoint);
    if (train.segments === 0) return { step, checkpoint, train };
    const metrics = await this.#train(step, {
      ...trainer,
      model: this.modelOf(0),
      rollouts: file,
      previous: checkpoint > 0 ? this.store.checkpointOf(checkpoint) : undefined,
    });
    return { step, checkpoint: step, train, trainer: metrics };
  }

  /** Every checkpoint gets the same random draws, so that differences come from the weights. */
  assess(
    { step, checkpoint }: StepResult,
    phase: "validation" | "test" | "base-test",
    problems: readonly Problem[],
  ): Promise<Group[]> {
    const { samples, seed } = this.recipe;
    const model = phase === "base-test" ? this.base.folder : this.modelOf(checkpoint);
    const key = [seed, phase === "base-test" ? "test" : phase];
    return this.#rollOut(step, phase, model, { problems, size: samples, key });
  }

  /** Compares `best` with the base model, and with the one that had only imitated demonstrations. */
  async test(first: StepResult, best: StepResult, problems: readonly Problem[]): Promise<Tested> {
    const base = first.demonstrations && (await this.assess(first, "base-test", problems));
    const before = await this.assess(first, "test", problems);
    const after = best.step === 0 ? before : await this.assess(best, "test", problems);
    const gained = compare(before, after);
    return base ? { test: compare(base, after), sinceDemonstrations: gained } : { test: gained };
  }

  #train(step: number, own: Omit<GradientStep, "threads" | "recipe" | "out">): Promise<TrainerMetrics> {
    return takeGradientStep({
      ...own,
      threads: this.options.engine.info.threads,
      recipe: this.recipe,
      out: this.store.checkpointOf(step),
      signal: this.options.signal,
      onProgress: this.#reporter(step, "training"),
    });
  }

  async #rollOut(
    step: number,
    phase: TrainingProgress["phase"],
    model: string,
    batch: Omit<Batch, "folder">,
    playerOf?: Sampler["playerOf"],
  ): Promise<Group[]> {
    await this.load(model);
    const folder = this.store.pathOf(step, phase);
    return rollOutGroups(
      { ...batch, folder, onProgress: this.#reporter(step, phase) },
      { ...this.options, playerOf },
    );
  }

  #reporter(step: number, phase: TrainingProgress["phase"]): (done: number, total: number) => void {
    return (done, total) => this.options.onProgress?.({ step, phase, done, total });
  }
}

/** Rolls out the first step and writes its export, for a trainer of your own. It needs no Python. */
export async function exportRollouts(options: RolloutOptions): Promise<ExportResult> {
  const { concurrency } = validate(rolloutSchema, options, "rollout options");
  if (demonstratedAmong(options.train, resolveRecipe(options.recipe)).length > 0) {
    throw new ClmError(
      "INVALID_ARGUMENT",
      "These tasks have demonstrations, which only the trainer can imitate. To export the model's rollouts without them, give --demonstration-passes 0 (demonstrationPasses).",
    );
  }
  const training = await Training.open({ ...options, concurrency }, { train: options.train });
  return training.collect(1, 0).finally(() => training.store.close());
}

/**
 * Trains the engine's model with GRPO, and leaves the engine with the weights that validated best. Calling it
 * again with the same options resumes it, after an abort or a kill, or adds steps.
 */
export async function runTraining(options: TrainingOptions): Promise<TrainingResult> {
  const { concurrency, trainSteps, validateEvery, python, processes } = validate(
    trainingSchema,
    options,
    "training options",
  );
  const { train, development } = options;
  const test = typeof options.test === "function" ? await options.test() : (options.test ?? []);
  await checkTrainer(python);
  const training = await Training.open({ ...options, concurrency }, { train, development, test });
  const { store } = training;
  try {
    const steps = store.readSteps();
    const publish = async (tested: Tested = { test: null }): Promise<TrainingResult> => {
      const { step, checkpoint } = bestOf(steps);
      store.keep(checkpoint, steps[steps.length - 1].checkpoint);
      const best = { step, folder: training.modelOf(checkpoint) };
      const result = { model: options.engine.info.model, steps, best, ...tested };
      await writeTrainingReport(store.folder, result);
      return result;
    };
    for (let step = steps.length; step <= trainSteps; step++) {
      const trainer = { python, processes };
      const result = await (step === 0
        ? training.begin(trainer)
        : training.learn(step, steps[step - 1].checkpoint, trainer));
      if (step % validateEvery === 0 || step === trainSteps)
        result.validation = scoreOf(await training.assess(result, "validation", development));
      store.saveStep(result);
      steps.push(result);
      await publish();
      options.onStep?.(result);
    }
    const best = bestOf(steps);
    const tested = test.length > 0 ? await training.test(steps[0], best, test) : undefined;
    await training.load(training.modelOf(best.checkpoint));
    return await publish(tested);
  } finally {
    store.close();
  }
}
