// Builds the addons when the package is installed. A checkout has to compile its TypeScript first.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";

const run = (...args) => execFileSync(process.execPath, args, { stdio: "inherit" });

if (existsSync("ts")) run("node_modules/typescript/bin/tsc");
run("dist/cli/main.js", "build");
