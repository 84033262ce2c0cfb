// Finds a library of NVIDIA's that the system's loader does not know: in a toolkit, in conda or in a pip wheel.
import { existsSync, readdirSync } from "node:fs";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import { INSTALL_FOLDERS, installedToolkits } from "./cuda-toolkit.js";

/** Where a wheel puts its libraries, below a folder of Python packages. CUDA 13's use nvidia/cu13/lib. */
const IN_WHEEL = "nvidia/*/lib";
/** Where libraries lie below the folder of a toolkit, of a conda environment or of a Python. */
const LAYOUTS = [
  "lib64",
  "lib",
  "targets/*/lib",
  `lib*/python3*/*-packages/${IN_WHEEL}`,
  `versions/*/lib/python3*/site-packages/${IN_WHEEL}`, // pyenv
];

function namesIn(folder: string, pattern: string): string[] {
  if (!pattern.includes("*")) return [pattern];
  const [start, end] = pattern.split("*");
  try {
    return readdirSync(folder).filter((name) => name.startsWith(start) && name.endsWith(end));
  } catch {
    return []; // missing, or not ours to read
  }
}

/** Each part of `layout` may have one star. */
function expand(root: string, layout: string): string[] {
  const descend = (folders: string[], part: string): string[] =>
    folders.flatMap((folder) => namesIn(folder, part).map((name) => join(folder, name)));
  return layout.split("/").reduce(descend, [root]);
}

/**
 * Every copy of the library, those that the environment names first. Relative paths are passed over, so that no
 * code is loaded from whatever folder the program happens to run in.
 */
export function findCudaLibrary(
  name: string,
  env: NodeJS.ProcessEnv = process.env,
  installFolders: string[] = INSTALL_FOLDERS,
): string[] {
  const folders = (...variables: string[]): string[] =>
    variables.flatMap((variable) => env[variable]?.split(delimiter) ?? []).filter(isAbsolute);
  const below = (roots: string[], layouts: string[] = LAYOUTS): string[] =>
    roots.flatMap((root) => layouts.flatMap((layout) => expand(root, layout)));
  const places = [
    ...below(folders("CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX")),
    ...below(folders("PYTHONPATH"), [IN_WHEEL]),
    ...below(folders("PATH").map(dirname)),
    ...below(folders("HOME").map((home) => join(home, ".local"))),
    ...below([...installFolders.flatMap(installedToolkits), ...installFolders]),
  ];
  return [...new Set(places.map((place) => join(place, name)))].filter(existsSync);
}
