import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { lock } from "../ts/support/lock.js";

const IN_USE = expect.objectContaining({ code: "RUN_IN_USE" });
const CONTAINER = ["unshare", "--user", "--map-root-user", "--pid", "--net", "--kill-child"];
const hasNamespaces = spawnSync("unshare", [...CONTAINER.slice(1), "true"]).status === 0;

function newFolder() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "clm-lock-"));
  onTestFinished(() => fs.rmSync(folder, { recursive: true }));
  return folder;
}

/** A process that tries the lock whenever it is asked, and keeps it. */
function rival(folder: string, prefix: string[] = []) {
  const script = `
    import { lock } from "${new URL("../ts/support/lock.ts", import.meta.url)}";
    console.log("ready");
    process.stdin.on("data", () => {
      try { lock(process.argv[1]); console.log("held"); } catch (error) { console.log(error.code); }
    });`;
  const node = [process.execPath, "--import", "tsx", "--input-type=module"];
  const [program, ...args] = [...prefix, ...node, "-e", script, folder];
  const child = spawn(program as string, args);
  onTestFinished(() => void child.kill("SIGKILL"));
  const lines = readline.createInterface(child.stdout)[Symbol.asyncIterator]();
  const ready = lines.next();
  return {
    ready,
    async ask() {
      await ready;
      child.stdin.write("\n");
      return (await lines.next()).value;
    },
    async kill() {
      child.kill("SIGKILL");
      await once(child, "close");
    },
  };
}

test("a folder has one holder, by whatever path, and is left as it was found", () => {
  const folder = newFolder();
  const alias = path.join(newFolder(), "alias");
  fs.symlinkSync(folder, alias);
  const first = lock(folder);
  expect(() => lock(alias)).toThrow(IN_USE);
  first.release();
  const second = lock(alias);
  first.release();
  expect(() => lock(folder)).toThrow(IN_USE);
  second.release();
  expect(fs.readdirSync(folder)).toEqual([]);
});

test.skipIf(!hasNamespaces)(
  "it holds between containers, where both are process 1 (needs unshare)",
  async () => {
    const folder = newFolder();
    const [first, second] = [rival(folder, CONTAINER), rival(folder, CONTAINER)];
    expect([await first.ask(), await second.ask()]).toEqual(["held", "RUN_IN_USE"]);
    expect(() => lock(folder)).toThrow(IN_USE);
  },
);

test("of those who find a killed holder's lock together, one gets it", async () => {
  const folder = newFolder();
  const rivals = Array.from({ length: 4 }, () => rival(folder));
  await Promise.all(rivals.map(({ ready }) => ready));
  fs.symlinkSync("1", path.join(folder, "lock"));
  while (rivals.length > 0) {
    const answers = await Promise.all(rivals.map(({ ask }) => ask()));
    expect(answers.toSorted()).toEqual([...rivals.slice(1).map(() => "RUN_IN_USE"), "held"]);
    await rivals.splice(answers.indexOf("held"), 1)[0]?.kill();
  }
  lock(folder).release();
  expect(fs.readdirSync(folder)).toEqual([]);
});

test.skipIf(process.platform !== "linux")("a child does not inherit it (needs /proc)", () => {
  const folder = newFolder();
  const held = lock(folder);
  const { stdout } = spawnSync("ls", ["-l", "/proc/self/fd", `/proc/${process.pid}/fd`], {
    encoding: "utf8",
  });
  held.release();
  expect(stdout.split(folder)).toHaveLength(2);
});

test("a folder that cannot be locked is named", () => {
  const missing = path.join(newFolder(), "missing");
  expect(() => lock(missing)).toThrow(
    expect.objectContaining({ code: "RECORD_FAILED", message: expect.stringContaining(missing) }),
  );
});

test("a folder that was named by mistake keeps its own files of the lock's names", () => {
  const folder = newFolder();
  fs.symlinkSync("host:+123", path.join(folder, "lock"));
  fs.writeFileSync(path.join(folder, "writer.lock"), "another program's");
  lock(folder).release();
  expect(fs.readdirSync(folder).sort()).toEqual(["lock", "writer.lock"]);
});
