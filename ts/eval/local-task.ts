// A task as a folder: an instruction, starting files, and a verifier that prints a reward.

import { createHash } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { z } from "zod";
import {
  checkTask,
  Exchange,
  replay,
  resolveSettings,
  runCommand,
  type SettingsInput,
} from "../agent/toolkit.js";
import { ClmError } from "../support/errors.js";
import { oneLine, tailOf } from "../support/format.js";
import { realFolder } from "../support/paths.js";
import { quote } from "../support/quote.js";
import { Stopper } from "../support/signals.js";
import { readTextFile } from "../support/text-file.js";
import { discard, filling, foldersWith, readJson } from "./files.js";
import type { Attempt, Grade, Problem } from "./problem.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const texts = z.array(z.string().regex(/\S/, "expected some text")).min(1).optional();
const configSchema = z.strictObject({
  settings: z.record(z.string(), z.unknown()).default({}),
  verifierSeconds: z.number().positive().max(2_000_000).default(600),
  inputs: texts,
  demonstration: texts,
});

/** Runs the verifier in the workspace, with a /tmp and a copy of its files that the agent never saw. */
async function verify(folder: string, script: string, seconds: number, attempt: Attempt): Promise<Grade> {
  const root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "clm-verifier-")));
  const [tmp, own] = [path.join(root, "tmp"), path.join(root, "verifier")];
  const stopper = new Stopper<"output">(attempt.signal, seconds * 1000);
  try {
    fs.mkdirSync(tmp);
    await fs.promises.cp(folder, own, { recursive: true, dereference: true });
    const session = await attempt.sandbox.open({ workspace: attempt.workspace, tmp, disposable: true });
    const exchange = new Exchange(own, session.mountOf(own));
    exchange.write("verify.sh", `${script}\n`);
    const { end } = replay(attempt.record).agent("main");
    exchange.write(".answer", end?.status === "completed" ? end.answer : "");
    const [file, answer, errors] = ["verify.sh", ".answer", ".stderr"].map((name) =>
      quote(exchange.pathOf(name)),
    );
    const { text, exitCode } = await runCommand(
      `CLM_ANSWER_FILE=${answer} bash ${file} 2> ${errors}`,
      session,
      exchange,
      stopper,
    ).finally(() => session.close?.());
    const last = text.trim().split("\n").at(-1)?.trim() ?? "";
    const isReward = NUMBER.test(last) && Number.isFinite(Number(last));
    if (isReward && exitCode === 0 && !stopper.reason) return { score: Number(last) };
    const said = exchange.read(".stderr", 2 ** 20);
    const detail = oneLine(`${last} ${said && "text" in said ? tailOf(said.text, 300) : ""}`, 400);
    const fault = stopper.reason
      ? `was cut off (${stopper.reason})`
      : exitCode
        ? `ended with status ${exitCode}`
        : "printed no number on its last line";
    return { score: null, reason: `The verifier ${fault}. ${detail}`.trim() };
  } finally {
    stopper.release();
    await discard(root);
  }
}

/** A digest of all the files under `folders`. */
function digestOf(folders: string[]): string {
  const hash = createHash("sha256");
  for (const folder of folders.filter((each) => fs.existsSync(each))) {
    for (const name of fs.readdirSync(folder, { recursive: true, encoding: "utf8" }).sort()) {
      const file = path.join(folder, name);
      const entry = fs.statSync(file, { throwIfNoEntry: false });
      if (!entry) throw new ClmError("INVALID_ARGUMENT", `${file} is a link that leads nowhere.`);
      if (entry.isFile()) hash.update(`${name}\0${entry.size}\0`).update(fs.readFileSync(file));
    }
  }
  return hash.digest("hex");
}

/** Among many tasks, an error must say whose settings are at fault. */
function checkSettings(settings: SettingsInput, file: string): SettingsInput {
  try {
    resolveSettings(settings);
    return settings;
  } catch (cause) {
    if (!(cause instanceof ClmError)) throw cause;
    throw new ClmError(cause.code, `In the settings of ${file}: ${cause.message}`, { cause });
  }
}

function readTask(folder: string, seeds: readonly number[]): Problem[] {
  const [files, verifier, configFile] = ["files", "verifier", "task.json"].map((name) =>
    path.join(folder, name),
  );
  const instruction = checkTask(readTextFile(path.join(folder, "instruction.md"), "instruction"));
  const script = readTextFile(path.join(verifier, "verify.sh"), "verifier");
  const config = fs.existsSync(configFile) ? readJson(configFile, configSchema) : configSchema.parse({});
  const settings = checkSettings(config.settings, configFile);
  const version = digestOf([files, verifier]);
  return seeds.map((seed) => ({
    source: "local",
    task: path.basename(folder),
    level: "all",
    seed,
    pressure: null,
    instruction,
    inputs: config.inputs,
    demonstration: config.demonstration,
    version,
    settings,
    async prepare(workspace) {
      if (fs.existsSync(files))
        await fs.promises.cp(files, workspace, { recursive: true, dereference: true });
    },
    grade: (attempt) => filling(os.tmpdir(), () => verify(verifier, script, config.verifierSeconds, attempt)),
  }));
}

/** `folder` if it is a task, or the tasks directly under it. No file is opened. */
export function taskFolders(folder: string): string[] {
  return foldersWith(realFolder(folder, "task"), ["instruction.md"]);
}

/** The task in `folder`, or those in the folders directly under it, once for each seed. */
export function loadLocalTasks(folder: string, seeds: readonly number[] = [0]): Problem[] {
  return taskFolders(folder).flatMap((task) => readTask(task, seeds));
}
