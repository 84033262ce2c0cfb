// What `clm bench fidelity` found on a checkpoint, kept so that later engines can say it.
import { mkdirSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { reusePolicies, STATE_RULES_REVISION } from "../../cache/reuse/policy.js";
import { identityOf } from "../../model/identity.js";
import type { Checkpoint } from "../../model/types.js";
import { cachePath } from "../../support/cache-folder.js";
import { replaceFile } from "../../support/replace-file.js";

const VERDICT = "verdict.json";

const schema = z.object({
  verdict: z.enum(["passed", "failed"]),
  /** Of each kind of probe. */
  cases: z.int(),
});
export type KeptVerdict = z.output<typeof schema>;

/** A verdict holds only for the policy that was measured, and a release may change that. */
const measured = (): string => JSON.stringify(reusePolicies.suffix);

/** What verdicts and cases are filed under. Those of a hybrid hold only under the rules by which its states moved. */
export async function fidelityIdentity(checkpoint: Checkpoint): Promise<string> {
  const identity = await identityOf(checkpoint);
  return checkpoint.config.layers.includes("deltanet") ? `${identity}-${STATE_RULES_REVISION}` : identity;
}

/** Where all that is known of one checkpoint's fidelity lies. */
export const fidelityFolder = (identity: string): string => cachePath("fidelity", identity);

/** Null if there is none, or none that can be read. */
export async function recallVerdict(identity: string): Promise<KeptVerdict | null> {
  try {
    const { policy, ...kept } = JSON.parse(await readFile(join(fidelityFolder(identity), VERDICT), "utf8"));
    return policy === measured() ? schema.parse(kept) : null;
  } catch {
    return null;
  }
}

export function rememberVerdict(identity: string, kept: KeptVerdict): void {
  const folder = fidelityFolder(identity);
  mkdirSync(folder, { recursive: true });
  replaceFile(join(folder, VERDICT), (file) =>
    writeFileSync(file, JSON.stringify({ ...kept, policy: measured() })),
  );
}
