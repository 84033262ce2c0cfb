// Which file an addon is loaded from: one that was compiled here, or else one that came with a release.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { ClmError } from "../support/errors.js";
import { packagePath } from "../support/package-root.js";

export type Backend = "cpu" | "cuda";

/** The package of a release that holds the CUDA addon. */
export const CUDA_PACKAGE = "clm-engine-cuda";
/** The folder of a release that holds a CPU addon for each platform. */
export const PREBUILDS = "prebuilds";

const BUILT: Record<Backend, string> = {
  cpu: "build/Release/clm_cpu.node",
  cuda: "build-cuda/Release/clm_cuda.node",
};

/** Where the build puts them. */
export const ADDON_PATHS: Record<Backend, string> = {
  cpu: packagePath(BUILT.cpu),
  cuda: packagePath(BUILT.cuda),
};

export interface AddonFile {
  path: string;
  prebuilt: boolean;
}

/** What the CUDA package's package.json says of its addon. */
export interface CudaRelease {
  version: string;
  /** The {@link sourceDigest} of what it was compiled from. */
  sources: string;
  platform: string;
}

const require = createRequire(import.meta.url);
const readJson = <T>(path: string): T => JSON.parse(readFileSync(path, "utf8"));
const missing = (message: string): ClmError => new ClmError("ADDON_MISSING", message);

/** Such as "linux-x64". Another C library than glibc is named too: "linux-x64-musl". */
export function hostPlatform(): string {
  const { isNonGlibcLinuxSync, familySync }: typeof import("detect-libc") = require("detect-libc");
  const libc = isNonGlibcLinuxSync() ? [familySync() ?? "unknown"] : [];
  return [process.platform, process.arch, ...libc].join("-");
}

/** Tells one build from another. The C++ changes whenever the way to call it does. */
export function sourceDigest(root: string = packagePath("")): string {
  const folder = join(root, "native");
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const hash = createHash("sha256");
  for (const name of names.filter((name) => /\.(cc|h|cuh?)$/.test(name)).sort())
    hash.update(`${name}\0`).update(readFileSync(join(folder, name)));
  return hash.digest("hex").slice(0, 12);
}

function prebuiltCpu(root: string, platform: string): string {
  const folder = join(root, PREBUILDS);
  if (!existsSync(folder)) throw missing("The CPU addon has not been built. Run `npx clm build`.");
  const pathFor = (name: string): string => join(folder, name, "clm_cpu.node");
  if (existsSync(pathFor(platform))) return pathFor(platform);
  const offered = readdirSync(folder).filter((name) => existsSync(pathFor(name)));
  throw missing(
    `This machine is ${platform}, and the prebuilt CPU addons are for ${offered.join(" and ")} with glibc. ` +
      "Use such a system, as Debian and Ubuntu are, or install a C++17 compiler, make and Python 3 and run " +
      "`npx clm build`.",
  );
}

/** The package.json of the CUDA package, if that is installed beside the engine. */
function cudaManifest(root: string): string | undefined {
  const folders = createRequire(join(root, "package.json")).resolve.paths(CUDA_PACKAGE) ?? [];
  return folders.map((folder) => join(folder, CUDA_PACKAGE, "package.json")).find(existsSync);
}

function prebuiltCuda(root: string, platform: string): string {
  const { version } = readJson<{ version: string }>(join(root, "package.json"));
  const install = `Run \`npm install ./${CUDA_PACKAGE}-${version}.tgz\` with that file of the engine's release`;
  const build =
    'install the CUDA toolkit and run `npx clm build --cuda`. To do without the GPU, ask for device "cpu".';
  const manifest = cudaManifest(root);
  if (!manifest) throw missing(`The CUDA addon is not installed. ${install}, or ${build}`);

  const theirs = readJson<CudaRelease>(manifest);
  if (theirs.platform !== platform)
    throw missing(
      `${CUDA_PACKAGE} is for ${theirs.platform}, and this machine is ${platform}. Instead, ${build}`,
    );
  const sources = sourceDigest(root);
  if (theirs.version !== version || theirs.sources !== sources) {
    throw missing(
      `${CUDA_PACKAGE} ${theirs.version} (build ${theirs.sources}) does not belong to clm-engine ${version} ` +
        `(build ${sources}). ${install}, or ${build}`,
    );
  }
  return join(dirname(manifest), "clm_cuda.node");
}

/** Whether the user has a CUDA addon at all, usable or not. */
export function hasCudaAddon(): boolean {
  return Boolean(process.env.CLM_CUDA_ADDON || existsSync(ADDON_PATHS.cuda) || cudaManifest(packagePath("")));
}

/** Throws ADDON_MISSING, with what to install, if there is none that suits. `root` is the engine's folder. */
export function findAddon(backend: Backend, root: string = packagePath(""), platform?: string): AddonFile {
  const named = backend === "cuda" && process.env.CLM_CUDA_ADDON;
  if (named && !existsSync(named)) throw missing(`CLM_CUDA_ADDON names ${named}, which does not exist.`);
  const own = named ? resolve(named) : join(root, BUILT[backend]);
  if (existsSync(own)) return { path: own, prebuilt: false };
  const find = backend === "cpu" ? prebuiltCpu : prebuiltCuda;
  return { path: find(root, platform ?? hostPlatform()), prebuilt: true };
}
