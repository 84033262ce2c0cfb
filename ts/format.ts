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
