// Runs one tool call and shapes what it printed.

import { headOf, tailOf } from "../../support/format.js";
import { Stopper, unlessAborted } from "../../support/signals.js";
import { type ToolCall, textOf } from "../../text/chat.js";
import { renderTurns } from "../context/context-file.js";
import { maxFileBytes } from "../context/edits.js";
import { CONTEXT_FILE } from "../context/exchange.js";
import { parseObject } from "../context/turns.js";
import { inputsLeft, inputsOf } from "../loop/inputs.js";
import { FINISH_MARKER, findEcho, READY_MARKER, WAIT_MARKER } from "../loop/markers.js";
import { cutOffNote } from "../loop/notices.js";
import type { AgentScope } from "../loop/scope.js";
import type { Output } from "../record/events.js";
import { withCtx } from "./ctx.js";
import { watched } from "./hidden-failure.js";
import { runCommand } from "./shell.js";
import type { AgentTool } from "./toolbox.js";

const COPY_NOTE = "[a copy of your context file, left out]";

async function runTool(
  tool: AgentTool,
  args: Record<string, unknown>,
  workspace: string,
  signal: AbortSignal,
) {
  try {
    const value = await unlessAborted((async () => tool.run(args, { signal, workspace }))(), signal);
    return { text: typeof value === "string" ? value : (JSON.stringify(value) ?? ""), exitCode: 0 };
  } catch (error) {
    return { text: signal.aborted ? "" : String(error), exitCode: 1 };
  }
}

/** Printing the file would double the context. */
function withoutCopies(text: string, { run, state, exchange }: AgentScope): string {
  if (!run.strategy.hasContextFile || !text.includes("[[CTX_TURN")) return text;
  const found = exchange.read(CONTEXT_FILE, maxFileBytes(state));
  return [renderTurns(state.turns), found && "text" in found ? found.text : ""]
    .map((copy) => copy.trimEnd())
    .filter((copy) => copy.length > COPY_NOTE.length)
    .sort((a, b) => b.length - a.length)
    .reduce((rest, copy) => rest.replaceAll(copy, COPY_NOTE), text);
}

/** The head and tail of a long text; the whole goes to a file. */
function clip(text: string, { run, state, exchange }: AgentScope): string {
  const { outputCharacters } = run.settings;
  if (text.length <= outputCharacters) return text;
  const name = `output-${state.running[0].id + state.running.length}.txt`;
  exchange.write(name, text);
  const half = Math.floor(outputCharacters / 2);
  const [head, tail] = [headOf(text, half), tailOf(text, half)];
  const note = `[${text.length - head.length - tail.length} characters left out; the whole is in ${exchange.pathOf(name)}]`;
  return `${head}\n${note}\n${tail}`;
}

/** `output` with what its command signalled. `printed` is all that it printed. */
function withSignals(output: Output, command: string, printed: string, scope: AgentScope): Output {
  const { run, state } = scope;
  const mayFinish = !run.settings.openEnded || state.start.parent;
  const finish = mayFinish ? findEcho(FINISH_MARKER, command, printed) : null;
  const wait = findEcho(WAIT_MARKER, command, printed);
  const left = inputsLeft(scope);
  const mayAsk = run.settings.guided ? left > 0 : inputsOf(scope).length > 0;
  const asks = mayAsk && command.includes(READY_MARKER);
  const ready = asks && output.exitCode === 0 && findEcho(READY_MARKER, command, printed) !== null;
  const notes = [
    finish &&
      left > 0 &&
      `[Not finished: ${left} more to come. For the next operation, run: echo ${READY_MARKER}]`,
    asks &&
      !ready &&
      `[No new operation: echo ${READY_MARKER} must be a statement of its own, in a command that succeeds.]`,
  ];
  return {
    ...output,
    text: [output.text, ...notes].filter(Boolean).join("\n"),
    ...(finish &&
      left === 0 && { answer: finish.after || textOf(state.running[0].message).trim() || finish.before }),
    ...(wait && { waitFor: wait.numbers }),
    ...(ready && { ready }),
  };
}

async function execute(
  { function: { name } }: ToolCall,
  args: Record<string, unknown>,
  scope: AgentScope,
  stopper: Stopper<"output">,
): Promise<{ text: string; exitCode: number }> {
  const { run, state, exchange } = scope;
  const tool = run.tools.find(name);
  if (tool) return runTool(tool, args, run.state.header.workspace, stopper.signal);
  const ofStrategy = run.strategy.tools?.find((candidate) => candidate.name === name);
  if (ofStrategy) return { text: await ofStrategy.run(args, scope), exitCode: 0 };
  const bash = (command: string) => runCommand(command, run.session, exchange, stopper);
  const command = String(args.command);
  if (run.strategy.shell) return run.strategy.shell(command, bash, scope);
  if (!run.strategy.hasContextFile) return bash(command);
  const script = watched(command, exchange);
  const task = `${state.task}\n${state.latestMessage ?? ""}`;
  return bash(run.settings.ctx ? withCtx(script, task, exchange) : script);
}

/** Runs `call`. Whatever is wrong with it is its output, for the model to read. */
export async function runCall(call: ToolCall, scope: AgentScope): Promise<Output> {
  const { run, state } = scope;
  if (state.waiting.some(({ text }) => text !== undefined))
    return { text: "[This call was not run: the user has sent a new message.]", exitCode: null, ms: 0 };
  const args = parseObject(call.function.arguments) ?? {};
  const fault = run.tools.fault(call.function.name, args);
  if (fault) {
    const hint =
      state.lastReply?.finishReason === "length" ? " Your reply was too long and was cut off." : "";
    return { text: `[This call was not run: ${fault}.${hint}]`, exitCode: null, ms: 0 };
  }

  const stopper = new Stopper<"output">(scope.signal, run.settings.commandSeconds * 1000);
  const began = performance.now();
  const ran = await execute(call, args, scope, stopper)
    .catch((error) => {
      // A side call that failed can leave its command waiting.
      stopper.stop("interrupted");
      throw error;
    })
    .finally(() => stopper.release());
  const ms = Math.round(10 * (performance.now() - began)) / 10;

  const cutOff = stopper.reason;
  const printed = run.redact(ran.text);
  const shown = clip(withoutCopies(printed, scope), scope).replace(/[\0\p{Surrogate}]/gu, "\uFFFD");
  const status = cutOff
    ? cutOffNote(cutOff, run.settings)
    : ran.exitCode
      ? `[exit status ${ran.exitCode}]`
      : "";
  const text = [shown.replace(/\n$/, ""), status].filter(Boolean).join("\n");
  if (cutOff) return { text, exitCode: null, ms, cutOff };
  const output = { text, exitCode: ran.exitCode, ms };
  return call.function.name === "bash" ? withSignals(output, String(args.command), printed, scope) : output;
}
