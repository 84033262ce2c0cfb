import { z } from "zod";
import { validate } from "../support/validate.js";
import type { Message } from "../text/chat.js";
import type { FollowUp } from "./loop/follow-up.js";
import type { ChatModel, ContextSource } from "./models/model.js";
import type { Cap } from "./models/spending.js";
import type { RunUsage } from "./record/cost.js";
import type { AgentEvent, AgentStatus } from "./record/events.js";
import type { Sandbox } from "./sandbox/types.js";
import type { SettingsInput } from "./settings.js";
import type { AgentTool } from "./tools/toolbox.js";

/** What a record cannot hold, and so is given both to start a run and to resume it. */
export interface LiveOptions {
  /** An engine, or anything with a context's `chat`, such as `openAICompatible(...)`. */
  model: ChatModel | ContextSource;
  /** Where commands run. `bubblewrap` by default; `none` gives them all your rights. */
  sandbox?: "bubblewrap" | "none" | Sandbox;
  /** The workspace was made for this run, as an evaluation's is: no file in it is hidden, and none is saved. */
  disposable?: boolean;
  /** Tools beside `bash`. */
  tools?: AgentTool[];
  /** Called with each event once it is on record. */
  onEvent?(event: AgentEvent): void;
  /** Stops the run with the status `aborted`. With `out`, it can be resumed. */
  signal?: AbortSignal;
  /** Pauses the run with SPENDING_LIMIT. Off loopback, a run with no limit on steps or time has one by default. */
  cap?: Cap | null;
}

/** What a new run takes, beside its task. */
export interface StartOptions extends LiveOptions, SettingsInput {
  /** The folder that commands work in. The current one by default. */
  workspace?: string;
  /** A SKILL.md, its folder, or the text itself. It replaces the default skill; "" gives none. */
  skill?: string;
  /** A new or empty folder, outside the workspace, for the record. Without it none is kept. */
  out?: string;
  /** Whether to save the workspace's files first, for `clm restore`. True. */
  snapshot?: boolean;
  /** JSON data of your own, kept in the record's header. */
  metadata?: Record<string, unknown>;
}

/** The options of `runAgent`. */
export interface AgentOptions extends StartOptions {
  task: string;
  /** User messages that arrive one at a time, each when the model asks. The run ends after the last. */
  inputs?: readonly string[];
}

/** The largest swarm. */
export const MAX_PEERS = 256;

/** The options of `runSwarm`. */
export interface SwarmOptions extends StartOptions {
  /** One for each peer. */
  tasks: string[];
}

/** The options of `resumeRun`. */
export interface ResumeOptions extends LiveOptions, FollowUp {
  /** The folder of the run. */
  out: string;
  /** The same that it was started with. */
  inputs?: readonly string[];
}

/** How one agent's work ended. */
export interface AgentResult {
  status: AgentStatus;
  /** What the finishing command printed after the marker; else the last thing that the model said. */
  answer: string;
  /** Why it stalled, and what may help; or, after an overflow, how the model refused a prompt as too long. */
  reason?: string;
  /** The context at the end, pinned prompt included. */
  messages: Message[];
  /** Its own calls and its subagents'. */
  usage: RunUsage;
  steps: number;
  /** The same as the run's. Only `runAgent` gives it. */
  undo?: RunResult["undo"];
}

/** How a run ended. */
export interface RunResult {
  /** The one agent, or a swarm's peers in the order of their tasks. */
  agents: AgentResult[];
  usage: RunUsage;
  /** If a run without `out` changed or removed files: the folder from which `restoreRun` brings them back. */
  undo?: string;
}

function having(...methods: string[]): (value: unknown) => boolean {
  return (value) =>
    methods.some((name) => typeof (value as Record<string, unknown> | null)?.[name] === "function");
}

const schema = z.object({
  model: z.custom(having("chat", "createContext"), "expected an engine, or an object with a chat method"),
  sandbox: z
    .custom(
      (value) => value === "bubblewrap" || value === "none" || having("open")(value),
      'expected "bubblewrap", "none", or an object with an open method',
    )
    .optional(),
  disposable: z.boolean().optional(),
  snapshot: z.boolean().optional(),
  onEvent: z.function().optional(),
  signal: z.instanceof(AbortSignal).optional(),
  workspace: z.string().min(1).optional(),
  skill: z.string().optional(),
  inputs: z.array(z.string().min(1)).optional(),
  out: z.string().min(1).optional(),
  metadata: z.record(z.string(), z.unknown()).optional(),
});

/** Checks the options that are not settings. */
export function checkOptions(options: StartOptions): void {
  validate(schema, options, "agent options");
}

/** Checks the text of a task. */
export function checkTask(task: string): string {
  return validate(z.string().regex(/\S/, "expected some text"), task, "task");
}
