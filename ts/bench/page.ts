import { COLORS, draw, FRAME } from "../report/draw.js";
import { type Html, html } from "../report/html.js";
import { page } from "../report/page.js";
import type { Bars, Section } from "./tables.js";

function chart({ axis, values }: Bars): Promise<Html> {
  const series = [...new Set(values.map((value) => value.series))];
  const scale = { domain: series, range: [COLORS.blue, COLORS.orange, COLORS.red] };
  return draw({
    ...FRAME,
    width: 600,
    height: { step: 18 },
    description: axis,
    data: { values: values.map((value) => ({ ...value, order: series.indexOf(value.series) })) },
    mark: { type: "bar", aria: false },
    encoding: {
      y: {
        field: "label",
        type: "nominal",
        sort: null,
        title: null,
        axis: { labelLimit: 400, ticks: false },
      },
      x: { field: "value", type: "quantitative", title: axis, axis: { tickCount: 6 } },
      color: { field: "series", type: "nominal", scale, ...(series.length === 1 && { legend: null }) },
      order: { field: "order" },
    },
  });
}

function table({ rows: [header, ...rows], textColumns }: Section): Html {
  const align = (column: number): Html =>
    html`style="text-align: ${column < textColumns ? "left" : "right"}"`;
  return html`<div class="table"><table>
<tr>${header.map((cell, column) => html`<th ${align(column)}>${cell}</th>`)}</tr>
${rows.map((row) => html`<tr>${row.map((cell, column) => html`<td ${align(column)}>${cell.toLocaleString("en-US")}</td>`)}</tr>\n`)}
</table></div>`;
}

/** A benchmark's results as one self-contained page. */
export async function benchPage(title: string, setting: string, sections: Section[]): Promise<string> {
  const parts: Html[] = [];
  for (const section of sections) {
    const bars = section.bars && (await chart(section.bars));
    parts.push(
      html`<h2>${section.title}</h2>${section.note && html`<p class="quiet">${section.note}</p>`}${bars}${table(section)}`,
    );
  }
  return page(title, html`<h1>${title}</h1><p>${setting}</p>${parts}`);
}
