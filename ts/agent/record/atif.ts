// Exports a run to Harbor's Agent Trajectory Interchange Format.

import { createRequire } from "node:module";
import { packagePath } from "../../support/package-root.js";
import { textOf } from "../../text/chat.js";
import { renderTurns } from "../context/context-file.js";
import { parseObject } from "../context/turns.js";
import { receipt } from "../loop/notices.js";
import type { RunUsage } from "./cost.js";
import type { AgentEvent, ReplyEvent, ResultEvent, StartEvent } from "./events.js";
import { type RunRecord, replay } from "./record.js";
import type { AgentState } from "./state.js";

/** One step of a trajectory. Fields are ATIF's. */
export interface AtifStep {
  step_id: number;
  timestamp: string;
  source: "system" | "user" | "agent";
  message: string;
  reasoning_content?: string;
  tool_calls?: { tool_call_id: string; function_name: string; arguments: Record<string, unknown> }[];
  observation?: {
    results: {
      source_call_id?: string;
      content?: string;
      subagent_trajectory_ref?: { trajectory_id: string }[];
    }[];
  };
  metrics?: Record<string, unknown>;
  is_copied_context?: boolean;
  extra?: Record<string, unknown>;
}

/** One agent's history. Fields are ATIF's. */
export interface AtifTrajectory {
  schema_version: "ATIF-v1.7";
  session_id: string;
  trajectory_id: string;
  agent: { name: string; version: string; model_name: string; tool_definitions: unknown[] };
  steps: AtifStep[];
  final_metrics: Record<string, unknown>;
  extra: Record<string, unknown>;
  subagent_trajectories?: AtifTrajectory[];
}

type Draft = Omit<AtifStep, "step_id" | "timestamp">;

/** A step after which the context is the pinned prompt and the agent's turns. The file alone lacks the calls' ids. */
function replacement(type: string, message: string, agent: AgentState): Draft {
  const messages = agent.messages(agent.turns).map(({ provider, ...sent }) => sent);
  return {
    source: "system",
    message,
    observation: { results: [{ content: renderTurns(agent.turns) }] },
    extra: { context_management: { type, boundary: "replace", messages } },
  };
}

function startSteps({ pinned, turns, parent }: StartEvent, agent: AgentState): Draft[] {
  const prompts = pinned.map(
    (message): Draft => ({ source: message.role === "user" ? "user" : "system", message: textOf(message) }),
  );
  if (turns.length === 0) return prompts;
  if (!parent)
    return [...prompts, replacement("injection", "An example that the model did not write.", agent)];
  return [
    ...prompts,
    { ...replacement("injection", "Forked from the parent.", agent), is_copied_context: true },
  ];
}

function replyStep({ turn: { message }, usage }: ReplyEvent): Draft {
  return {
    source: "agent",
    message: textOf(message),
    reasoning_content: message.reasoning_content ?? undefined,
    tool_calls: message.tool_calls?.map(({ id, function: call }) => ({
      tool_call_id: id,
      function_name: call.name,
      arguments: parseObject(call.arguments) ?? {},
    })),
    metrics: {
      prompt_tokens: usage.promptTokens,
      completion_tokens: usage.generatedTokens,
      cached_tokens: usage.prefixTokens + usage.movedTokens,
      cost_usd: usage.dollars ?? undefined,
      extra: { moved_tokens: usage.movedTokens, flops: usage.flops, estimated: usage.estimated },
    },
  };
}

function finalMetrics(usage: RunUsage, steps: number): Record<string, unknown> {
  return {
    total_prompt_tokens: usage.promptTokens,
    total_completion_tokens: usage.generatedTokens,
    total_cached_tokens: usage.prefixTokens + usage.movedTokens,
    total_cost_usd: usage.dollars ?? undefined,
    total_steps: steps,
    extra: { flops: usage.flops, flops_rule: usage.flopsRule },
  };
}

/** Collects one agent's steps. It sees each event after the state has. */
class Steps {
  readonly list: AtifStep[] = [];
  /** Receipts of the running reply's edits. */
  #receipts: string[] = [];
  /** Subagents that the running call has started. */
  readonly started: string[] = [];

  constructor(private readonly agent: AgentState) {}

  add(event: AgentEvent): void {
    const timestamp = new Date(event.at).toISOString();
    for (const draft of this.#drafts(event))
      this.list.push({ step_id: this.list.length + 1, timestamp, ...draft });
  }

  #drafts(event: AgentEvent): Draft[] {
    if (event.type === "start") return startSteps(event, this.agent);
    if (event.type === "reply") return [replyStep(event)];
    if (event.type === "result") return this.#result(event);
    if (event.type === "notice" || event.type === "input") return [{ source: "user", message: event.text }];
    if (event.type === "follow-up" && event.text) return [{ source: "user", message: event.text }];
    if (event.type === "aside") {
      const { purpose, question, usage } = event;
      return [{ source: "system", message: event.text, extra: { side_call: { purpose, question, usage } } }];
    }
    if (event.type === "rewrite") {
      return [replacement("compaction", `Rewritten: ${event.before} -> ${event.after} tokens.`, this.agent)];
    }
    return event.type === "rollback" ? [replacement("pruning", event.text, this.agent)] : [];
  }

  #result({ edit }: ResultEvent): Draft[] {
    const { running, lastResult: message } = this.agent;
    const references = this.started.splice(0).map((trajectory_id) => ({ trajectory_id }));
    const step = this.list[this.list.findLastIndex(({ source }) => source === "agent")];
    step.observation ??= { results: [] };
    step.observation.results.push({
      source_call_id: message.tool_call_id,
      content: textOf(message),
      ...(references.length > 0 && { subagent_trajectory_ref: references }),
    });
    if (edit?.outcome === "applied") this.#receipts.push(receipt(edit));
    if (running.length > 0 || this.#receipts.length === 0) return [];
    return [replacement("compaction", this.#receipts.splice(0).join("\n"), this.agent)];
  }
}

/** One trajectory for the main agent, or for each peer of a swarm, with its subagents' inside. */
export function toAtif(record: RunRecord): AtifTrajectory[] {
  const { version } = createRequire(import.meta.url)(packagePath("package.json"));
  const { id, model, tools } = record.header;
  const steps = new Map<string, Steps>();
  const state = replay(record, (event, run) => {
    if (event.type === "start") {
      steps.set(event.agent, new Steps(run.agent(event.agent)));
      if (event.parent) steps.get(event.parent.agent)?.started.push(event.agent);
    }
    if ("agent" in event) steps.get(event.agent)?.add(event);
  });
  const trajectory = (agent: AgentState): AtifTrajectory => {
    const list = steps.get(agent.id)?.list ?? [];
    const children = state.childrenOf(agent.id).map(trajectory);
    return {
      schema_version: "ATIF-v1.7",
      session_id: id,
      trajectory_id: agent.id,
      agent: { name: "clm-engine", version, model_name: model, tool_definitions: tools },
      steps: list,
      final_metrics: finalMetrics(state.usageOf(agent), list.length),
      extra: { status: agent.status, answer: agent.end?.answer },
      ...(children.length > 0 && { subagent_trajectories: children }),
    };
  };
  return state.roots.map(trajectory);
}
