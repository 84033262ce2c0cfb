// Charts are drawn here, as SVG, so that a page carries no library.

import { parse, View } from "vega";
import { compile, type TopLevelSpec } from "vega-lite";
import { Html } from "./html.js";

export const COLORS = {
  blue: "#3b6fb6",
  pale: "#b9cde8",
  green: "#2a9d76",
  orange: "#e08a1e",
  red: "#c4392f",
  grey: "#666e7a",
};

export const FRAME = {
  width: 860,
  height: 190,
  background: "transparent",
  config: {
    font: "system-ui, sans-serif",
    view: { stroke: null },
    axis: { labelFontSize: 12, titleFontSize: 12, titleFontWeight: 400, gridColor: "#e9ebef" },
    legend: { orient: "top", title: null, labelFontSize: 12, symbolOpacity: 1 },
  },
} as const;

export async function draw(spec: TopLevelSpec): Promise<Html> {
  const view = new View(parse(compile(spec).spec), { renderer: "none" });
  return new Html(await view.toSVG().finally(() => view.finalize()));
}
