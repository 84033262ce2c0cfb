import { LIMIT_RULE, type Strategy } from "./strategy.js";

/** Append only. */
export const base: Strategy = {
  explain: () => `# Your context only grows\nEvery message, reply and result stays in it. ${LIMIT_RULE}`,
};
