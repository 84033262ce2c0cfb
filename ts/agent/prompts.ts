// The pinned prompt. Every token here is paid for on every call.

import { FINISH_MARKER, WAIT_MARKER } from "./markers.js";
import type { Settings } from "./settings.js";

/** The system prompt. It is the same for every agent of a run whose file has the same path, so they share it. */
export function systemPrompt(contextPath: string, settings: Settings, skill: string): string {
  const folder = contextPath.slice(0, contextPath.lastIndexOf("/"));
  const finishing = settings.openEnded
    ? "The task has no finish line: keep improving the result until you are stopped."
    : `When the task is done, run this, with your final answer printed after the marker:
echo ${FINISH_MARKER}; echo "your answer"`;
  const gate =
    settings.gate === "shrink" ? "An edit must make the context smaller." : "An edit must fit the limit.";
  const subagents = `# Subagents
Write a brief to ${folder}/SUBCTX_1.txt (any number) to start a subagent in the same workspace. To fork yourself, copy $LIVE_CTX there and add the brief as a last turn. Deleting the file cancels it. \`echo ${WAIT_MARKER} 1\` holds that command's result until it has ended and names the file with its answer.`;
  return [
    `You work on a task by calling tools; every reply must call one. bash starts in the workspace. The directory and exported variables carry over; background processes do not. A command is stopped after ${settings.commandSeconds} s.
${finishing}`,
    `# Your context is a file
Everything after the task is mirrored to ${contextPath} ($LIVE_CTX). Each turn there begins with a line like [[CTX_TURN 7 role=tool]], and keeps its number. Whatever a command leaves in that file is all that you will remember: delete turns, shorten them, or add your own under [[CTX_TURN role=notes]]. The running command and its result are added afterwards. ${gate} A reply that only edits and prints nothing costs no step.
Each result ends with the size of your context and its limit. Past the limit, ${settings.overflowRetries === null ? "the run ends" : "your newest turns are lost"}.
To undo edit N: echo '[[CTX_UNDO N]]' > "$LIVE_CTX"`,
    ...(settings.subagents > 0 ? [subagents] : []),
    ...(skill ? [skill] : []),
  ].join("\n\n");
}

const SUBAGENT_RULES = `You cannot start subagents. The parent sees only the answer that you print after echo ${FINISH_MARKER}.`;

/** The task of a subagent that starts from a brief. */
export function briefPrompt(brief: string): string {
  return `You are a subagent. ${SUBAGENT_RULES} The parent agent, not the user, wrote this brief:\n\n${brief}`;
}

/** What a fork is told, after the turns that it was given. */
export const FORK_NOTICE = `[You are now a subagent, forked from the agent that wrote the turns above. Do only what the last of them asks. ${SUBAGENT_RULES}]`;

/** The task of one peer of a swarm. */
export function peerPrompt(task: string, index: number, peers: number): string {
  return `${task}\n\nYou are agent ${index + 1} of ${peers} that work in this workspace at the same time. Coordinate through files, and do not undo the others' work.`;
}
