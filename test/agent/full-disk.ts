// Runs with a small disk of its own at argv[2]. Fills it during runs, and prints as JSON how each fared.

import fs from "node:fs";
import path from "node:path";
import { type AgentEvent, readRecord, resumeRun, runAgent } from "../../ts/agent/index.js";
import { hasRecord } from "../../ts/agent/record/record.js";
import type { ChatRequest } from "../../ts/text/chat.js";
import { sized } from "../support/size.js";
import { FINISH, scripted, writeContext } from "./script.js";

const [disk, workspace] = process.argv.slice(2);
const [out, filler] = [path.join(disk, "run"), path.join(disk, "filler")];

function fill(): void {
  try {
    fs.writeFileSync(filler, Buffer.alloc(2 ** 21));
  } catch {
    // As far as it goes.
  }
}

/** The main agent prints, edits and starts a subagent, which prints too. */
async function trial(bytes: number, fillAfter: number) {
  const print = `head -c ${bytes} /dev/zero | tr '\\0' x`;
  const delegate = `echo Print. > "$(dirname "$LIVE_CTX")/SUBCTX_1.txt"; echo WAIT_FOR_SUBAGENTS`;
  const [main, sub] = [[print, writeContext("note"), delegate], [print]];
  const next = ({ messages }: ChatRequest) =>
    (String(messages[1].content).startsWith("You are a subagent") ? sub : main).shift() ?? FINISH;
  const live = { out, model: scripted(next), sandbox: "none" as const };
  const start = (onEvent?: (event: AgentEvent) => void) =>
    runAgent({ ...live, task: "The task.", workspace, onEvent });

  let events = 0;
  if (fillAfter === 0) fill();
  let attempt: Promise<unknown> = start(() => void (++events === fillAfter && fill()));
  const [faults, drafts]: string[][] = [[], []];
  while (faults.length < 5) {
    const error = await attempt.then(
      () => null,
      (thrown) => thrown,
    );
    if (!error) break;
    faults.push(error.code);
    const names = fs.readdirSync(out, { recursive: true, encoding: "utf8" });
    drafts.push(...names.filter((name) => /\.[\da-f-]{36}$|\.new$/.test(name)));
    fs.rmSync(filler, { force: true });
    attempt = hasRecord(out) ? resumeRun(live) : start();
  }
  const ends = readRecord(out).events.flatMap((event) => (event.type === "end" ? [event.status] : []));
  for (const each of [out, filler]) fs.rmSync(each, { recursive: true, force: true });
  return { faults, drafts, ends, events };
}

const tooLarge = await trial(2 ** 21, -1);
const { events } = await trial(20_000, -1);
const filled = [];
for (let after = 0; after < events; after += sized(4, 1)) filled.push(await trial(20_000, after));
console.log(JSON.stringify({ tooLarge, filled }));
