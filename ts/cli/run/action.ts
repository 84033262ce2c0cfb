// What `clm run` does: plan from the flags, connect, run, print.

import fs from "node:fs";
import path from "node:path";
import { isatty } from "node:tty";
import type { Command } from "commander";
import { z } from "zod";
import {
  type AgentEvent,
  type RunResult,
  readRecord,
  resumeRun,
  runAgent,
  runSwarm,
} from "../../agent/index.js";
import {
  checkFollowUp,
  checkRunFolder,
  checkTask,
  checkWorkspace,
  type LiveOptions,
  loadSkill,
  MAX_PEERS,
  newRunFolder,
  resolveSettings,
  SNAPSHOT,
} from "../../agent/toolkit.js";
import { describeCost, STATUS_MEANINGS } from "../../report/words.js";
import { abortError, ClmError } from "../../support/errors.js";
import { tailOf } from "../../support/format.js";
import { quote } from "../../support/quote.js";
import { readTextFile } from "../../support/text-file.js";
import { validate } from "../../support/validate.js";
import { tellOfFidelity } from "../fidelity-notice.js";
import { capOf } from "../options/cap.js";
import { pausedAtCap } from "../pause.js";
import { anchored, connect, interruptible, shapeOf } from "./connect.js";
import { type Conversation, openConversation } from "./conversation.js";
import { hasPipedInput, readStandardInput } from "./input.js";
import { CONNECTION_FLAGS, type Connection, pick, type RunFlags, settingsOf, wordsFor } from "./options.js";
import { printable, RunView } from "./view.js";

/** A run that has been checked as far as it can be before its model is loaded. */
interface Plan {
  out: string;
  connection: Connection;
  /** The flags that differ from the record's. Without them, a later resume would go back to the first model. */
  overrides: string[];
  /** What happened before this process. */
  earlier: AgentEvent[];
  run(live: LiveOptions): Promise<RunResult>;
}

/** The task, or the message for a resumed run, from wherever the command line says that it is. Null if the user leaves first. */
async function firstMessage(
  argument: string | undefined,
  flags: RunFlags,
  conversation: Conversation | null,
): Promise<string | null | undefined> {
  const { resume, taskFile } = flags;
  const refusal = new ClmError(
    "INVALID_ARGUMENT",
    'Give one task: clm run "what to do", clm run - for standard input, --task-file FILE or --resume RUN.',
  );
  if (taskFile !== undefined && argument !== undefined) throw refusal;
  if (taskFile !== undefined) return readTextFile(taskFile, "task file");
  if (argument === "-" && conversation)
    throw new ClmError(
      "INVALID_ARGUMENT",
      "--interactive reads its messages from standard input: leave out -.",
    );
  if (argument === "-") return readStandardInput();
  if (argument !== undefined || resume !== undefined) return argument;
  if (conversation) {
    console.error("Write a task. Ctrl-C stops the agent, and Ctrl-D ends the conversation.");
    return interruptible((signal) => conversation.next(signal));
  }
  const piped = (await hasPipedInput()) ? await readStandardInput() : "";
  if (piped === "") throw refusal;
  return piped;
}

async function planNew(text: string | undefined, flags: RunFlags, given: string[]): Promise<Plan> {
  if (flags.endpoint !== undefined && !given.includes("model")) {
    throw new ClmError("INVALID_ARGUMENT", "--endpoint needs --model, the server's name for the model.");
  }
  validate(z.number().max(MAX_PEERS).optional(), flags.swarm, "--swarm");
  const task = checkTask(text ?? "");
  const workspace = checkWorkspace(flags.workspace ?? ".");
  const out = checkRunFolder(flags.out ?? newRunFolder(), workspace);
  const skill = flags.skill === false ? "" : flags.skill;
  const settings = settingsOf(flags);
  // Faults in these would otherwise show only after a model has been downloaded and loaded.
  loadSkill(skill);
  resolveSettings(settings);
  const shape = await shapeOf(flags.shape);
  const connection = anchored(pick(flags, CONNECTION_FLAGS) as unknown as Connection, workspace);
  const options = {
    ...settings,
    shape,
    workspace,
    out,
    skill,
    snapshot: flags.snapshot,
    metadata: { connection },
  };
  const run = async (live: LiveOptions) => {
    if (flags.swarm) return runSwarm({ ...options, ...live, tasks: Array(flags.swarm).fill(task) });
    const agent = await runAgent({ ...options, ...live, task });
    return { agents: [agent], usage: agent.usage };
  };
  return { out, connection, overrides: [], earlier: [], run };
}

function planResume(message: string | undefined, flags: RunFlags, given: string[]): Plan {
  const { steps } = settingsOf(flags);
  checkFollowUp({ message, steps });
  const out = path.resolve(flags.resume ?? "");
  const { header, events } = readRecord(out);
  const stored = header.metadata?.connection as Connection | undefined;
  if (!stored && !given.includes("model")) {
    throw new ClmError(
      "INVALID_ARGUMENT",
      `A program started this run, with ${header.model}. Name it with --model.`,
    );
  }
  // A key that was named for one host must not follow the run to another.
  const isMoved = given.includes("endpoint") && flags.endpoint !== stored?.endpoint;
  // Nor may a revision or a quantisation follow it to another model.
  const isOtherModel = isMoved || (given.includes("model") && anchored(flags).model !== stored?.model);
  const connection = anchored(
    {
      ...(pick(flags, CONNECTION_FLAGS) as unknown as Connection),
      ...stored,
      ...(isMoved && { apiKeyEnv: undefined }),
      ...(isOtherModel && { revision: undefined, weights: undefined }),
      ...pick(flags, given),
    },
    header.workspace,
  );
  const overrides = wordsFor(pick(connection, given));
  return {
    out,
    connection,
    overrides,
    earlier: events,
    run: (live) => resumeRun({ ...live, out, message, steps }),
  };
}

/** The end of what an agent said is the part that shows where it stopped. */
const LAST_WORDS = 2000;

function printEndings({ agents }: RunResult): void {
  for (const { status, answer, steps, reason } of agents) {
    console.error(`${status} after ${steps} ${steps === 1 ? "step" : "steps"}: ${STATUS_MEANINGS[status]}`);
    if (reason) console.error(printable(reason));
    if (!answer || status === "aborted") continue;
    // Only an answer goes to stdout, where a script would take anything for one.
    if (status === "completed") console.log(process.stdout.isTTY ? printable(answer) : answer);
    else
      console.error(
        `Its last words: ${answer.length > LAST_WORDS ? "…" : ""}${printable(tailOf(answer, LAST_WORDS))}`,
      );
  }
}

function resumeCommand({ out, overrides }: Plan): string {
  return `clm run --resume ${[out, ...overrides].map(quote).join(" ")}`;
}

function printJson({ agents, usage }: RunResult, { out }: Plan): void {
  const results = agents.map(({ messages: _, ...result }) => result);
  console.log(
    JSON.stringify({ ...(results.length === 1 ? results[0] : { agents: results }), usage, out }, null, 2),
  );
}

function printFarewell({ agents, usage }: RunResult, plan: Plan): void {
  const { out } = plan;
  console.error(describeCost(usage));
  console.error(`Report: clm report ${quote(out)}`);
  if (fs.existsSync(path.join(out, SNAPSHOT))) console.error(`Undo: clm restore ${quote(out)}`);
  if (agents.every(({ status }) => status !== "aborted"))
    console.error(`Go on: ${resumeCommand(plan)} "a message"`);
}

/** Does the run of `plan`, and then one more for each message of `conversation`. Gives the exit status. */
async function carryOut(plan: Plan, flags: RunFlags, conversation: Conversation | null): Promise<number> {
  const { out, connection } = plan;
  const view = flags.quiet ? null : new RunView(process.stderr, plan.earlier);
  let isOpen = false;
  const onEvent = (event: AgentEvent) => {
    isOpen = true;
    view?.show(event);
  };
  const offerResume = () => console.error(`Resume: ${resumeCommand(plan)}`);

  async function converse(live: LiveOptions): Promise<RunResult> {
    let isEnded = false;
    const end = () => {
      isEnded = true;
    };
    const endings = conversation?.outlastsInterrupt ? ["SIGTERM"] : ["SIGTERM", "SIGINT"];
    const turn = async (run: Plan["run"]) => {
      for (const name of endings) process.on(name, end);
      const result = await interruptible((signal) => run({ ...live, signal })).finally(() => {
        for (const name of endings) process.off(name, end);
        view?.close();
      });
      if (!flags.json) printEndings(result);
      return result;
    };
    let result = await turn(plan.run);
    while (conversation && !isEnded) {
      const message = await interruptible((signal) => conversation.next(signal));
      if (message === null) break;
      const { steps } = settingsOf(flags);
      result = await turn((each) => resumeRun({ ...each, out, message, steps })).catch((error) => {
        // The conversation outlives a message that is too long.
        if (error?.code !== "PROMPT_TOO_LONG") throw error;
        console.error(error.message);
        return result;
      });
    }
    return result;
  }

  let result: RunResult;
  try {
    const { close, ...live } = await interruptible(async (signal) => {
      const connected = await connect({ ...flags, ...connection }, signal, (line) => view?.say(line));
      if (!signal.aborted) return connected;
      await connected.close();
      throw abortError(signal);
    });
    view?.say(`Recording to ${out}`);
    if (view && (flags.reuse ?? flags.resume) === undefined) tellOfFidelity(live.model);
    result = await converse({ ...live, onEvent, cap: capOf(connection) }).finally(close);
  } catch (error) {
    view?.close();
    if (isOpen) offerResume();
    return pausedAtCap(error);
  }

  (flags.json ? printJson : printFarewell)(result, plan);
  const statuses = result.agents.map(({ status }) => status);
  if (statuses.includes("aborted")) {
    offerResume();
    return 130;
  }
  const goal = readRecord(out).header.settings.openEnded ? "time_limit" : "completed";
  return statuses.every((status) => status === goal) ? 0 : 2;
}

/** Runs or resumes what `command`'s flags describe, and gives the exit status. */
export async function runFromCommandLine(argument: string | undefined, command: Command): Promise<number> {
  const flags = command.opts<RunFlags>();
  const given = CONNECTION_FLAGS.filter((name) => command.getOptionValueSource(name) === "cli");
  const hasNoTask = (argument ?? flags.taskFile ?? flags.resume) === undefined;
  const isInteractive = flags.interactive || (hasNoTask && isatty(0) && !flags.json);
  const conversation = isInteractive ? openConversation() : null;
  try {
    const text = await firstMessage(argument, flags, conversation);
    if (text === null) return 0;
    const plan = await (flags.resume === undefined ? planNew : planResume)(text, flags, given);
    return await carryOut(plan, flags, conversation);
  } finally {
    conversation?.close();
  }
}
