import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

interface Library {
  title: string;
  license: string;
  repository?: string;
  text?: string;
}

function readLibrary(folder: string): Library {
  const { name, version, license, repository } = JSON.parse(
    readFileSync(join(folder, "package.json"), "utf8"),
  );
  const text = readdirSync(folder)
    .filter((file) => /^(licen[cs]e|notice)/i.test(file))
    .map((file) => readFileSync(join(folder, file), "utf8").trim())
    .join("\n\n");
  return { title: `${name} ${version}`, license, repository: repository?.url, text };
}

/** The licences of the packages that these files belong to, as one text. It throws if one cannot be found. */
export function licencesOf(files: string[]): string {
  const folders = files.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []);
  const libraries = [...new Set(folders)].sort().map(readLibrary);
  const sections = libraries.map(({ title, license, repository, text }) => {
    // A package may leave out the file that others of its repository have.
    const found =
      text ||
      libraries.find(
        (other) => other.text && repository && other.repository === repository && other.license === license,
      )?.text;
    if (!found) throw new Error(`${title} has no licence file, so it cannot be inlined.`);
    return `${title} (${license})\n\n${found}\n`;
  });
  return ["This folder's code includes parts of these libraries.\n", ...sections].join(
    `\n${"=".repeat(80)}\n`,
  );
}
