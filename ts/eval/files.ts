// The small files of an evaluation.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import type { z } from "zod";
import { readTextFile } from "../agent/skill.js";
import { ClmError } from "../errors.js";
import { validate } from "../validate.js";

/** The value that `text` spells. */
export function parseJson(text: string, subject: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new ClmError("INVALID_ARGUMENT", `The ${subject} is not JSON: ${(cause as Error).message}`, {
      cause,
    });
  }
}

/** The checked content of a JSON file. */
export function readJson<Schema extends z.ZodType>(file: string, schema: Schema): z.output<Schema> {
  return validate(schema, parseJson(readTextFile(file, "file"), `file ${file}`), `file ${file}`);
}

/** Writes `file` whole or not at all, as private as a run's record. A long text can come in pieces. */
export function writeFile(file: string, text: string | Iterable<string>): void {
  const draft = `${file}.${randomUUID()}`;
  try {
    fs.mkdirSync(path.dirname(file), { recursive: true, mode: 0o700 });
    fs.writeFileSync(draft, "", { mode: 0o600 });
    for (const piece of typeof text === "string" ? [text] : text) fs.appendFileSync(draft, piece);
    fs.renameSync(draft, file);
  } catch (cause) {
    throw new ClmError("RECORD_FAILED", `Cannot write ${file}: ${(cause as Error).message}`, { cause });
  }
}

/** Whether `folder` is a file, or holds anything but what is `ignored`. */
export function isInUse(folder: string, ignored: (name: string) => boolean = () => false): boolean {
  return (
    fs.existsSync(folder) && (!fs.statSync(folder).isDirectory() || !fs.readdirSync(folder).every(ignored))
  );
}

/** `folder` if it holds one of the files `marks`, or else the folders directly under it that do. */
export function foldersWith(folder: string, marks: readonly string[]): string[] {
  const isMarked = (candidate: string) => marks.some((mark) => fs.existsSync(path.join(candidate, mark)));
  if (isMarked(folder)) return [folder];
  const found = fs
    .readdirSync(folder)
    .sort()
    .map((name) => path.join(folder, name))
    .filter(isMarked);
  if (found.length > 0) return found;
  throw new ClmError(
    "INVALID_ARGUMENT",
    `Neither ${folder} nor any folder directly under it holds ${marks.join(" or ")}.`,
  );
}
