// What a verdict holds for: a card, a driver, a build and a geometry.
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import type { ModelConfig } from "../../model/types.js";
import { formatBytes } from "../../support/format.js";
import { packagePath } from "../../support/package-root.js";
import type { Card } from "../addon.js";
import { findAddon } from "../addon-file.js";
import type { SelfCheckReport } from "./report.js";
import { digest } from "./store.js";

/** The variables that change which code a card runs, or how. */
const SWITCHES = [
  "CLM_CUDA_PORTABLE",
  "CLM_CUDA_TUNE",
  "CUDA_FORCE_PTX_JIT",
  "CUDA_FORCE_JIT",
  "CUDA_DISABLE_PTX_JIT",
  "CUDA_LAUNCH_BLOCKING",
];

export type Identity = Pick<SelfCheckReport, "card" | "driver" | "build" | "geometry">;

const textOf = (path: string): Promise<string> => readFile(path, "utf8").catch(() => "");

/** CUDA tells only which version of itself a driver supports, and many releases of the driver share one. */
async function driverOf({ driverVersion, blasVersion }: Card): Promise<{ text: string; library: string }> {
  const library = /\/\S*libcuda\.so\S*/.exec(await textOf("/proc/self/maps"))?.[0] ?? "";
  const module = /\d+\.\d+[\d.]*/.exec(await textOf("/proc/driver/nvidia/version"))?.[0];
  const cuda = `CUDA ${Math.floor(driverVersion / 1000)}.${(driverVersion % 1000) / 10}`;
  const parts = [module, basename(library), cuda, `cuBLASLt ${blasVersion}`];
  // Under WSL only the library's folder changes with the release.
  return { text: parts.filter(Boolean).join(", "), library };
}

async function buildOf(): Promise<string> {
  const { version } = JSON.parse(await readFile(packagePath("package.json"), "utf8"));
  const addon = digest(await readFile(findAddon("cuda").path)).slice(0, 16);
  const switches = SWITCHES.filter((name) => process.env[name]).map((name) => `${name}=${process.env[name]}`);
  return [`clm-engine ${version}`, `addon ${addon}`, `${process.platform} ${process.arch}`, ...switches].join(
    ", ",
  );
}

/** The four in words, and the key of their verdict. */
export async function identify(
  card: Card,
  geometry: ModelConfig,
): Promise<{ identity: Identity; key: string }> {
  const [driver, build] = await Promise.all([driverOf(card), buildOf()]);
  const { rope, ...sizes } = geometry;
  const identity = {
    card: `${card.name}, compute ${(card.capability / 10).toFixed(1)}, ${card.multiprocessors} multiprocessors, ${formatBytes(card.totalBytes)}`,
    driver: driver.text,
    build,
    geometry: JSON.stringify({ ...sizes, rotarySize: 2 * rope.frequencies.length }),
  };
  return { identity, key: digest(JSON.stringify([identity, card.uuid, driver.library, rope])).slice(0, 32) };
}
