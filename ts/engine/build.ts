// Compiles the addons. Both builds are incremental.
import { spawnSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { ClmError } from "../errors.js";
import { packagePath } from "../package-root.js";

const JOBS = String(Math.min(16, availableParallelism()));

/** The CUDA compiler, looked for where CMake would, then in the toolkit's usual folder. */
export function findNvcc(): string | null {
  const { CUDACXX, CUDAToolkit_ROOT, CUDA_HOME, CUDA_PATH, PATH = "" } = process.env;
  const bin = (root: string | undefined): string[] => (root ? [join(root, "bin")] : []);
  const folders = [
    ...[CUDAToolkit_ROOT, CUDA_HOME, CUDA_PATH].flatMap(bin),
    ...PATH.split(delimiter),
    "/usr/local/cuda/bin",
  ];
  return [CUDACXX ?? "", ...folders.map((folder) => join(folder, "nvcc"))].find(existsSync) ?? null;
}

function runTool(script: string, args: string[], advice: string, env: NodeJS.ProcessEnv = {}): void {
  const { status, stdout, stderr, error } = spawnSync(
    process.execPath,
    [createRequire(import.meta.url).resolve(script), ...args],
    {
      cwd: packagePath(""),
      env: { ...process.env, ...env },
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    },
  );
  if (status === 0) return;
  process.stderr.write(`${stdout ?? ""}${stderr ?? error?.message}\n`);
  throw new ClmError("BUILD_FAILED", `The build failed; its output is above. ${advice}`);
}

function buildCpu(): void {
  // The headers that came with the running Node spare a download.
  const prefix = dirname(dirname(realpathSync(process.execPath)));
  const headers = existsSync(join(prefix, "include/node/node_api.h")) ? [`--nodedir=${prefix}`] : [];
  const advice = "It needs a C++17 compiler, make and Python 3.";
  runTool("node-gyp/bin/node-gyp.js", ["configure", "build", "--jobs", JOBS, ...headers], advice);
}

function buildCuda(nvcc: string): void {
  const advice = "It needs CUDA 13 with cuBLAS, and CMake. `clm build --no-cuda` leaves the GPU out.";
  runTool(
    "cmake-js/bin/cmake-js",
    ["build", "-d", "native/cuda", "-O", "build-cuda", "--parallel", JOBS],
    advice,
    {
      CUDACXX: nvcc,
      CUDAToolkit_ROOT: process.env.CUDAToolkit_ROOT ?? dirname(dirname(nvcc)),
    },
  );
}

/** Builds the CPU addon, then the CUDA addon: always, never, or by default where there is a toolkit. */
export function buildAddons(cuda?: boolean): void {
  console.error("Building the CPU addon");
  buildCpu();
  const nvcc = cuda === false ? null : findNvcc();
  if (nvcc) {
    console.error(`Building the CUDA addon with ${nvcc}`);
    buildCuda(nvcc);
  } else if (cuda) {
    throw new ClmError(
      "BUILD_FAILED",
      "No nvcc was found. Install the CUDA 13 toolkit, or set CUDACXX to its nvcc.",
    );
  }
}
