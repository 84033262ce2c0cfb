import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";

interface Library {
  title: string;
  license: string;
  repository?: string;
  text?: string;
  /** The terms of others' code or data that the package has copied into itself. */
  borrowed: string[];
}

const LICENCE_FILE = /^(\w+-)?(licen[cs]e|notice)([-_]\w+)?(\.(md|txt))?$/i;

/** The comment that a source file opens with, if that names a copyright. A package's own build may have dropped it. */
function noticeOf(source: string): string {
  const opening = /^(\/\/.*\n)+|^\/\*[\s\S]*?\*\//.exec(source)?.[0] ?? "";
  return /copyright/i.test(opening) ? opening.trim() : "";
}

function readLibrary(folder: string): Library {
  const { name, version, license, repository } = JSON.parse(
    readFileSync(join(folder, "package.json"), "utf8"),
  );
  const read = (file: string): string => readFileSync(join(folder, file), "utf8").trim();
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => !file.startsWith("node_modules/"))
    .sort();
  const text = files
    .filter((file) => LICENCE_FILE.test(file))
    .map(read)
    .join("\n\n");
  const borrowed = files.flatMap((file) => {
    const isLicence = file.includes("/") && LICENCE_FILE.test(basename(file));
    const terms = isLicence ? read(file) : /^src\/.*\.ts$/.test(file) && noticeOf(read(file));
    return terms ? `From its ${file}:\n\n${terms}` : [];
  });
  return { title: `${name} ${version}`, license, repository: repository?.url, text, borrowed };
}

/** The licences of the packages that these files belong to, as one text. It throws if one cannot be found. */
export function licencesOf(files: string[]): string {
  const folders = files.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []);
  const libraries = [...new Set(folders)].sort().map(readLibrary);
  const sections = libraries.map(({ title, license, repository, text, borrowed }) => {
    // A package may leave out the file that others of its repository have.
    const found =
      text ||
      libraries.find(
        (other) => other.text && repository && other.repository === repository && other.license === license,
      )?.text;
    if (!found) throw new Error(`${title} has no licence file, so it cannot be inlined.`);
    return `${[`${title} (${license})`, found, ...borrowed].join("\n\n")}\n`;
  });
  return ["This folder's code includes parts of these libraries.\n", ...sections].join(
    `\n${"=".repeat(80)}\n`,
  );
}
