// A workspace's AGENTS.md: what its owners tell every agent that works there.

import fs from "node:fs";
import path from "node:path";
import { StringDecoder } from "node:string_decoder";
import { ClmError } from "../../support/errors.js";
import { isWithin, realPath } from "../../support/paths.js";
import { readTextFile } from "../../support/text-file.js";

const NAME = "AGENTS.md";
const MAX_BYTES = 2 ** 24;

/**
 * Up to `bytes` of the file; "" if there is none. A repository can make it a link, and the text goes to the
 * model's host, so a link counts only if it leads to a file that commands could read too.
 */
export function readInstructions(workspace: string, hidden: readonly string[], bytes: number): string {
  // Capitals sort first.
  const name = fs
    .readdirSync(workspace)
    .sort()
    .find((each) => each.toLowerCase() === NAME.toLowerCase());
  if (!name || !fs.existsSync(path.join(workspace, name))) return "";
  const file = realPath(path.join(workspace, name));
  const isPrivate =
    !isWithin(file, workspace) ||
    path.relative(workspace, file).split(path.sep).includes(".git") ||
    hidden.some((secret) => isWithin(file, secret));
  const entry = fs.statSync(file);
  if (isPrivate || !entry.isFile()) return "";
  const whole = Buffer.from(read(file, entry.size));
  // The decoder holds back a character that the cut divides.
  const text = new StringDecoder().write(whole.subarray(0, bytes));
  return whole.length <= bytes ? text : `${text}\n[The rest is in ${name}.]`;
}

/** Nobody named this file, so a refusal also says how to do without it. */
function read(file: string, size: number): string {
  try {
    if (size > MAX_BYTES) throw new Error(`${file} is over ${MAX_BYTES / 2 ** 20} MiB. Shorten it.`);
    return readTextFile(file, "workspace's instruction file");
  } catch (cause) {
    const message = `${(cause as Error).message} To run without it, give --no-agents-file (agentsFile: false).`;
    throw new ClmError("INVALID_ARGUMENT", message, { cause });
  }
}
