import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import { ClmError } from "../errors.js";

/** The advice on managing a context that a run gets unless it names a skill of its own. */
export const DEFAULT_SKILL = String.raw`# Managing your context
- Print little: use grep, head and wc, and keep bulky data in files.
- An edit has a price. Text before the first change stays cached; text after it may all be computed again, and the receipt says how much. So edit seldom and cut a lot at once, when a piece of work is done or the context is over half full. Keep notes that change often near the end.
- Before you cut, write down what you will need: findings with exact names and numbers, files changed, what failed, what is next.
- Never print the whole file. List its turns with: grep -n '^\[\[CTX_TURN' "$LIVE_CTX"
- Replace turn 5 and all after it with a note:
sed -i '/^\[\[CTX_TURN 5 /,$d' "$LIVE_CTX"; cat >> "$LIVE_CTX" <<'EOF'
[[CTX_TURN role=notes]]
what you learned
EOF
- Empty turn 4 alone: sed -i '/^\[\[CTX_TURN 4 /,/^\[\[CTX_TURN /{/^\[\[CTX_TURN /!d}' "$LIVE_CTX"`;

/** The text of a UTF-8 file, the same with or without a byte-order mark and carriage returns. */
export function readTextFile(file: string, subject: string): string {
  let bytes: Buffer;
  try {
    bytes = fs.readFileSync(file);
  } catch (cause) {
    const message = `Cannot read the ${subject} ${file}: ${(cause as NodeJS.ErrnoException).code}.`;
    throw new ClmError("INVALID_ARGUMENT", message, { cause });
  }
  if (!isUtf8(bytes) || bytes.includes(0)) {
    throw new ClmError("INVALID_ARGUMENT", `The ${subject} ${file} is not UTF-8 text. Save it as UTF-8.`);
  }
  return bytes.toString().replace(/\r\n/g, "\n").trim();
}

/** The text of a skill given as a file, as a folder with a SKILL.md, or as itself. Front matter is dropped. */
export function loadSkill(skill: string = DEFAULT_SKILL): string {
  const isOneLine = skill !== "" && !skill.includes("\n");
  const inFolder = path.join(skill, "SKILL.md");
  let text = skill;
  if (isOneLine && fs.existsSync(inFolder)) text = readTextFile(inFolder, "skill");
  // A misspelt path must not quietly become the skill's text.
  else if (isOneLine && (fs.existsSync(skill) || /^\S*(\/\S*|\.md)$/.test(skill)))
    text = readTextFile(skill, "skill");
  return text
    .replace(/\r\n/g, "\n")
    .trim()
    .replace(/^---\n[\s\S]*?\n---(\n|$)/, "")
    .trim();
}
