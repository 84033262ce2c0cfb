// What every chart has: axes, a grid and a legend, as SVG and HTML with no script.
// Places along x are percentages and those along y are pixels, so a chart narrows with the page and its text does not.

import { scaleLinear, scaleLog } from "d3-scale";
import { type Html, html } from "../html.js";

export const COLORS = {
  blue: "#3b6fb6",
  pale: "#b9cde8",
  green: "#2a9d76",
  orange: "#e08a1e",
  red: "#c4392f",
  grey: "#666e7a",
};

/** The pixels of a plot on a phone, and on the widest page. */
export const WIDTHS = { least: 280, most: 900 };
/** The pixels that a marker keeps to itself. */
export const MARKER_SIZE = 10;
/** Of a digit in a tick's label. */
const CHARACTER_WIDTH = 7;

export interface Axis {
  title: string;
  log?: boolean;
  /** By default, what the data needs. A linear y includes 0. */
  domain?: [number, number];
  /** By default, round values. */
  ticks?: number[];
  /** Upright lines that part one group of marks from the next. */
  dividers?: number[];
  /** Only whole numbers get a tick. */
  whole?: boolean;
  format?: (value: number) => string;
}

export interface Layout {
  description: string;
  x: Axis;
  y: Axis;
  height?: number;
  /** The share of the width between neighbouring markers. If they would cover each other on a phone, they shrink. */
  spacing?: number;
}

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹";

/** A number in a few characters: 0.25, 12.5K, 3×10¹². */
export function brief(value: number): string {
  if (Math.abs(value) < 1e9) return compact.format(value);
  const [digits, power] = value.toExponential(2).split("e+");
  return `${Number(digits)}×10${[...power].map((digit) => SUPERSCRIPTS[Number(digit)]).join("")}`;
}

/** Enough digits for any screen. */
export const rounded = (value: number): number => Math.round(value * 100) / 100;

function extent(values: number[]): [number, number] {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/** Leaves a margin beside the outermost values, and gives a single value some room. */
function xDomain({ domain, log }: Axis, values: number[]): [number, number] {
  if (domain) return domain;
  const [low, high] = extent(log ? values.map(Math.log) : values);
  const margin = Math.max(0.08 * (high - low), log ? 0.1 : 0) || 1;
  const ends: [number, number] = [low - margin, high + margin];
  return log ? [Math.exp(ends[0]), Math.exp(ends[1])] : ends;
}

/** Round values for a logarithmic axis. Within a factor of ten they are evenly spaced. */
function logTicks([low, high]: number[]): number[] {
  if (high / low < 10) return scaleLinear([low, high], []).ticks(6);
  const leading = high / low < 1000 ? /^[125]e/ : /^1e/;
  return scaleLog([low, high], [])
    .ticks(20)
    .filter((tick) => leading.test(Number(tick.toPrecision(3)).toExponential()));
}

/** The scales of one chart, and what surrounds its marks. */
export class Frame {
  readonly height: number;
  /** To a percentage of the width. */
  readonly x: (value: number) => number;
  /** To pixels from the top. */
  readonly y: (value: number) => number;
  readonly #ticks: { x: number[]; y: number[] };

  /** `xs` and `ys` are all the values to be shown, and at least one. */
  constructor(
    readonly layout: Layout,
    xs: number[],
    ys: number[],
  ) {
    const { x: xAxis, y: yAxis, height = 200 } = layout;
    const x = (xAxis.log ? scaleLog<number> : scaleLinear<number>)(xDomain(xAxis, xs), [0, 100]);
    const [low, high] = yAxis.domain ?? extent([0, ...ys]);
    const y = scaleLinear([low, high > low ? high : low + 1], [height, 0])
      .nice(5)
      .clamp(true);
    this.height = height;
    this.x = (value) => rounded(x(value));
    this.y = (value) => rounded(y(value));
    const ticks = xAxis.ticks ?? (xAxis.log ? logTicks(x.domain()) : x.ticks(8));
    this.#ticks = { x: ticks.filter((tick) => !xAxis.whole || Number.isInteger(tick)), y: y.ticks(5) };
  }

  /** The ticks of x. Those whose labels would collide on a phone show only on wider screens. */
  #xTicks(): Html[] {
    const { format = brief } = this.layout.x;
    const fitsIn = (width: number) => {
      let reached = Number.NEGATIVE_INFINITY;
      return (tick: number): boolean => {
        const [centre, half] = [
          (this.x(tick) * width) / 100,
          (CHARACTER_WIDTH * format(tick).length) / 2 + 3,
        ];
        if (centre - half < reached) return false;
        reached = centre + half;
        return true;
      };
    };
    const shown = this.#ticks.x.filter(fitsIn(2 * WIDTHS.least));
    const onPhones = shown.filter(fitsIn(WIDTHS.least));
    return shown.map((tick) => {
      const x = `${this.x(tick)}%`;
      return html`<line class="axis" x1="${x}" x2="${x}" y1="${this.height}" y2="${this.height + 4}"/><text class="${onPhones.includes(tick) ? "x" : "x wide"}" x="${x}" y="${this.height + 18}">${format(tick)}</text>`;
    });
  }

  /** Marks that stretch with the plot, in the units of `x` and `y`. Strokes keep their width. */
  stretched(marks: Html[]): Html {
    return html`<svg viewBox="0 0 100 ${this.height}" preserveAspectRatio="none" height="${this.height}">${marks}</svg>`;
  }

  /** The finished chart. Each of `legend` is a small picture and a name. */
  around(marks: Html, legend: [Html, string][]): Html {
    const { description, x, y, spacing = 1 } = this.layout;
    const markerScale = Math.min(1, Math.max(0.45, (spacing * WIDTHS.least) / MARKER_SIZE));
    const { format = brief } = y;
    const grid = this.#ticks.y.map((tick) => {
      const at = this.y(tick);
      return html`<line class="grid" x2="100%" y1="${at}" y2="${at}"/><text class="y" x="-8" y="${at + 4}">${format(tick)}</text>`;
    });
    for (const at of (x.dividers ?? []).map(this.x))
      grid.push(html`<line class="grid" x1="${at}%" x2="${at}%" y2="${this.height}"/>`);
    const longest = Math.max(4, ...this.#ticks.y.map((tick) => format(tick).length));
    return html`<figure>${legendOf(legend)}<div class="axis-title">${y.title}</div>
<div class="plot" style="padding-left: ${16 + CHARACTER_WIDTH * longest}px"><svg role="img" aria-label="${description}" height="${this.height + 24}" style="--on-phones: ${rounded(markerScale)}">${grid}${this.#xTicks()}${marks}</svg></div>
<div class="axis-title x">${x.title}</div></figure>`;
  }
}

export function swatch(color: string): Html {
  return html`<i style="background: ${color}"></i>`;
}

export function legendOf(entries: [Html, string][]): Html {
  return html`<div class="legend">${entries.map(([picture, name]) => html`<span>${picture}${name}</span>`)}</div>`;
}
