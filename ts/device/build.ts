// Compiles the addons. Both builds are incremental.

import { spawnSync } from "node:child_process";
import {
  accessSync,
  constants,
  copyFileSync,
  existsSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { usableCores } from "../support/cores.js";
import { ClmError } from "../support/errors.js";
import { packagePath } from "../support/package-root.js";
import { ADDON_PATHS, PREBUILDS } from "./addon-file.js";
import { findToolkit, TOOLKIT_ADVICE, type Toolkit, toolkitProblem } from "./cuda-toolkit.js";

const JOBS = String(Math.min(16, usableCores()));
const CUDA_FOLDER = "build-cuda";
/** What CMake reads from the environment when it first configures a folder, and never again. */
const CONFIGURED_BY = ["CUDACXX", "CUDAToolkit_ROOT", "CUDAHOSTCXX", "CUDAFLAGS", "CXX", "CXXFLAGS"];

function runTool(script: string, args: string[], advice: string, env: NodeJS.ProcessEnv = process.env): void {
  const { status, stdout, stderr, error } = spawnSync(
    process.execPath,
    [createRequire(import.meta.url).resolve(script), ...args],
    {
      cwd: packagePath(""),
      env,
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    },
  );
  if (status === 0) return;
  process.stderr.write(`${stdout ?? ""}${stderr ?? error?.message}\n`);
  throw new ClmError("BUILD_FAILED", `The build failed; its output is above. ${advice}`);
}

/** A global install may belong to root, and a container's files may be read-only. */
function requireWritable(folder: string): void {
  try {
    accessSync(folder, constants.W_OK);
  } catch (cause) {
    const advice = "Run it as the user who installed the package, or while the image is built.";
    throw new ClmError("BUILD_FAILED", `The build cannot write in ${folder}. ${advice}`, { cause });
  }
}

function buildCpu(): void {
  // A release keeps this file out of its top folder, where npm would take it as an order to compile.
  const recipe = packagePath("binding.gyp");
  if (!existsSync(recipe)) copyFileSync(packagePath(`${PREBUILDS}/binding.gyp`), recipe);
  // The headers that came with the running Node spare a download.
  const prefix = dirname(dirname(realpathSync(process.execPath)));
  const headers = existsSync(join(prefix, "include/node/node_api.h")) ? [`--nodedir=${prefix}`] : [];
  const advice = "It needs a C++17 compiler, make and Python 3.";
  runTool("node-gyp/bin/node-gyp.js", ["configure", "build", "--jobs", JOBS, ...headers], advice);
}

function buildCuda(toolkit: Toolkit): void {
  const problem = toolkitProblem(toolkit);
  if (problem) throw new ClmError("BUILD_FAILED", `${problem} ${TOOLKIT_ADVICE}`);
  console.error(`Building the CUDA addon with CUDA ${toolkit.version} at ${toolkit.nvcc}`);
  const env: NodeJS.ProcessEnv = { ...process.env, CUDACXX: toolkit.nvcc, CUDAToolkit_ROOT: toolkit.root };
  const cmake = (...args: string[]): void =>
    runTool(
      "cmake-js/bin/cmake-js",
      [...args, "-d", "native/cuda", "-O", CUDA_FOLDER],
      "The CUDA addon needs cuBLAS, CMake, and a C++ compiler that the toolkit supports.",
      env,
    );

  // cmake-js trusts any cache that it finds, also that of a failed run or of another toolkit. So a folder
  // is kept only if its stamp says that it was configured to the end, here, with these settings.
  const folder = packagePath(CUDA_FOLDER);
  const stamp = join(folder, "configured.json");
  const settings = JSON.stringify([folder, toolkit.version, ...CONFIGURED_BY.map((name) => env[name])]);
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== settings) {
    rmSync(folder, { recursive: true, force: true });
    cmake("configure");
    writeFileSync(stamp, settings);
  }
  try {
    cmake("build", "--parallel", JOBS);
  } catch (error) {
    // An addon left from older sources would be loaded as if it were this build's.
    rmSync(ADDON_PATHS.cuda, { force: true });
    throw error;
  }
}

/**
 * Builds the CPU addon, then the CUDA addon unless `cuda` is false. Only if `cuda` is true is a missing
 * toolkit or a failed CUDA build an error: `npm install` would remove the package, CPU addon and all.
 */
export function buildAddons(cuda?: boolean): void {
  requireWritable(packagePath(""));
  console.error("Building the CPU addon");
  buildCpu();
  if (cuda === false) return;
  const toolkit = findToolkit();
  if (!toolkit) {
    if (cuda) throw new ClmError("BUILD_FAILED", `No nvcc was found. ${TOOLKIT_ADVICE}`);
    return;
  }
  try {
    buildCuda(toolkit);
  } catch (error) {
    if (cuda) throw error;
    console.error(
      `The CUDA addon was not built. ${(error as Error).message}\n` +
        'The CPU addon is ready: ask for device "cpu". For a GPU, mend the above and run `npx clm build --cuda`.',
    );
  }
}
