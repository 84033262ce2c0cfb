import fs from "node:fs";
import path from "node:path";
import { Command } from "commander";
import { expect, test, vi } from "vitest";
import { runSwarm } from "../../ts/agent/index.js";
import { register } from "../../ts/cli/report.js";
import { scripted } from "../agent/script.js";
import { tempFolder } from "../agent/support.js";

/** Runs `clm report` and gives what it printed. */
async function report(...args: string[]): Promise<string> {
  const program = new Command();
  register(program);
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  try {
    await program.parseAsync(["report", ...args], { from: "user" });
    return log.mock.calls[0][0];
  } finally {
    log.mockRestore();
  }
}

async function swarmRun(): Promise<string> {
  const out = tempFolder();
  await runSwarm({ model: scripted([]), tasks: ["a", "b"], workspace: tempFolder(), sandbox: "none", out });
  return out;
}

test("the page goes into the run's folder, and --json gives the figures", async () => {
  const out = await swarmRun();
  expect(JSON.parse(await report(out, "--json"))).toMatchObject({
    files: [path.join(out, "report.html")],
    usage: { calls: 2 },
    agents: [{ id: "peer-1", status: "completed" }, { id: "peer-2" }],
  });
  expect(fs.readFileSync(path.join(out, "report.html"), "utf8")).toContain("<h2>peer-2</h2>");
});

test("--atif writes a trajectory for each peer", async () => {
  const files = (await report(await swarmRun(), "--atif")).split("\n");
  expect(files.map((file) => JSON.parse(fs.readFileSync(file, "utf8")).trajectory_id)).toEqual([
    "peer-1",
    "peer-2",
  ]);
});

test("a folder that is no run, and a target that would overwrite the record, are refused", async () => {
  const out = await swarmRun();
  await expect(report(tempFolder())).rejects.toMatchObject({ code: "INVALID_RECORD" });
  await expect(report(out, "--out", path.join(out, "events.jsonl"))).rejects.toThrow("must end in .html");
});
