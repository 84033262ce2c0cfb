#!/usr/bin/env node
// The `clm` command. An install from git with scripts off has no dist/, so `clm build` starts by making it.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const TSC = "node_modules/typescript/bin/tsc";
const TOOLS = ["typescript", "@types/node", "esbuild", "tsx"];
const run = (cwd, command, ...args) => execFileSync(command, args, { cwd, stdio: ["ignore", 2, 2] });

/** As `npm run compile`, without its check of types. */
function compileIn(folder) {
  run(folder, process.execPath, TSC, "--emitDeclarationOnly", "--noCheck");
  run(folder, process.execPath, "--import", "tsx", "scripts/bundle.ts");
}

/** An installed package has neither the tools nor the libraries to inline, so a copy of it borrows them. */
function compile() {
  if (existsSync(join(root, TSC))) return compileIn(root);
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const borrowed = ([name]) => [...TOOLS, ...manifest.inlined].includes(name);
  const devDependencies = Object.fromEntries(Object.entries(manifest.devDependencies).filter(borrowed));
  const copy = mkdtempSync(join(tmpdir(), "clm-build-"));
  try {
    for (const name of ["ts", "scripts", "tsconfig.json"])
      cpSync(join(root, name), join(copy, name), { recursive: true });
    writeFileSync(join(copy, "package.json"), JSON.stringify({ ...manifest, devDependencies }));
    const flags = [
      "--no-global",
      "--include=dev",
      "--include=optional",
      "--ignore-scripts",
      "--loglevel=error",
    ];
    run(copy, "npm", "install", "--prefix", copy, ...flags);
    compileIn(copy);
    cpSync(join(copy, "dist"), join(root, "dist"), { recursive: true });
  } finally {
    rmSync(copy, { recursive: true, force: true });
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
