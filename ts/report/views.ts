// Pieces that several pages share.

import type { Hunk } from "./diff.js";
import { type Html, html } from "./html.js";

const SIGNS = { added: "+ ", removed: "- ", kept: "  ", skipped: "⋯ " };

/** Names and their values. False leaves one out. */
export function facts(entries: Record<string, string | false>): Html {
  const rows = Object.entries(entries).map(
    ([name, value]) => value && html`<dt>${name}</dt><dd>${value}</dd>`,
  );
  return html`<dl>${rows}</dl>`;
}

/** The first row is the heading. */
export function table([head, ...rows]: (string | Html)[][]): Html {
  const body = rows.map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>`);
  return html`<div class="table"><table><tr>${head.map((cell) => html`<th>${cell}</th>`)}</tr>${body}</table></div>`;
}

/** One piece of a diff. */
export function hunkView({ kind, text }: Hunk): Html {
  return html`<pre class="${kind}">${SIGNS[kind] + text.replaceAll("\n", `\n${SIGNS[kind]}`)}</pre>`;
}
