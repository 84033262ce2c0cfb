// The agent's second face: what evaluation, learning, reports and the commands need beyond index.ts.
// The package does not export it, so it may change in any release.

export { textOf } from "../text/chat.js";
export { renderTurns } from "./context/context-file.js";
export { Exchange } from "./context/exchange.js";
export { Meter } from "./context/meter.js";
export { describeCall, type Turn, toMessages } from "./context/turns.js";
export { checkFollowUp } from "./loop/follow-up.js";
export { FINISH_MARKER, READY_MARKER } from "./loop/markers.js";
export { gauge, receipt } from "./loop/notices.js";
export { redactorOf } from "./loop/session.js";
export { branch, type ModelInfo, modelName, openContext } from "./models/model.js";
export { Allowance, isAtCap } from "./models/spending.js";
export { checkOptions, checkTask, type LiveOptions, MAX_PEERS } from "./options.js";
export { accountFor, addUsage, dollarsOf, NO_USAGE } from "./record/cost.js";
export type { OutputEvent, RunHeader, StepEvent } from "./record/events.js";
export { hasRecord, LOG, replay, SCRATCH } from "./record/record.js";
export { relocateRun } from "./record/relocate.js";
export { type AgentState, RunState } from "./record/state.js";
export { chooseSandbox } from "./run.js";
export { runProcess } from "./sandbox/process.js";
export {
  LATER_SETTINGS,
  PRESETS,
  type Prices,
  resolveSettings,
  type Settings,
  type SettingsInput,
} from "./settings.js";
export { loadSkill } from "./skill.js";
export { STRATEGIES } from "./strategies/index.js";
export { callFault } from "./tools/malformed.js";
export { MAX_OUTPUT_BYTES, runCommand } from "./tools/shell.js";
export {
  checkRunFolder,
  checkWorkspace,
  newRunFolder,
} from "./workspace/paths.js";
export { SNAPSHOT } from "./workspace/snapshot.js";
