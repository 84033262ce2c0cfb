import { createRequire } from "node:module";
import { dirname, join } from "node:path";

// A package can name itself, from any depth.
const ROOT = dirname(createRequire(import.meta.url).resolve("clm-engine/package.json"));

/** A path inside the package, whether this runs from its sources or from their build. */
export function packagePath(path: string): string {
  return join(ROOT, path);
}
