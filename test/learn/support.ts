import { execFile } from "node:child_process";
import fs from "node:fs";
import type { Problem } from "../../ts/eval/index.js";
import type { ExportedSegment } from "../../ts/learn/index.js";
import { checkTrainer } from "../../ts/learn/rl/trainer.js";

/** A Python that has the trainer's packages. Without one, the tests that need it skip. CI names one. */
export const python = process.env.CLM_TEST_TRAINER_PYTHON ?? "";
if (python) await checkTrainer(python);

/** A problem whose score is a number from its sampling seed, so that a group's rewards differ. */
export function lottery(task: string, more: Partial<Problem> = {}): Problem {
  return {
    source: "local",
    task,
    level: "all",
    seed: 0,
    pressure: null,
    instruction: `Do ${task}.`,
    grade: async ({ record }) => ({ score: ((record.header.settings.seed ?? 0) % 100) / 100 }),
    ...more,
  };
}

export function readLines<Row = ExportedSegment>(text: string): Row[] {
  return text.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
}

export const readExport = (file: string) => readLines(fs.readFileSync(file, "utf8"));

/** The entries of `column` for the tokens that were generated. */
export function generated(line: ExportedSegment, column: "tokens" | "logprobs" | "advantages" | "editMask") {
  return line[column].filter((_, at) => line.mask[at]);
}

export function spawned(file: string, args: string[]) {
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(file, args, { env: { ...process.env, OMP_NUM_THREADS: "1" } }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? error?.signal ?? 0, stdout, stderr }),
    );
  });
}
