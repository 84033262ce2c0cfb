import { mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ClmError } from "./errors.js";

/** Runs `action`, and turns a failure of the file system into an error that names the folder. */
export function writing<T>(folder: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    if (cause instanceof ClmError) throw cause;
    const message = `Cannot write the folder ${folder}: ${(cause as Error).message}`;
    throw new ClmError("RECORD_FAILED", message, { cause });
  }
}

/** Makes a new folder in the system's temporary one, which a read-only container may lack, and gives its real path. */
export function temporaryFolder(prefix: string): string {
  try {
    return realpathSync(mkdtempSync(join(tmpdir(), prefix)));
  } catch (cause) {
    const message = `Cannot write in ${tmpdir()}: ${(cause as Error).message}. Name another folder in TMPDIR.`;
    throw new ClmError("RECORD_FAILED", message, { cause });
  }
}
