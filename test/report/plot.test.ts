import { expect, test } from "vitest";
import { barChart, sourcesChart } from "../../ts/report/plot/bars.js";
import { curveChart, lookOf } from "../../ts/report/plot/curves.js";
import { brief } from "../../ts/report/plot/frame.js";

const layout = { description: "d", x: { title: "x" }, y: { title: "y" } };
const labels = ({ text }) => [...text.matchAll(/class="x[^>]*>([^<]*)/g)].map((match) => match[1]);
const across = (log, ...xs) =>
  curveChart({ ...layout, x: { title: "x", log } }, [{ ...lookOf(0), dots: xs.map((x) => ({ x, y: 0 })) }]);

test("numbers are brief, and a logarithmic axis has round ticks over any range", () => {
  expect([0.25, 12_500, -3, 3e12].map(brief)).toEqual(["0.25", "12.5K", "-3", "3×10¹²"]);
  expect(labels(across(true, 9e14, 1.1e16))).toEqual(["1×10¹⁵", "2×10¹⁵", "5×10¹⁵", "1×10¹⁶"]);
  expect(labels(across(true, 1, 1e5))).toEqual(["1", "10", "100", "1K", "10K", "100K"]);
  expect(labels(across(true, 2e12)).length).toBeGreaterThan(2);
});

test("one point, or only zeros, still draws", () => {
  const empty = { first: 1, last: 1, prefixTokens: 0, movedTokens: 0, computedTokens: 0 };
  const bars = { axis: "a", values: [{ label: "l", series: "s", value: 0 }] };
  for (const { text } of [across(false, 0), across(true, 5), sourcesChart(layout, [empty]), barChart(bars)])
    expect(text).not.toMatch(/NaN|Infinity|undefined/);
});

test("markers at one place step aside, and no others do", () => {
  const curves = [1, 1, 1, 0].map((y, index) => ({ ...lookOf(index), dots: [{ x: 1, y }] }));
  const { text } = curveChart({ ...layout, apart: true }, curves);
  expect([...text.matchAll(/translate\((.*?)\)/g)].map((match) => Number(match[1]))).toEqual([0, 9, -9, 0]);
});

test("dividers stand upright, at their place on the axis", () => {
  const x = { title: "x", domain: [0, 4], dividers: [1] };
  const { text } = curveChart({ ...layout, x }, [{ ...lookOf(0), dots: [{ x: 2, y: 1 }] }]);
  expect(text).toContain('x1="25%" x2="25%" y2="200"');
});

test("names stay text", () => {
  const name = '"><script>';
  const curve = { name, ...lookOf(0), dots: [{ x: 1, y: 1, label: name }] };
  const { text } = curveChart({ description: name, x: { title: name }, y: { title: name } }, [curve]);
  expect(
    text + barChart({ axis: name, values: [{ label: name, series: name, value: 1 }] }).text,
  ).not.toContain("<script>");
});
