import { spawnSync } from "node:child_process";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { bubblewrap } from "../../agent/index.js";
import { type Backend, loadAddon, native } from "../../device/addon.js";
import { findAddon, hasCudaAddon } from "../../device/addon-file.js";
import { chooseDevice, hasNvidiaGpu } from "../../device/budget.js";
import { findToolkit, TOOLKIT_ADVICE, toolkitProblem } from "../../device/cuda-toolkit.js";
import { selfCheck } from "../../device/self-check/index.js";
import {
  describeFallback,
  nameFeatures,
  SelfCheckError,
  type SelfCheckReport,
} from "../../device/self-check/report.js";
import { engineOptions } from "../../engine/client/requests.js";
import { openCheckpoint } from "../../model/index.js";
import { usableCores } from "../../support/cores.js";
import { formatBytes } from "../../support/format.js";
import { validate } from "../../support/validate.js";
import { temporaryFolder } from "../../support/writing.js";
import { type EngineFlags, withoutWeights } from "../options/engine.js";

export type DoctorFlags = Pick<EngineFlags, "model" | "revision" | "weights" | "device">;

/** What one check found. */
export interface Finding {
  /** `absent` is missing but not needed here; `warning` costs a feature; `error` stops the engine. */
  status: "ok" | "absent" | "warning" | "error";
  detail: string;
  /** How to mend it, unless `detail` says. */
  fix?: string;
  report?: SelfCheckReport;
}

const OLDEST_NODE = [20, 18];
const ONLY_FOR_GPU: Finding = { status: "absent", detail: "Only a GPU needs it." };
const PREBUILT: Finding = { status: "absent", detail: "Not needed: the addon came prebuilt." };

/** What a program prints, or null if it is missing or fails. */
function output(program: string, ...args: string[]): string | null {
  const { status, stdout } = spawnSync(program, args, { encoding: "utf8", timeout: 20_000 });
  return status === 0 ? stdout.trim() : null;
}

const missing = (programs: string[]): string[] =>
  programs.filter((name) => output(name, "--version") === null);

function node(): Finding {
  const [major, minor] = process.versions.node.split(".").map(Number);
  const detail = `${process.version} on ${process.platform} ${process.arch}`;
  if ((major - OLDEST_NODE[0] || minor - OLDEST_NODE[1]) >= 0) return { status: "ok", detail };
  return { status: "error", detail, fix: `Install Node ${OLDEST_NODE.join(".")} or later.` };
}

function buildTools(): Finding {
  const [compiler] = (process.env.CXX || "c++").split(" ");
  const programs = [compiler, "make", "python3"];
  const lacking = missing(programs);
  if (lacking.length === 0) return { status: "ok", detail: programs.join(", ") };
  return {
    status: "warning",
    detail: `Not found: ${lacking.join(", ")}.`,
    fix: "`clm build` needs them: `sudo apt install build-essential python3`.",
  };
}

function isPrebuilt(backend: Backend): boolean {
  try {
    return findAddon(backend).prebuilt;
  } catch {
    return false; // the addon's own check says why
  }
}

function addon(backend: Backend, index = 0): Finding {
  try {
    const { name, totalBytes } = loadAddon(backend).describe(index);
    return { status: "ok", detail: backend === "cuda" ? `${name}, ${formatBytes(totalBytes)}` : name };
  } catch (error) {
    return { status: "error", detail: (error as Error).message };
  }
}

/** With no GPU in use, as while an image is built, an addon that is there can still be loaded. */
function cudaAddonLoads(): Finding {
  if (!hasCudaAddon()) return ONLY_FOR_GPU;
  try {
    loadAddon("cuda");
    return { status: "ok", detail: "It loads, with cuBLASLt." };
  } catch (error) {
    return { status: "warning", detail: (error as Error).message };
  }
}

function gpu(present: boolean): Finding {
  if (!present) {
    const fix =
      "If there is one, install its driver, unset CUDA_VISIBLE_DEVICES, or give Docker `--gpus all`.";
    return { status: "absent", detail: "No NVIDIA GPU is visible, so the CPU is used.", fix };
  }
  const cards = output("nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader");
  if (!cards) return { status: "warning", detail: "nvidia-smi fails.", fix: "Reinstall the NVIDIA driver." };
  const rows = cards.split("\n").map((row) => row.split(", "));
  const detail = rows.map(([name, chip, driver]) => `${name} (compute ${chip}, driver ${driver})`).join("; ");
  if (rows.every(([, chip]) => Number(chip) >= 8)) return { status: "ok", detail };
  return { status: "warning", detail, fix: 'Only Ampere and newer cards run; else ask for device "cpu".' };
}

/** Checks and tunes afresh, and replaces the verdict that engines go by. */
async function proof(flags: DoctorFlags, index: number): Promise<Finding> {
  if (cudaAddonLoads().status !== "ok") return { status: "absent", detail: "It needs the CUDA addon." };
  try {
    const card = native(() => loadAddon("cuda").identify(index));
    const { config } = await openCheckpoint(flags.model, withoutWeights(flags));
    const report = await selfCheck({ index, card, config, threads: usableCores(), fresh: true });
    const fallback = describeFallback(report);
    if (fallback) return { status: "warning", detail: fallback, report };
    return {
      status: "ok",
      detail: `${flags.model} matches the CPU, with ${nameFeatures(report.features)}`,
      report,
    };
  } catch (error) {
    const report = error instanceof SelfCheckError ? error.report : undefined;
    return { status: "error", detail: (error as Error).message, report };
  }
}

function toolkit(): Finding {
  const status = "warning";
  const fix = `${TOOLKIT_ADVICE} With CMake installed too, run \`npx clm build --cuda\`.`;
  const found = findToolkit();
  if (!found) return { status, detail: "No nvcc was found.", fix };
  const problem = toolkitProblem(found);
  if (problem) return { status, detail: problem, fix };
  const detail = `CUDA ${found.version} at ${found.nvcc}`;
  if (missing(["cmake"]).length > 0) return { status, detail: `${detail}, but no CMake.`, fix };
  return { status: "ok", detail };
}

async function sandbox(): Promise<Finding> {
  let root: string | undefined;
  try {
    root = temporaryFolder("clm-doctor-");
    const paths = { workspace: join(root, "workspace"), tmp: join(root, "tmp") };
    for (const folder of Object.values(paths)) mkdirSync(folder);
    await (await bubblewrap().open(paths)).close?.();
    return { status: "ok", detail: "bubblewrap runs commands" };
  } catch (error) {
    return { status: "warning", detail: `Only the agent needs it. ${(error as Error).message}` };
  } finally {
    if (root) rmSync(root, { recursive: true, force: true });
  }
}

/** Runs every check. */
export async function runChecks(flags: DoctorFlags): Promise<({ name: string } & Finding)[]> {
  const { device } = validate(engineOptions, flags, "options");
  const { backend, index } = chooseDevice(device);
  const onGpu = backend === "cuda";
  // It goes before this process opens the card, which may admit only one.
  const proven = onGpu ? await proof(flags, index) : ONLY_FOR_GPU;
  const findings = {
    Node: node(),
    "Build tools": isPrebuilt("cpu") ? PREBUILT : buildTools(),
    "CPU addon": addon("cpu"),
    GPU: gpu(hasNvidiaGpu()),
    "CUDA toolkit": !onGpu ? ONLY_FOR_GPU : isPrebuilt("cuda") ? PREBUILT : toolkit(),
    "CUDA addon": onGpu ? addon("cuda", index) : cudaAddonLoads(),
    "Self-check": proven,
    Sandbox: await sandbox(),
  };
  return Object.entries(findings).map(([name, finding]) => ({ name, ...finding }));
}
