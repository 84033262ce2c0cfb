#!/usr/bin/env node
// The `clm` command. An install from git with scripts off has no dist/, so `clm build` starts by making it.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const TSC = "node_modules/typescript/bin/tsc";
const run = (command, ...args) => execFileSync(command, args, { stdio: ["ignore", 2, 2] });

/** An installed package has no compiler of its own, so it borrows one for the length of the build. */
function compile() {
  if (existsSync(join(root, TSC))) return run(process.execPath, join(root, TSC), "-p", root);
  const { devDependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const packages = ["typescript", "@types/node"].map((name) => `${name}@${devDependencies[name]}`);
  const tools = mkdtempSync(join(tmpdir(), "clm-build-"));
  try {
    run("npm", "install", "--prefix", tools, "--no-global", "--ignore-scripts", "--silent", ...packages);
    const types = join(tools, "node_modules/@types");
    run(process.execPath, join(tools, TSC), "-p", root, "--noCheck", "--typeRoots", types);
  } finally {
    rmSync(tools, { recursive: true, force: true });
  }
}

if (!existsSync(join(root, "dist/cli/main.js"))) {
  if (process.argv[2] !== "build") {
    console.error("clm: The package has not been built. Run `npx clm build`. [ADDON_MISSING]");
    process.exit(1);
  }
  console.error("Compiling the TypeScript");
  try {
    compile();
  } catch (error) {
    console.error(`clm: The TypeScript did not compile. ${error.message} [BUILD_FAILED]`);
    process.exit(1);
  }
}
await import("../dist/cli/main.js");
