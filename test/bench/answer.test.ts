import { expect, test } from "vitest";
import { benchPage } from "../../ts/bench/page.js";
import { columnsOf, reuseCharts } from "../../ts/bench/reuse-charts.js";
import { savingByTrial, savingSection, savingsOf } from "../../ts/bench/savings.js";
import { formatSection } from "../../ts/bench/tables.js";

const turn = (turns, prefixTokens, movedTokens, computedTokens) => ({
  turns,
  prefixTokens,
  movedTokens,
  computedTokens,
});

function row(policy, computedTokens, rest = {}) {
  const tally = { turns: 4, computedTokens, flops: 1e9 * (computedTokens + 1000) };
  return {
    ...{ policy, label: "log", workload: "log", shape: null, concurrency: 1, edited: tally, whole: tally },
    ...{ wholeFirstTokenMs: computedTokens + 200, requestsPerSecond: 2, firstTokenMs: { median: 5 } },
    byTurn: [turn(1, 0, 0, 100), turn(1, 50, 40, 30)],
    ...rest,
  };
}

test("the answer is what suffix saves over the better prefix cache, with time only if it was measured", () => {
  const rows = [row("paper-prefix", 4000), row("suffix", 250), row("exact", 1000)];
  expect(formatSection(savingSection(rows, false))).toMatch(
    /^Over a prefix cache \(exact\), suffix saves 75% of the computed tokens, 37% of the FLOPs and 62% of the wait.*\npolicy +computed tokens .*\nsuffix +250 .*\npaper-prefix +4,000 .*\nexact +1,000 /s,
  );
  const dry = formatSection(savingSection(rows, true));
  expect(dry).toContain("A dry run measures no time.");
  expect(dry).not.toMatch(/wait|\d s/);
  expect(savingsOf(rows, true)[0].own).toMatchObject({ firstTokenSeconds: null, runSeconds: null });
});

test("it says so when moving loses, has nothing to move, or has nothing to be compared with", () => {
  const answer = (...rows) => savingSection(rows, false).answer;
  expect(answer(row("suffix", 900, { wholeFirstTokenMs: 1500 }), row("exact", 1000))).toContain(
    "none of the wait for first tokens (it takes 25% more)",
  );
  const edited = { turns: 0 };
  expect(answer(row("suffix", 9, { edited }), row("exact", 9, { edited }))).toContain("nothing to move");
  expect(answer(row("suffix", 9), row("paper", 9))).toContain("--policies");
});

test("each workload has its own saving, and the answer is of their sum", () => {
  const other = { label: "other", workload: "other" };
  const rows = [row("suffix", 100), row("exact", 1000), row("suffix", 900, other), row("exact", 1000, other)];
  expect(savingSection(rows, true).answer).toContain("50% of the computed tokens");
  expect(savingByTrial(rows, true)[0].rows.map((cells) => cells[1])).toEqual(["tokens", "90%", "10%"]);
});

test("a column is the mean request of the conversations that got so far", () => {
  expect(columnsOf([[turn(2, 0, 0, 200), turn(1, 10, 20, 30)], [turn(1, 0, 0, 400)]])).toEqual([
    { first: 1, last: 1, prefixTokens: 0, movedTokens: 0, computedTokens: 200 },
    { first: 2, last: 2, prefixTokens: 10, movedTokens: 20, computedTokens: 30 },
  ]);
});

test("500 long conversations make one small picture, in one log or in a file each", () => {
  const byTurn = (conversations) =>
    Array.from({ length: 950 }, (_, at) => turn(conversations, 7 * at, 3 * at, 99));
  const pair = (rest) => [row("suffix", 1, rest), row("exact", 2, rest)];
  const files = Array.from({ length: 500 }, (_, at) =>
    pair({ label: `${at}`, workload: `${at}`, byTurn: byTurn(1) }),
  );
  for (const rows of [pair({ byTurn: byTurn(500) }), files.flat()]) {
    const page = benchPage("title", "setting", [reuseCharts(rows, true)]);
    expect(page.match(/<figure>/g)).toHaveLength(2);
    expect(page).toMatch(/500 conversations.*covers 10 turns/);
    expect(page.length).toBeLessThan(40_000);
  }
});

test("each swept setting gets a curve for each policy, with the others held", () => {
  const rows = [1000, 4000].flatMap((context) =>
    [1, 8].flatMap((spans) =>
      ["suffix", "exact"].map((policy) =>
        row(policy, context * spans, { label: `${context} ${spans}`, shape: { context, spans } }),
      ),
    ),
  );
  const { text } = reuseCharts(rows, true);
  expect(text).toMatch(
    /by tokens of context.*With places edited at once: 1\..*suffix: 250<.*suffix: 1K<.*by places edited/s,
  );
  expect(text).toMatch(/With tokens of context: 1000\..*exact: 250<.*exact: 2K</s);
  expect(text).not.toContain("ms to the first token");
  expect(reuseCharts(rows, false).text).toContain("ms to the first token");
});
