// A training run's folder. Each file appears whole, so what is there says where to resume.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import type { StoredDefaults } from "../../eval/defaults.js";
import { readJson, writeFile } from "../../eval/files.js";
import { type FolderKind, lockFolder, readManifest, refuseChanges } from "../../eval/folder.js";
import type { Lock } from "../../support/lock.js";
import { syncFolder } from "../../support/sync.js";
import { writing } from "../../support/writing.js";
import type { StepResult } from "./results.js";

/** A training run's folder. Its manifest holds the setup. Exports have a version of their own. */
export const TRAINING: FolderKind = { name: "training run", manifest: "training.json", version: 1 };

const [STEP, BEST] = ["step.json", "best"];
const stepSchema = z.looseObject({ step: z.int(), checkpoint: z.int() });

/** All that the results depend on, by a name that an error can give. Values are plain JSON. */
export type Setup = Record<string, unknown>;

/** The one writer of a training run's folder. */
export class TrainingStore {
  private constructor(
    readonly folder: string,
    private readonly held: Lock,
  ) {}

  /** Claims a new folder, or one whose setup agrees with `setup` wherever both say something. */
  static open(folder: string, setup: Setup, defaults?: StoredDefaults): TrainingStore {
    const held = lockFolder(folder);
    try {
      const earlier: Setup = readManifest(folder, TRAINING) ?? {};
      refuseChanges(
        folder,
        TRAINING,
        Object.keys(setup).filter((name) => name in earlier && earlier[name] !== setup[name]),
      );
      const manifest = { ...earlier, ...setup, version: TRAINING.version, defaults };
      writeFile(path.join(folder, TRAINING.manifest), JSON.stringify(manifest, null, 2));
    } catch (error) {
      held.release();
      throw error;
    }
    return new TrainingStore(folder, held);
  }

  pathOf(step: number, ...names: string[]): string {
    return path.join(this.folder, "steps", String(step), ...names);
  }

  /** What the trainer wrote at `step`. Step 0 has one only if it imitated demonstrations. */
  checkpointOf(step: number): string {
    return this.pathOf(step, "checkpoint");
  }

  modelOf(step: number): string {
    return path.join(this.checkpointOf(step), "model");
  }

  /** The steps that have ended. */
  readSteps(): StepResult[] {
    const steps: StepResult[] = [];
    while (fs.existsSync(this.pathOf(steps.length, STEP)))
      steps.push(readJson(this.pathOf(steps.length, STEP), stepSchema));
    return steps;
  }

  saveStep(result: StepResult): void {
    writeFile(this.pathOf(result.step, STEP), JSON.stringify(result, null, 2));
    // `keep` comes next, and removes the checkpoint from which this step would be taken again.
    const own = this.pathOf(result.step);
    writing(own, () => {
      syncFolder(own);
      syncFolder(path.dirname(own));
    });
  }

  /** Links `best`, and then removes every other checkpoint before `latest`, except that of step 0. */
  keep(best: number, latest: number): void {
    writing(this.folder, () => {
      if (fs.existsSync(this.modelOf(best))) {
        const draft = path.join(this.folder, `${BEST}.new`);
        fs.rmSync(draft, { force: true });
        fs.symlinkSync(path.relative(this.folder, this.modelOf(best)), draft);
        fs.renameSync(draft, path.join(this.folder, BEST));
        syncFolder(this.folder);
      }
      for (let step = 1; step < latest; step++)
        if (step !== best) fs.rmSync(this.checkpointOf(step), { recursive: true, force: true });
    });
  }

  close(): void {
    this.held.release();
  }
}
