// What `clm bench fidelity` leaves behind for a checkpoint: each finished case, and the gate's verdict on `suffix`.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { z } from "zod";
import { fidelityFolder, recallVerdict, rememberVerdict } from "../engine/client/verdicts.js";
import { packagePath } from "../support/package-root.js";
import { writing } from "../support/writing.js";
import { applyGate, type CaseOutcomes, type CaseStore, type GatedRow, gatedRows } from "./fidelity.js";

const { version } = createRequire(import.meta.url)(packagePath("package.json"));

const outcome = z.object({
  right: z.boolean(),
  stale: z.boolean(),
  kl: z.number(),
  movedTokens: z.number(),
  computedTokens: z.number(),
});
const entry = z.object({ key: z.string(), outcomes: z.array(z.array(outcome)) });

/** Null for a line that a crash or a full disk cut short. */
function readEntry(line: string): z.output<typeof entry> | null {
  try {
    return entry.parse(JSON.parse(line));
  } catch {
    return null;
  }
}

/**
 * A line for each case, under a digest of all that it asked. So a run resumes, a larger one builds on a smaller, and
 * other probes, policies or releases find nothing of each other's.
 */
export class CaseJournal implements CaseStore {
  readonly #folder: string;
  readonly #known = new Map<string, CaseOutcomes>();

  /** Throws RECORD_FAILED now, and not hours later, if it cannot write. With `fresh` it recalls nothing. */
  constructor(identity: string, fresh = false) {
    this.#folder = fidelityFolder(identity);
    const text = writing(this.#folder, () => {
      fs.mkdirSync(this.#folder, { recursive: true });
      return fs.readFileSync(this.#file, { encoding: "utf8", flag: "a+" });
    });
    for (const found of fresh ? [] : text.split("\n").map(readEntry))
      if (found) this.#known.set(found.key, found.outcomes);
  }

  get #file(): string {
    return path.join(this.#folder, "cases.jsonl");
  }

  async recallOr(asked: unknown, measure: () => Promise<CaseOutcomes>): Promise<CaseOutcomes> {
    const key = createHash("sha256")
      .update(JSON.stringify([version, asked]))
      .digest("hex");
    const known = this.#known.get(key);
    if (known) return known;
    const outcomes = await measure();
    // The break goes first, so that a line that was cut short spoils no other.
    writing(this.#folder, () => fs.appendFileSync(this.#file, `\n${JSON.stringify({ key, outcomes })}`));
    this.#known.set(key, outcomes);
    return outcomes;
  }
}

/** What a run means for the agent's default. */
export interface Conclusion {
  /** What this run made the checkpoint's verdict. Null if it left that as it was. */
  remembered: "passed" | "failed" | null;
  words: string;
}

/** Why `rows` can pass `suffix` on nothing; null if they can. */
function shortfallOf(rows: GatedRow[]): string | null {
  const own = gatedRows(rows, "suffix");
  if (own.length === 0) return "it did not run suffix on the gate's probes as the agent presents them";
  const { uncountedKinds } = applyGate(rows, "suffix");
  if (uncountedKinds.length > 0)
    return `exact got too few cases right of ${uncountedKinds.join(", ")}. Run every kind, with more --cases`;
  // Where nothing moves, as in too small a cache, `suffix` is `exact` and proves nothing.
  const unmoved = own.filter(({ movedCases, cases }) => movedCases < cases / 2).map(({ kind }) => kind);
  return unmoved.length > 0
    ? `suffix moved nothing in most cases of ${unmoved.join(", ")}. Try more --cache-bytes`
    : null;
}

/** Remembers the verdict on `suffix`, if `rows` give one. A pass overturns only a failure of no more cases. */
export async function conclude(identity: string, rows: GatedRow[]): Promise<Conclusion> {
  const { passed, failedKinds } = applyGate(rows, "suffix");
  const shortfall = shortfallOf(rows);
  if (shortfall && failedKinds.length === 0)
    return { remembered: null, words: `This run does not change the agent's default: ${shortfall}.` };
  const [{ cases }, earlier] = [gatedRows(rows, "suffix")[0], await recallVerdict(identity)];
  if (passed && earlier?.verdict === "failed" && earlier.cases > cases) {
    const words = `suffix passed, but it failed a run of ${earlier.cases} cases on this checkpoint, so the agent keeps exact.`;
    return { remembered: null, words };
  }
  const verdict = passed ? "passed" : "failed";
  writing(fidelityFolder(identity), () => rememberVerdict(identity, { verdict, cases }));
  const words = `suffix ${verdict} on this checkpoint, so the agent's default on it is ${passed ? "suffix" : "exact"}.`;
  return { remembered: verdict, words };
}
