// The ways to start a run, and to take one up again.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { z } from "zod";
import { ClmError } from "../support/errors.js";
import { realPath } from "../support/paths.js";
import { validate } from "../support/validate.js";
import type { Message } from "../text/chat.js";
import { Meter } from "./context/meter.js";
import { checkFollowUp, concerns, followUpEvent } from "./loop/follow-up.js";
import { OPENING } from "./loop/guidance.js";
import { digestOf } from "./loop/inputs.js";
import { peerPrompt, systemPrompt } from "./loop/prompts.js";
import type { RunScope } from "./loop/scope.js";
import { drive, redactorOf, resultOf } from "./loop/session.js";
import { type ChatModel, modelName } from "./models/model.js";
import {
  type AgentOptions,
  type AgentResult,
  checkOptions,
  checkTask,
  type LiveOptions,
  MAX_PEERS,
  type ResumeOptions,
  type RunResult,
  type StartOptions,
  type SwarmOptions,
} from "./options.js";
import { RECORD_VERSION, type RunHeader, type StartEvent } from "./record/events.js";
import { RecordWriter, readRecord, replay } from "./record/record.js";
import { RunState } from "./record/state.js";
import { bubblewrap } from "./sandbox/bubblewrap.js";
import { noSandbox } from "./sandbox/none.js";
import type { Sandbox } from "./sandbox/types.js";
import { resolveSettings } from "./settings.js";
import { loadSkill } from "./skill.js";
import { STRATEGIES } from "./strategies/index.js";
import { Toolbox } from "./tools/toolbox.js";
import { readInstructions } from "./workspace/instructions.js";
import { checkRunFolder, checkWorkspace } from "./workspace/paths.js";

/** The sandbox that the option names. */
export function chooseSandbox(choice: LiveOptions["sandbox"] = "bubblewrap"): Sandbox {
  if (choice === "bubblewrap") return bubblewrap();
  return choice === "none" ? noSandbox : choice;
}

/** The event that starts an agent on `task`, provided that the task fits. */
async function startEvent(run: RunScope, agent: string, task: string, model: ChatModel): Promise<StartEvent> {
  const { settings, tools } = run;
  const pinned: Message[] = [
    { role: "system", content: systemPrompt(run, agent) },
    { role: "user", content: run.redact(task) },
  ];
  const limit = settings.budget - settings.reserve;
  const { tokens } = await new Meter(model, 1).measure({ messages: pinned, tools: tools.definitions });
  if (tokens > limit) {
    throw new ClmError(
      "PROMPT_TOO_LONG",
      `The task, skill${run.state.header.instructions ? ", AGENTS.md" : ""} and system prompt take ${tokens} tokens, and the budget leaves ${limit}. Raise the budget, or put long material in a file in the workspace.`,
    );
  }
  const turns = settings.guided && run.inputs.length > 0 ? OPENING : [];
  return { type: "start", agent, pinned, turns, limit, steps: settings.steps, scale: 1 };
}

/** Starts one agent for each entry of `tasks`, which are keyed by the agents' names. */
async function start(
  tasks: Map<string, string>,
  options: StartOptions,
  inputs: readonly string[] = [],
): Promise<RunResult> {
  checkOptions(options);
  const {
    model,
    sandbox: choice,
    tools: own,
    onEvent,
    signal,
    cap,
    workspace,
    skill,
    out,
    metadata,
    disposable,
    snapshot = true,
    ...given
  } = options;
  const settings = resolveSettings(given, model.info);
  const strategy = STRATEGIES[settings.strategy];
  const [sandbox, tools] = [chooseSandbox(choice), new Toolbox(own, strategy.tools)];
  const header: RunHeader = {
    type: "run",
    version: RECORD_VERSION,
    id: randomUUID(),
    model: modelName(model.info) ?? "unknown",
    workspace: checkWorkspace(workspace ?? "."),
    sandbox: sandbox.name,
    settings,
    skill: redactorOf(model)(loadSkill(skill ?? strategy.skill ?? "")),
    tools: tools.definitions,
    inputs: digestOf(inputs),
    metadata,
  };
  const folder = checkRunFolder(out ?? path.join(os.tmpdir(), `clm-${header.id}`), header.workspace);
  const writer = out === undefined ? null : RecordWriter.create(folder);
  const opening = async (run: RunScope, models: ChatModel[]) => {
    if (settings.agentsFile) {
      // A token has about four bytes, in Chinese as in English, so this is a quarter of the limit.
      const bytes = settings.budget - settings.reserve;
      header.instructions =
        run.redact(readInstructions(header.workspace, run.session.hidden ?? [], bytes)) || undefined;
    }
    const starts = [...tasks].map(([agent, task], index) => startEvent(run, agent, task, models[index]));
    return [header, ...(await Promise.all(starts))];
  };
  try {
    const state = new RunState(header);
    return await drive({
      model,
      onEvent,
      signal,
      cap,
      disposable,
      takesSnapshot: snapshot && !disposable,
      state,
      sandbox,
      tools,
      inputs,
      folder,
      writer,
      peers: tasks.size,
      hasUnlimitedSteps: settings.steps === null,
      opening,
    });
  } finally {
    if (writer) writer.close();
    // Commands can leave folders that cannot be emptied, which is no reason to lose the result.
    else await fs.promises.rm(folder, { recursive: true, force: true }).catch(() => {});
  }
}

/**
 * Works on `task` with a model that manages its own context, until it finishes or reaches a limit.
 * Limits and aborts give a `status`; bad options and a model that fails reject with a `ClmError`.
 */
export async function runAgent(options: AgentOptions): Promise<AgentResult> {
  checkOptions(options);
  const { task, inputs, ...rest } = options;
  const { agents, undo } = await start(new Map([["main", checkTask(task)]]), rest, inputs);
  return { ...agents[0], ...(undo && { undo }) };
}

/** Runs one peer agent for each task, side by side in one workspace, each with its own context file. */
export async function runSwarm(options: SwarmOptions): Promise<RunResult> {
  checkOptions(options);
  const { tasks, ...rest } = options;
  validate(z.array(z.string()).min(1).max(MAX_PEERS), tasks, "tasks");
  const prompts = tasks.map((task, index) => peerPrompt(checkTask(task), index, tasks.length));
  return start(new Map(prompts.map((prompt, index) => [`peer-${index + 1}`, prompt])), rest);
}

/**
 * Takes up the run in `out` where it stopped, with its own settings, and repeats no command that had
 * started. Give it the same tools and kind of sandbox. A run that has ended goes on if it is given a
 * `message` or, unless it has completed, `steps`; otherwise it gives its result again.
 */
export async function resumeRun(options: ResumeOptions): Promise<RunResult> {
  checkOptions(options);
  const followUp = checkFollowUp(options);
  const folder = realPath(validate(z.string(), options.out, "run folder"));
  const { header } = readRecord(folder);
  const { strategy } = resolveSettings(header.settings);
  const { inputs = [] } = options;
  const [sandbox, tools] = [
    chooseSandbox(options.sandbox),
    new Toolbox(options.tools, STRATEGIES[strategy].tools),
  ];
  const writer = RecordWriter.reopen(folder);
  try {
    // Read again, now that no one else can add to it.
    const state = replay(readRecord(folder));
    const followed = state.roots.filter((agent) => concerns(followUp, agent));
    if (followed.length === 0 && state.roots.every((agent) => agent.end)) return resultOf(state);
    if (sandbox.name !== header.sandbox) {
      throw new ClmError(
        "INVALID_ARGUMENT",
        `The run used the sandbox "${header.sandbox}". Resume it with that.`,
      );
    }
    if (!tools.matches(header.tools)) {
      const names = header.tools.map((tool) => tool.function.name).join(", ");
      throw new ClmError("INVALID_ARGUMENT", `The run had other tools (${names}). Resume it with the same.`);
    }
    if (digestOf(inputs) !== header.inputs) {
      throw new ClmError(
        "INVALID_ARGUMENT",
        "The run had other inputs. Resume it with the same; for a run of clm eval, repeat that command.",
      );
    }
    checkRunFolder(folder, checkWorkspace(header.workspace));
    const opening = async (run: RunScope, [model]: ChatModel[]) => [
      { type: "resume" as const },
      ...(await Promise.all(followed.map((agent) => followUpEvent(followUp, agent, run, model)))),
    ];
    const { steps = header.settings.steps } = followUp;
    return await drive({
      ...options,
      takesSnapshot: false,
      state,
      sandbox,
      tools,
      inputs,
      folder,
      writer,
      peers: state.roots.length,
      hasUnlimitedSteps: state.roots.some(
        (agent) => (followed.includes(agent) ? steps : agent.stepLimit) === null,
      ),
      opening,
    });
  } finally {
    writer.close();
  }
}
