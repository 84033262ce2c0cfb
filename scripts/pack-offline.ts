// Packs all that the GPU tests and benchmarks need, Node included, for a host with no network.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { TOKENIZER } from "../bench/gpu/sizes.js";
import { ADDON_PATHS } from "../ts/device/addon.js";
import { FILES } from "../ts/model/files.js";
import { openCheckpoint } from "../ts/model/index.js";
import { formatBytes } from "../ts/support/format.js";

const BUNDLE = ".offline/clm-offline.tar.xz";
const STAGE = "build-offline";
const MAX_BYTES = 55 * 2 ** 20;
const BINARIES = [
  "build/Release/clm_cpu.node",
  "build-cuda/Release/clm_cuda.node",
  "build-cuda/Release/clm_compare",
];
/** The tests import the sources, and so the libraries that dist/ has inlined. */
const { inlined }: { inlined: string[] } = JSON.parse(readFileSync("package.json", "utf8"));
const FOR_TESTS = [...inlined, "vitest", "tsx", "fast-check"].map((name) => `[name="${name}"]`);
/** What the product needs once it is built, and what runs the tests. */
const PACKAGES = `:root > :is(.prod:not(#cmake-js, #node-gyp), ${FOR_TESTS.join(", ")})`;
/** Types, vite's minifier of styles, and the tokenizer's other copies of its tables. */
const UNUSED_FOLDERS = [
  "@types",
  "lightningcss-*",
  "gpt-tokenizer/cjs",
  "gpt-tokenizer/data",
  "gpt-tokenizer/src",
];
const UNUSED_FILES = ["*.map", "*.d.ts", "*.d.mts", "*.d.cts", "*.md"];

const run = (command: string, ...args: string[]): unknown =>
  execFileSync(command, args, { stdio: "inherit" });

/** The folders of those packages and of all that they need. One that lies within another comes with it. */
function packageFolders(): string[] {
  const query = ["query", "--package-lock-only", `${PACKAGES}, ${PACKAGES} *`];
  const found: { location: string }[] = JSON.parse(
    execFileSync("npm", query, { encoding: "utf8", maxBuffer: 2 ** 26 }),
  );
  // The lock file also lists the binaries of other platforms.
  const folders = found.map(({ location }) => location).filter((folder) => existsSync(folder));
  return folders.filter((folder) => !folders.some((outer) => folder.startsWith(`${outer}/`)));
}

if (!existsSync(ADDON_PATHS.cuda))
  throw new Error("The bundle needs the CUDA addon: run `npx clm build --cuda`.");
run("cmake", "--build", "build-cuda", "--target", "clm_compare");

rmSync(STAGE, { recursive: true, force: true });
mkdirSync(`${STAGE}/bin`, { recursive: true });
mkdirSync(".offline", { recursive: true });
run("strip", "-o", `${STAGE}/bin/node`, process.execPath);
copyFileSync("scripts/offline-run.sh", `${STAGE}/run`);
const { folder } = await openCheckpoint(TOKENIZER, { weights: false });
const tokenizer = `${STAGE}/tokenizer/${basename(TOKENIZER)}`;
mkdirSync(tokenizer, { recursive: true });
for (const file of [FILES.config, FILES.tokenizer, FILES.tokenizerConfig])
  copyFileSync(`${folder}/${file}`, `${tokenizer}/${file}`);
writeFileSync(`${STAGE}/COMMIT`, execFileSync("git", ["describe", "--always", "--dirty"]));

run(
  "tar",
  ...["--create", "--file", BUNDLE, "--use-compress-program", "xz --x86 --lzma2=preset=7 -T0"],
  ...UNUSED_FOLDERS.map((name) => `--exclude=node_modules/${name}`),
  ...UNUSED_FILES.map((pattern) => `--exclude=node_modules/${pattern}`),
  ...["--transform", "s,^,clm-offline/,S"],
  ...["package.json", "LICENSE", "vitest.config.ts", "dist", "ts", "test", ...packageFolders(), ...BINARIES],
  ...["bench/gpu", "bench/support", "bench/peer/gpu.py"],
  ...["--directory", STAGE, "bin", "run", "COMMIT", "tokenizer"],
);
rmSync(STAGE, { recursive: true });

const { size } = statSync(BUNDLE);
console.log(`${BUNDLE}: ${formatBytes(size)}`);
if (size >= MAX_BYTES) throw new Error(`The bundle must stay under ${formatBytes(MAX_BYTES)}.`);
