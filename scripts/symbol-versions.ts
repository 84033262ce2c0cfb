// Whether a binary will load on the oldest systems that a release supports.
import { execFileSync } from "node:child_process";

/** The newest symbol versions that both Ubuntu 22.04 (glibc 2.35) and Debian 12 have. Each has GCC 12's libraries. */
const NEWEST: Record<string, string> = { GLIBC: "2.35", GLIBCXX: "3.4.30", CXXABI: "1.3.13", GCC: "12.0.0" };

/** The versions that are too new, among those that `readelf --version-info` lists as needed. */
export function tooNew(listing: string): string[] {
  const needed = [...listing.matchAll(/Name: (([A-Z]+)_(\S+))\s+Flags:/g)];
  if (needed.length === 0) throw new Error(`readelf lists no needed versions:\n${listing}`);
  // A name with no number, such as GLIBC_ABI_DT_RELR, sorts last, and is indeed later than these.
  return needed
    .filter(
      ([, , family, version]) => version.localeCompare(NEWEST[family] ?? "", "en", { numeric: true }) > 0,
    )
    .map(([, name]) => name);
}

/** Throws if the binary needs a newer C or C++ library than those systems have, or a folder of this machine. */
export function requirePortable(file: string): void {
  const listing = execFileSync("readelf", ["--version-info", "--dynamic", "--wide", file], {
    encoding: "utf8",
    env: { ...process.env, LC_ALL: "C" },
  });
  const late = tooNew(listing);
  if (late.length > 0)
    throw new Error(
      `${file} needs ${late.join(", ")}, which Ubuntu 22.04 lacks. Pack on that, or on Debian 12.`,
    );
  const folders = /\(R(?:UN)?PATH\).*\[(.+)\]/.exec(listing)?.[1];
  if (folders) throw new Error(`${file} would look for libraries in ${folders}, on every user's machine.`);
}
