// Writes the JavaScript of dist/. Node takes longer to find and link hundreds of small modules than to run them, and
// of the libraries that package.json lists as `inlined` we need a small part.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { build, type Metafile, type Plugin } from "esbuild";
import { licencesOf } from "./licences.js";

const { exports, dependencies, inlined } = JSON.parse(readFileSync("package.json", "utf8"));

/** These may meet on one thread, so they share their modules: a class is the same class in each. */
const ENTRY_POINTS = [
  ...Object.values<{ default?: string }>(exports).flatMap(
    ({ default: file }) => file?.replace(/^\.\/dist\/(.*)\.js$/, "ts/$1.ts") ?? [],
  ),
  "ts/cli/main.ts",
];
/** Each is started by its path, on a thread or in a process of its own, and is bundled alone. */
const WORKERS = [
  "ts/engine/worker/main.ts",
  "ts/engine/text-pool/worker.ts",
  "ts/engine/grammar/worker.ts",
  "ts/device/self-check/child.ts",
];

/** What inlined libraries have themselves inlined, so that no input of ours names it. This one is in refa. */
const HIDDEN_INPUTS = ["node_modules/@eslint-community/regexpp"];

const packageOf = (specifier: string): string => /^(@[^/]+\/)?[^/]+/.exec(specifier)?.[0] ?? specifier;

const libraries: Plugin = {
  name: "libraries",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^[^.]/ }, ({ path, importer, kind }) => {
      const name = packageOf(path);
      // An inlined library brings its own versions of what it needs.
      const isOurs = importer.startsWith(join(process.cwd(), "ts/"));
      if (kind === "entry-point" || !isOurs || isBuiltin(path) || inlined.includes(name)) return null;
      if (name in dependencies) return { external: true };
      return { errors: [{ text: `package.json has ${name} neither in "dependencies" nor in "inlined".` }] };
    });
    // Half of zod is its messages in other languages.
    onLoad({ filter: /zod\/v4\/locales\/index\.js$/ }, () => ({
      contents: 'export { default as en } from "./en.js";',
    }));
  },
};

async function bundle(entryPoints: string[]): Promise<Metafile> {
  const { metafile } = await build({
    ...{ entryPoints, outbase: "ts", outdir: "dist", plugins: [libraries], metafile: true },
    ...{ bundle: true, splitting: true, format: "esm", platform: "node", target: "node20" },
    chunkNames: "chunks/[name]-[hash]",
    // The licences get a file of their own.
    legalComments: "none",
  });
  return metafile;
}

const built = await Promise.all([ENTRY_POINTS, ...WORKERS.map((worker) => [worker])].map(bundle));
const outputs = new Map(built.flatMap(({ outputs }) => Object.entries(outputs)));
for (const name of readdirSync("dist", { recursive: true, encoding: "utf8" })) {
  if (name.endsWith(".js") && !outputs.has(`dist/${name}`)) rmSync(`dist/${name}`);
}
const inputs = [...outputs.values()].flatMap(({ inputs }) => Object.keys(inputs));
writeFileSync("dist/LICENSES.txt", licencesOf([...inputs, ...HIDDEN_INPUTS]));
