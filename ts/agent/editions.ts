// What differs between the editions of the prompt and the results. A stored run keeps the one that it began with.

/** One value of the setting `wording`. */
export interface Edition {
  /** The prompt states the reply's cap, the steps and the lack of network. */
  statesLimits: boolean;
  /** Each result gives its turn's number. */
  numbersTurns: boolean;
  /** The prompt has commands that edit the context. */
  hasRecipes: boolean;
  /** The prompt opens with `ctx`, not with the file. A small model that reads of the file first only searches it. */
  leadsWithCtx: boolean;
  /** Orders describe a command in words, since a small model would copy a placeholder as it stands. */
  describesCommands: boolean;
  /** An input waits for room to be worked on, and not only until it fits. */
  holdsForRoom: boolean;
  /** A reply without a call is told to ask for an input even after the last. */
  asksPastLastInput: boolean;
  /** A model that rambles must make each reply one call. */
  curbsRambling: boolean;
}

const first: Edition = {
  statesLimits: false,
  numbersTurns: false,
  hasRecipes: false,
  leadsWithCtx: false,
  describesCommands: false,
  holdsForRoom: false,
  asksPastLastInput: true,
  curbsRambling: false,
};
const second: Edition = { ...first, statesLimits: true, numbersTurns: true, hasRecipes: true };
const third: Edition = {
  ...second,
  leadsWithCtx: true,
  describesCommands: true,
  holdsForRoom: true,
  asksPastLastInput: false,
  curbsRambling: true,
};

/** The editions, by `wording`. */
export const EDITIONS = { 1: first, 2: second, 3: third };
