// Packs the engine with its CPU addons prebuilt, and the CUDA addon as a package of its own.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import {
  ADDON_PATHS,
  CUDA_PACKAGE,
  type CudaRelease,
  hostPlatform,
  PREBUILDS,
  sourceDigest,
} from "../ts/device/addon-file.js";
import { buildAddons } from "../ts/device/build.js";
import { findToolkit, type Toolkit } from "../ts/device/cuda-toolkit.js";
import { formatBytes } from "../ts/support/format.js";
import { licencesOf } from "./licences.js";
import { requirePortable } from "./symbol-versions.js";

const OUT = resolve("build-release");
const PLATFORM = "linux-x64";
/** Of package.json's `files`, those that only serve to make dist/. */
const SOURCES_OF_DIST = ["ts", "tsconfig.json", "scripts/bundle.ts", "scripts/licences.ts"];

const { scripts, devDependencies, inlined, ...manifest } = JSON.parse(readFileSync("package.json", "utf8"));

const run = (command: string, args: string[], cwd?: string): string =>
  execFileSync(command, args, { cwd, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });

/** node-addon-api is compiled into every addon. */
const addLicences = (folder: string): void =>
  writeFileSync(join(folder, "LICENSES.txt"), licencesOf(["node_modules/node-addon-api"]));

/** Fills a folder, and gives the package.json for it. */
type Stage = (folder: string) => object;

function stageEngine(folder: string): object {
  const files = (manifest.files as string[]).filter(
    (name) => ![...SOURCES_OF_DIST, "binding.gyp"].includes(name),
  );
  for (const name of [...files, "README.md", "LICENSE"].filter((name) => !name.startsWith("!")))
    cpSync(name, join(folder, name), { recursive: true });
  // With this file at the top, `npm ci` would compile, whatever package.json says. `clm build` puts it back.
  cpSync("binding.gyp", join(folder, PREBUILDS, "binding.gyp"));

  const [x64, arm64] = [PLATFORM, "linux-arm64"].map((name) => join(folder, PREBUILDS, name, "clm_cpu.node"));
  cpSync(ADDON_PATHS.cpu, x64);
  run("scripts/build-arm64.sh", [arm64]);
  for (const addon of [x64, arm64]) requirePortable(addon);
  addLicences(join(folder, PREBUILDS));
  return { ...manifest, files: [...files, PREBUILDS] };
}

function stageCuda(folder: string, toolkit: Toolkit): object {
  const addon = join(folder, "clm_cuda.node");
  cpSync(ADDON_PATHS.cuda, addon);
  // The build has told it to look for cuBLASLt in this machine's toolkit.
  run("cmake", [`-DFILE=${addon}`, "-P", "scripts/remove-rpath.cmake"]);
  requirePortable(addon);
  cpSync("LICENSE", join(folder, "LICENSE"));
  addLicences(folder);
  // NVIDIA's runtime is linked in, so its terms go along.
  const terms = ["EULA.txt", "LICENSE"].map((name) => join(toolkit.root, name)).find(existsSync);
  if (!terms)
    throw new Error(
      `${toolkit.root} has no EULA.txt or LICENSE. Put the toolkit's licence there, or pass --no-cuda.`,
    );
  cpSync(terms, join(folder, "LICENSE-NVIDIA"), { dereference: true });

  const release: CudaRelease = { version: manifest.version, sources: sourceDigest(), platform: PLATFORM };
  return {
    name: CUDA_PACKAGE,
    description: `The CUDA addon of clm-engine ${manifest.version}, built with CUDA ${toolkit.version}`,
    license: "MIT AND LicenseRef-NVIDIA-End-User-License-Agreement",
    ...release,
  };
}

/** Nothing is packed until every package has passed its checks. */
function pack(stages: Stage[]): void {
  const folders = stages.map((stage, index) => {
    const folder = join(OUT, `stage-${index}`);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "package.json"), `${JSON.stringify(stage(folder), null, 2)}\n`);
    return folder;
  });
  for (const folder of folders) {
    const tarball = join(OUT, run("npm", ["pack", "--silent", "--pack-destination", OUT], folder).trim());
    rmSync(folder, { recursive: true });
    console.log(`${tarball}: ${formatBytes(statSync(tarball).size)}`);
  }
}

const { values } = parseArgs({ options: { "no-cuda": { type: "boolean" } } });
if (hostPlatform() !== PLATFORM)
  throw new Error(`A release is packed on ${PLATFORM}, not ${hostPlatform()}.`);
const toolkit = values["no-cuda"] ? null : findToolkit();
rmSync(OUT, { recursive: true, force: true });
buildAddons(toolkit !== null);
pack(toolkit ? [stageEngine, (folder) => stageCuda(folder, toolkit)] : [stageEngine]);
if (!toolkit && !values["no-cuda"]) console.log(`No nvcc was found, so there is no ${CUDA_PACKAGE}.`);
