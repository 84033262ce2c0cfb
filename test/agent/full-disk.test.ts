import { execFile, spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { sized } from "../support/size.js";
import { tempFolder } from "./support.js";

const OWN_MOUNTS = ["--user", "--map-root-user", "--mount"];
const canMount = spawnSync("unshare", [...OWN_MOUNTS, "mount", "-t", "tmpfs", "none", "/tmp"]).status === 0;

test.skipIf(!canMount)(
  "a disk that fills at any point gives RECORD_FAILED and no draft, and the run resumes (needs unshare)",
  async () => {
    const [disk, script] = [tempFolder(), fileURLToPath(new URL("full-disk.ts", import.meta.url))];
    const { stdout } = await promisify(execFile)("unshare", [
      ...[...OWN_MOUNTS, "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', disk],
      ...[process.execPath, "--import", "tsx", script, disk, tempFolder()],
    ]);
    const { tooLarge, filled } = JSON.parse(stdout);
    // One output of the main agent and one of its subagent, each larger than the disk.
    expect(tooLarge).toMatchObject({
      faults: ["RECORD_FAILED", "RECORD_FAILED"],
      drafts: [],
      ends: ["completed", "completed"],
    });
    const stopped = filled.filter(({ faults }) => faults.length > 0);
    expect(stopped.length).toBeGreaterThan(sized(3, 15));
    for (const { faults, drafts, ends } of stopped) {
      expect([faults, drafts, [...new Set(ends)]]).toEqual([["RECORD_FAILED"], [], ["completed"]]);
    }
  },
  120_000,
);
