// Writes tasks that teach a small model to edit its context, for `clm rl`.
//
//   node examples/rl-context-tasks.mjs FOLDER [SEED]
//
// A register of six people fills the context, and says whom the question will be about. The question comes next, and
// does not fit beside the register. FOLDER gets train, development and test, which share no person's name.

import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

const words = (text) => text.split(/\s+/);
const SETS = {
  train: {
    size: 160,
    names:
      words(`Alice Boris Clara David Elena Felix Grace Henry Irene James Karen Louis Maria Nina Oscar Peter
      Rosa Simon Tina Victor Wendy Adam Betty Colin Diana Eric Fiona George Helen Ivan Julia Kevin`),
  },
  development: {
    size: 24,
    names: words("Laura Martin Nora Oliver Paula Robert Sarah Thomas Vera Walter Amy Bruno"),
  },
  test: {
    size: 60,
    names: words("Carol Daniel Emma Frank Gina Hugo Isaac Jane Keith Lucy Mark Nancy Owen Ruth Steven Tony"),
  },
};
const FACTS = {
  city: words("Paris Rome London Berlin Madrid Vienna Tokyo Boston Dublin Cairo Sydney Moscow"),
  job: words("teacher doctor farmer pilot nurse lawyer painter driver singer judge writer soldier"),
  pet: words("cat dog rabbit horse goat turtle mouse snake duck frog pig sheep"),
  color: words("red blue green yellow purple pink black white brown gray silver gold"),
  drink: words("tea coffee milk water juice wine beer soda cocoa cider whiskey rum"),
  sport: words("tennis golf soccer hockey rugby boxing swimming running cycling skiing baseball chess"),
  food: words("rice bread pasta cheese soup pizza salad beans fish chicken eggs cake"),
  month: words("January February March April May June July August September October November December"),
};
const PEOPLE = 6;
/** This many training tasks come with a demonstration. */
const DEMONSTRATIONS = 64;
const INSTRUCTION = `Read the register, make room, ask for the question, and answer it in one word.
ctx keep WORD deletes every line without WORD. ctx drop old deletes all. ctx note TEXT adds a note.`;
// The shortest prompt. The budget has no room for a skill, so give --no-skill. The first overflow ends the run.
const settings = {
  wording: 1,
  budget: 950,
  reserve: 80,
  steps: 2,
  subagents: 0,
  reminders: false,
  overflowRetries: null,
  commandSeconds: 5,
};

/** Gives a function that picks one of some items, by a stream of choices that depends only on `key`. */
function picker(...key) {
  let draws = 0;
  return (items) => {
    const hash = createHash("sha256").update(JSON.stringify([...key, draws++]));
    return items[hash.digest().readUInt32LE() % items.length];
  };
}

function peopleOf(names, pick) {
  const chosen = new Set();
  while (chosen.size < PEOPLE) chosen.add(pick(names));
  const facts = () => Object.entries(FACTS).map(([fact, values]) => [fact, pick(values)]);
  return [...chosen].map((name) => ({ name, ...Object.fromEntries(facts()) }));
}

function lineOf(person) {
  const facts = Object.keys(FACTS).map((fact) => `the ${fact} is ${person[fact]}`);
  return `${person.name} has an entry in which ${facts.join(", and ")}.`;
}

/**
 * Shows how edits are written, and not which is best. Of eight demonstrations, two keep the right line, four keep
 * another, one deletes everything and one makes no edit. Half of those that edit then add a needless note.
 * The answer is read from the line that was kept.
 */
function demonstrationOf(index, { person, other, fact }) {
  const kept = [person, other, other, null, person, other, other, undefined][index % 8];
  const ask = "echo READY_FOR_NEXT_OP";
  // Without an edit, the question overflows the context, and the run ends there.
  if (kept === undefined) return [ask];
  const edit = kept ? `ctx keep ${kept.name}` : "ctx drop old";
  const note = Math.floor(index / 8) % 2 === index % 2 ? ["ctx note 'I have made room.'"] : [];
  return [
    edit,
    ...note,
    ask,
    `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo ${kept?.[fact] ?? "unknown"}`,
  ];
}

const [out, seed = "0"] = process.argv.slice(2);
if (!out || out.startsWith("-") || fs.existsSync(out) || !/^\d+$/.test(seed)) {
  console.error("Usage: node examples/rl-context-tasks.mjs FOLDER [SEED], where FOLDER does not exist yet.");
  process.exit(1);
}
for (const [set, { size, names }] of Object.entries(SETS)) {
  for (let index = 0; index < size; index++) {
    const pick = picker(Number(seed), set, index);
    const people = peopleOf(names, pick);
    const [person, fact] = [pick(people), pick(Object.keys(FACTS))];
    const other = pick(people.filter((each) => each !== person));
    const inputs = [
      `${people.map(lineOf).join("\n")}\nThe question will be about ${person.name}.`,
      `What is the ${fact} of ${person.name}?`,
    ];
    const isShown = set === "train" && index < DEMONSTRATIONS;
    const demonstration = isShown ? demonstrationOf(index, { person, other, fact }) : undefined;
    const task = path.join(out, set, `${set}-${String(index).padStart(3, "0")}`);
    fs.mkdirSync(path.join(task, "verifier"), { recursive: true });
    fs.writeFileSync(path.join(task, "instruction.md"), `${INSTRUCTION}\n`);
    fs.writeFileSync(
      path.join(task, "task.json"),
      `${JSON.stringify({ settings, inputs, demonstration })}\n`,
    );
    fs.writeFileSync(
      path.join(task, "verifier", "verify.sh"),
      `if [ "$(cat "$CLM_ANSWER_FILE")" = ${person[fact]} ]; then echo 1; else echo 0; fi\n`,
    );
  }
}
