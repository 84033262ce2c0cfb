export function formatBytes(bytes: number): string {
  const unit = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** unit).toFixed(unit > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][unit]}`;
}

/** Aligned columns. The first `textColumns` are set to the left and the rest, numbers, to the right. */
export function formatTable(rows: (string | number)[][], textColumns = 1): string {
  const cells = rows.map((row) => row.map((cell) => cell.toLocaleString("en-US")));
  const widths = cells[0].map((_, column) => Math.max(...cells.map((row) => row[column].length)));
  const pad = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return cells.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** Made when first needed, because that takes milliseconds. */
let graphemes: Intl.Segmenter | undefined;
/** In UTF-16 units, well above any emoji. Only a pile of accents is longer, and that may be cut. */
const LONGEST_CHARACTER = 32;

/** The span of the character, as a reader sees it, that holds `index`: a flag, say, or a letter and its accent. */
function characterAt(text: string, index: number): [from: number, to: number] {
  graphemes ??= new Intl.Segmenter();
  const found = graphemes.segment(text.slice(0, index + 2 * LONGEST_CHARACTER)).containing(index);
  if (found && found.segment.length <= LONGEST_CHARACTER)
    return [found.index, found.index + found.segment.length];
  const isSecondHalf = (text.codePointAt(index - 1) ?? 0) > 0xffff;
  return isSecondHalf ? [index - 1, index + 1] : [index, index];
}

/** The whole characters among the first `length` UTF-16 units of `text`. */
export function headOf(text: string, length: number): string {
  return text.length <= length ? text : text.slice(0, characterAt(text, length)[0]);
}

/** The whole characters among the last `length` UTF-16 units of `text`. */
export function tailOf(text: string, length: number): string {
  if (text.length <= length) return text;
  const cut = text.length - length;
  const [from, to] = characterAt(text, cut);
  return text.slice(from === cut ? from : to);
}

/** `text`, or if it is longer than `length`, its start and an ellipsis. */
export function shorten(text: string, length: number): string {
  return text.length <= length ? text : `${headOf(text, length - 1)}…`;
}

/** `text` on one line of at most `length` characters. */
export function oneLine(text: string, length: number): string {
  return shorten(text.replace(/\s+/g, " ").trim(), length);
}
