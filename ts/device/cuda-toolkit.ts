// Chooses among the machine's CUDA toolkits, and says which are new enough.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { basename, delimiter, dirname, isAbsolute, join, resolve } from "node:path";

const OLDEST_CUDA = "13.0";
export const TOOLKIT_ADVICE = `Install CUDA ${OLDEST_CUDA} or later with cuBLAS, or set CUDACXX to its nvcc.`;

/** Where installers put `cuda` and `cuda-13.0`. */
export const INSTALL_FOLDERS = ["/usr/local", "/opt"];

export interface Toolkit {
  nvcc: string;
  /** The folder that holds its headers and libraries. */
  root: string;
  /** Such as "13.0", or null if nvcc does not run. */
  version: string | null;
}

const compareVersions = (a: string | null, b: string | null): number =>
  (a ?? "").localeCompare(b ?? "", "en", { numeric: true });

function inspect(path: string): Toolkit {
  // nvcc looks for its parts beside the path that it is run by, so a link to it is followed. A link to a
  // wrapper such as ccache is not.
  const target = existsSync(path) ? realpathSync(path) : path;
  const nvcc = basename(target) === "nvcc" ? target : path;
  const { status, stdout } = spawnSync(nvcc, ["--version"], { encoding: "utf8", timeout: 20_000 });
  const version = status === 0 ? (/release (\d+\.\d+)/.exec(stdout)?.[1] ?? null) : null;
  return { nvcc, root: dirname(dirname(nvcc)), version };
}

/** The toolkits that an installer has put in a folder. */
export function installedToolkits(folder: string): string[] {
  try {
    return readdirSync(folder)
      .filter((name) => /^cuda(-|$)/.test(name))
      .map((name) => join(folder, name));
  } catch {
    return []; // missing, or not ours to read
  }
}

/** Why a toolkit cannot build the addon, or null if it can. */
export function toolkitProblem({ nvcc, version }: Toolkit): string | null {
  if (!version) return `\`${nvcc} --version\` does not run as nvcc does.`;
  return compareVersions(version, OLDEST_CUDA) < 0 ? `CUDA ${version} at ${nvcc} is too old.` : null;
}

/**
 * The toolkit that CUDACXX names, whatever its state. Otherwise the first usable one that another variable
 * names, and failing that the newest on the machine, which may still be too old.
 */
export function findToolkit(
  env: NodeJS.ProcessEnv = process.env,
  installFolders: string[] = INSTALL_FOLDERS,
): Toolkit | null {
  const { CUDACXX, CUDAToolkit_ROOT, CUDA_HOME, CUDA_PATH, PATH = "" } = env;
  const onPath = PATH.split(delimiter).filter(isAbsolute);
  const programs = (folders: string[], name = "nvcc"): string[] =>
    folders.map((folder) => resolve(folder, name)).filter(existsSync);

  if (CUDACXX) {
    const [found = resolve(CUDACXX)] = CUDACXX.includes("/") ? [] : programs(onPath, CUDACXX);
    const toolkit = inspect(found);
    return { ...toolkit, root: CUDAToolkit_ROOT ? resolve(CUDAToolkit_ROOT) : toolkit.root };
  }
  const roots = [CUDAToolkit_ROOT, CUDA_HOME, CUDA_PATH];
  const named = programs(roots.flatMap((root) => (root ? [join(root, "bin")] : []))).map(inspect);
  const usable = named.find((toolkit) => !toolkitProblem(toolkit));
  if (usable) return usable;
  const installed = installFolders.flatMap(installedToolkits).map((root) => join(root, "bin"));
  const others = programs([...onPath, ...installed]).map(inspect);
  return [...named, ...others].sort((a, b) => compareVersions(b.version, a.version))[0] ?? null;
}
