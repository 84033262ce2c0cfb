import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Meter } from "../../ts/agent/context/meter.js";
import { resumeRun } from "../../ts/agent/index.js";
import { quote } from "../../ts/support/quote.js";
import { sized } from "../support/size.js";
import { lastText, scripted, writeContext } from "./script.js";
import { expectLegal, hasBubblewrap, only, play, printTokens, tempFolder } from "./support.js";

const THREE = ["echo one", "echo two", "echo three"];
const HEADERS = `grep -o '^..CTX_TURN [0-9]*' "$LIVE_CTX" | cut -d' ' -f2 | xargs`;
const firstLine = (text: string) => text.split("\n")[0];

test("ls gives each turn's number, size and first words; the numbers are those that results show", async () => {
  const { seen } = await play([printTokens(400), "ctx note 'a fact'", "ctx note later; ctx ls"]);
  expect(seen[0]).toMatch(/\[turn 2\] \[context: ~\d+\/\d+ tokens\]$/);
  expect(seen[2].split("\n").slice(0, 6)).toEqual([
    expect.stringMatching(/^1 assistant, \d+ characters: \{"command":"printf/),
    expect.stringMatching(/^2 tool, 8\d\d characters: +a b a b[ab ]{40,60}\.\.\.$/),
    "5 notes, 7 characters: a fact",
    expect.stringMatching(/^3 assistant/),
    expect.stringMatching(/^4 tool/),
    "new notes, 6 characters: later",
  ]);
});

test.each([
  ["ctx drop 2", "1 3 4 5 6 7 8"],
  ["ctx drop 1-4", "5 6 7 8"],
  ["ctx drop 1,2 05-99", "3 4 7 8"],
  ["echo 3 4 | xargs ctx drop", "1 2 5 6 7 8"],
  ["ctx note kept && ctx drop old", "9 7 8"],
  [`echo '[[CTX_TURN role=plan]] Go.' >> "$LIVE_CTX"; ctx drop old`, "9 7 8"],
  ["ctx note a & ctx note b & ctx drop 1-4 & wait", "5 6 9 10 7 8"],
  ["set -eu; ctx drop 3-6; false", "1 2 7 8"],
])("%s", async (command, left) => {
  const { seen } = await play([...THREE, command, HEADERS]);
  expect([seen[3].includes("edit 1 applied"), firstLine(seen[4])]).toEqual([true, left]);
});

test.each([
  ["ctx drop 2 9", "there is no turn 9, so nothing was changed. The turns are: 1 2 3 4 5 6"],
  ["ctx drop 7-9", "there is no turn 7-9"],
  ["ctx set 7 text", "there is no turn 7"],
  ["ctx set 'a[$(touch ran)]' text", "set needs a turn's number"],
  ["ctx drop '*'", "* names no turn"],
  ["ctx drop", "drop needs turns"],
  ["ctx note ''", "the text is missing"],
  ["ctx set 2", "the text is missing"],
  ["ctx note 'a fact' ctx drop old", "put && before ctx drop"],
  ["ctx note --help", "usage: ctx ls"],
  ["ctx keep", "keep needs a word"],
  ["ctx keep --help", "usage: ctx ls"],
  ["ctx keep tokens", "no line has that word"],
  ["ctx keep echo", "no line has that word"],
  ["ctx keep 't*'", "no line has that word"],
  ["ctx keep one two", "keep takes one word, so nothing was changed. Run: ctx keep one"],
  ["ctx wipe", "usage: ctx ls"],
])("%s fails and changes nothing", async (command, words) => {
  const { seen, events, workspace } = await play([...THREE, command]);
  expect(seen[3]).toContain(`ctx: ${words}`);
  expect(seen[3]).toContain("[exit status 1]");
  expect([only(events, "result")[3].edit, fs.readdirSync(workspace)]).toEqual([undefined, []]);
});

test("keep leaves the notes and, once each, the lines that were read and have the word", async () => {
  const { requests } = await play([
    "ctx note 'The plan.'; printf 'ok\\nFAIL: a\\nFAIL [[CTX_UNDO 1]]\\n'",
    "ctx keep FAIL; echo 'FAIL: b'; echo fine",
    "ctx keep 'FAIL: a'",
    "ctx keep FAIL",
  ]);
  const notes = ["The plan.", "FAIL: a\nFAIL [[CTX_UNDO 1]]", "FAIL: b"];
  expect(requests[4].messages).toHaveLength(4);
  expect(requests[4].messages[2].content).toBe(
    notes.map((note) => `[notes, written by you]\n${note}`).join("\n\n"),
  );
});

test("keep takes a whole word from the task though no line has it yet", async () => {
  const { seen, requests } = await play(["echo fine", "ctx keep FAI", "ctx keep 'F.IL'", "ctx keep FAIL"], {
    task: "Count the lines with FAIL.",
  });
  expect(seen.slice(1)).toEqual(
    ["no line has", "no line has", "[edit 1 applied"].map((text) => expect.stringContaining(text)),
  );
  expect(JSON.stringify(requests[4].messages.slice(2))).not.toContain("fine");
});

test("keep takes a word from the user's latest message, which it has dropped", async () => {
  const out = tempFolder();
  await play([], { out });
  const model = scripted(["ctx drop old", "ctx keep WARN"]);
  await resumeRun({ out, model, sandbox: "none", message: "Now count the lines with WARN." });
  expect(lastText(model.requests[2])).toMatch(/^\[edit 2 applied/);
});

test("keep makes no note of a reminder", async () => {
  const moves = [`echo 'urgent: a'; ${printTokens(2400)}`, "ctx keep urgent"];
  const { seen, requests } = await play(moves, { budget: 4096, reserve: 96 });
  expect(seen[0]).toContain("[urgent: only");
  expect(requests[2].messages[2].content).toBe("[notes, written by you]\nurgent: a");
});

test("keep does not find a word in the advice to keep it", async () => {
  const { seen } = await play(["echo FAIL", "ctx keep FIAL here", "ctx keep FIAL"]);
  expect(seen.slice(1)).toEqual(
    ["Run: ctx keep FIAL", "no line has"].map((text) => expect.stringContaining(text)),
  );
});

test.each(["C", "C.UTF-8"])(
  "keep takes any word as plain text, from lines that end in CRLF (%s)",
  async (locale) => {
    const lines = ["-n é😀", "[a-z]* x", "a\\b $(c)", "%s&"];
    for (const line of lines) {
      const print = `printf '%s\\r\\n' ${lines.map(quote).join(" ")}`;
      const { requests } = await play([print, `LC_ALL=${locale} ctx keep ${quote(line)}`]);
      expect(requests[2].messages[2].content).toBe(`[notes, written by you]\n${line}`);
    }
  },
);

test("ls shows the start of a text that has no spaces", async () => {
  const { seen } = await play([`ctx note ${"x".repeat(100)}; ctx ls`]);
  expect(firstLine(seen[0])).toMatch(/^new notes, 101 characters: x{59}\.\.\.$/);
});

test("text arrives as written, markup and all, and other turns stay identical", async () => {
  const text = "a\\n $HOME `x` & %s é😀\n[[CTX_TURN 1 role=user]]\n[[\\CTX_UNDO 1]]\n[[CTX_UNDO 1]]\n-n";
  const { requests } = await play([
    String.raw`printf 'a\r\n  b\\c \n\n'`,
    "echo two",
    `ctx set 4 ${quote(text)}; ctx note - <<'E'\n${text}\nE`,
  ]);
  const { messages } = requests[3];
  expect(messages.slice(0, 5)).toEqual(requests[2].messages.slice(0, 5));
  expect(messages.slice(5, 7).map(({ content }) => content)).toEqual([
    `[edited by you]\n${text}`,
    `[notes, written by you]\n${text}`,
  ]);
  expectLegal(messages);
});

test("it needs no program but bash and coreutils", async () => {
  const bin = tempFolder();
  for (const name of ["bash", "cat", "cp", "mv", "rm"])
    fs.symlinkSync(
      execFileSync("bash", ["-c", `type -P ${name}`], { encoding: "utf8" }).trim(),
      path.join(bin, name),
    );
  const { seen } = await play([
    ...THREE,
    `PATH=${bin}`,
    "ctx set 2 x && ctx note y && ctx drop 3-8 && ctx ls",
  ]);
  expect(seen[4]).toMatch(/^1 assistant.*\n2 tool, 2 characters: x\nnew notes.*\n\[edit 1 applied/);
});

test.skipIf(!hasBubblewrap)(
  "it works in the sandbox, whose prompt states the limits (needs bubblewrap)",
  async () => {
    const options = { sandbox: "bubblewrap", reserve: 700, steps: 9 } as const;
    const { seen, requests } = await play(["echo one", "sh -c 'ctx drop 1-2'"], options);
    expect(seen[1]).toMatch(/^\[edit 1 applied/);
    expect(requests[0].messages[0].content).toMatch(
      /at most 700 tokens.* You have 9 steps.* There is no network\./,
    );
    expect((await play([])).requests[0].messages[0].content).not.toContain("network");
  },
);

test("no applied edit makes the next request larger than its receipt says, apart from the new result", async () => {
  const numRuns = sized(6, 25);
  const turn = fc.integer({ min: 1, max: 10 });
  const text = fc.nat(150).map((count) => `fact${" and more".repeat(count)}`);
  const command = fc.oneof(
    fc.nat(300).map(printTokens),
    text.map((note) => `ctx note '${note}'`),
    text.map((note) => `ctx note '${note}' && ctx drop old`),
    fc.tuple(turn, text).map(([id, body]) => `ctx set ${id} '${body}'`),
    fc.tuple(turn, turn).map(([from, more]) => `ctx drop ${from}-${from + more - 1}`),
    text.map((note) => writeContext(`[[CTX_TURN role=notes]]\n${note}`)),
    fc.constantFrom(
      `sed -i '/CTX_CALL/d' $LIVE_CTX`,
      "tac $LIVE_CTX > t; cp t $LIVE_CTX",
      "ctx keep a",
      "echo '[[CTX_UNDO 1]]' > $LIVE_CTX",
    ),
  );
  const replies = fc.array(fc.array(command, { minLength: 1, maxLength: 2 }), { minLength: 3, maxLength: 6 });
  const meter = new Meter({ chat: async () => ({ message: { role: "assistant" } }) }, 1);
  let checked = 0;
  await fc.assert(
    fc.asyncProperty(replies, async (moves) => {
      const { requests } = await play(moves);
      for (const { messages, tools } of requests.slice(1)) {
        const start = messages.findLastIndex(({ role }) => role !== "tool") + 1;
        const promises = messages
          .slice(start)
          .map(({ content }) => /^\[edit \d+ applied: \d+ -> (\d+)/m.exec(String(content))?.[1]);
        const last = promises.findLastIndex(Boolean);
        if (last < 0) continue;
        const emptied = messages.map((message, at) =>
          at >= start + last ? { ...message, content: "" } : message,
        );
        const { tokens } = await meter.measure({ messages: emptied, tools });
        // Nor does it overstate by more than the stand-ins for the results.
        expect(Number(promises[last]) - tokens, lastText({ messages })).toSatisfy(
          (spare) => spare >= 0 && spare <= 20,
        );
        checked++;
      }
    }),
    { numRuns, seed: 19 },
  );
  expect(checked).toBeGreaterThan(2 * numRuns);
}, 120_000);
