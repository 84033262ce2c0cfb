// A task on standard input.

import { once } from "node:events";
import fs from "node:fs";
import { ClmError } from "../../support/errors.js";
import { decodeText } from "../../support/text-file.js";

const MAX_BYTES = 2 ** 24;
const SILENCE_MS = 1000;

/**
 * Whether standard input brings a task that `-` has not announced. A shell's pipe or file does. A program that
 * starts us leaves a socket open whether or not it means to write, so that has to speak up.
 */
export async function hasPipedInput(): Promise<boolean> {
  const entry = fs.fstatSync(0);
  if (!entry.isSocket()) return entry.isFIFO() || entry.isFile();
  try {
    await once(process.stdin, "readable", { signal: AbortSignal.timeout(SILENCE_MS) });
    return true;
  } catch {
    process.stdin.destroy();
    return false;
  }
}

/** All of standard input, as text. */
export async function readStandardInput(): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes <= MAX_BYTES) continue;
    throw new ClmError(
      "INVALID_ARGUMENT",
      `Standard input holds over ${MAX_BYTES / 2 ** 20} MiB. Put long material in a file in the workspace.`,
    );
  }
  return decodeText(Buffer.concat(chunks), "text on standard input");
}
