// Tells a user, once for each checkpoint, which cache policy the agent takes on it and why.

import fs from "node:fs";
import path from "node:path";
import { resolveSettings } from "../agent/toolkit.js";
import type { Engine } from "../engine/client/engine.js";
import { fidelityFolder } from "../engine/client/verdicts.js";
import { quote } from "../support/quote.js";

function noticeOf({ info }: Engine): string | null {
  if (info.fidelity === "passed")
    return "This checkpoint passed clm bench fidelity, so edits move the cache (suffix). --reuse exact recomputes it instead.";
  if (info.fidelity === "failed")
    return "This checkpoint failed clm bench fidelity, so all that follows an edit is recomputed (exact).";
  if (
    resolveSettings({}, { family: info.family, trained: info.trained }).reuse === "suffix" ||
    /^random:/i.test(info.model)
  )
    return null;
  const flags = (["model", "revision", "weights"] as const).flatMap((name) =>
    info[name] ? `--${name} ${quote(info[name])}` : [],
  );
  return `All that follows an edit is recomputed, since moving it (suffix) has not been tested on this checkpoint. A pass of this test makes suffix its default:\n  clm bench fidelity --gate ${flags.join(" ")}`;
}

/** The notice, if there is one that this user has not had. Where that cannot be noted, it comes each time. */
export function takeFidelityNotice(engine: Engine): string | null {
  const notice = noticeOf(engine);
  if (!notice || !engine.identity) return null;
  try {
    const folder = fidelityFolder(engine.identity);
    const mark = path.join(folder, `told-${engine.info.fidelity ?? "untested"}`);
    if (fs.existsSync(mark)) return null;
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(mark, "");
  } catch {
    // A run needs no cache folder.
  }
  return notice;
}

/** Only the embedded engine has a cache policy. */
export function tellOfFidelity(model: object): void {
  const notice = "identity" in model && takeFidelityNotice(model as Engine);
  if (notice) console.error(notice);
}
