export { evolve } from "./evolve.js";
export type { Cap, EvolveOptions, Sets } from "./options.js";
export { renderEvolution } from "./report.js";
export { contextBenchSets, localSets, type Split } from "./sets.js";
export { type Evolution, type EvolutionStatus, formatEvolution, type SkillSummary } from "./summary.js";
