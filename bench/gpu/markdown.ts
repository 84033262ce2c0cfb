// Prints the docs' tables: npx tsx bench/gpu/markdown.ts [gpu.json]
import { readFileSync } from "node:fs";
import { heading, resultsPath } from "./results.js";
import { figureTables, goalTables, markdown } from "./tables.js";

const results = JSON.parse(readFileSync(resultsPath("gpu.json", { out: process.argv[2] }), "utf8"));
const tables = [...goalTables(results.goals ?? results.rehearsedGoals, false), ...figureTables(results)];
console.log([`${heading(results)}. The weights were random.`, ...tables.map(markdown)].join("\n\n"));
