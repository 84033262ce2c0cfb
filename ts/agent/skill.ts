import fs from "node:fs";
import path from "node:path";
import { ClmError } from "../support/errors.js";
import { readTextFile, withPlainLineEnds } from "../support/text-file.js";

/** The advice on managing a context that a run gets unless it names a skill of its own. */
export const DEFAULT_SKILL = `# How to work
- Print little, and keep bulky data in files. Never print the whole context file.
- Before you cut, note what you will need: exact names and numbers, files changed, what failed, what is next.
- An edit makes later text be computed again. So edit seldom, and cut a lot at once.
- Never add or subtract in your head. Write the sum for bash to work out: echo $((12 + 30 - 4))
- Only commands change files. Before you finish, run every command that the task calls for, such as sed -i, mv or rm.`;

/** Generators put a banner, which is an HTML comment, above it. */
const FRONT_MATTER =
  /^(?:<!--(?:(?!-->)[\s\S]){0,4096}-->\s*)*---[^\S\n]*\n(?:[\s\S]*?\n)??---[^\S\n]*(?:\n|$)/;
/** One word with a slash or ending in `.md`; or several, from `/`, `./`, `../` or `~/` to `.md`. */
const LIKE_A_PATH = /^(?:[^\s/]*\/\S*|\S*\.md|(?:~|\.{0,2})\/.*\.md)$/i;

/** The skill file that `skill` names, or null if it is a skill's own text. */
function skillFile(skill: string): string | null {
  if (skill === "" || /[\r\n]/.test(skill)) return null;
  // A misspelt path must not quietly become the skill's text.
  if (!fs.existsSync(skill)) return LIKE_A_PATH.test(skill) ? skill : null;
  if (!fs.statSync(skill).isDirectory()) return skill;
  const files = ["SKILL.md", "SKILL.MD", "Skill.md", "skill.md"].map((name) => path.join(skill, name));
  return files.find((file) => fs.existsSync(file)) ?? files[0];
}

/** The text of a skill given as a file, as a folder with a SKILL.md, or as itself. Front matter is dropped. */
export function loadSkill(skill: string = DEFAULT_SKILL): string {
  const file = skillFile(skill);
  const text = file === null ? withPlainLineEnds(skill) : readTextFile(file, "skill");
  if (file !== null && text === "") {
    throw new ClmError(
      "INVALID_ARGUMENT",
      `The skill ${file} is empty. For no skill, give --no-skill (skill: "").`,
    );
  }
  return text.replace(FRONT_MATTER, "").trim();
}
