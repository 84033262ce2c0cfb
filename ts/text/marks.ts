// Marks carry facts through a chat template and are removed just before tokenizing. Each is half of a
// surrogate pair. The caller's text is made well-formed first, so it cannot hold one.

/** Breaks up text that would otherwise be read as a control token. */
export const BREAK = "\udc00";
/** Starts a string that stands for a number, to be printed as it was written. */
export const NUMBER = "\udc01";

/** Matches a surrogate only where it is not part of a pair. */
export const MARKS = /\p{Surrogate}/gu;

/** Replaces lone surrogates as UTF-8 encoders do. */
export function wellFormed(text: string): string {
  return text.replace(MARKS, "\ufffd");
}

export function removeMarks(text: string): string {
  return text.replace(MARKS, "");
}

/** The source of a regular expression that matches any of `literals`, the longest first. */
export function anyOf(literals: Iterable<string>): string {
  const sorted = [...literals].sort((a, b) => b.length - a.length);
  return sorted.map((literal) => literal.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|") || "(?!)";
}

/** Makes the caller's text safe to render. */
export type Guard = (text: string) => string;

/** A guard after which no text holds one of `controls`, nor completes one with what the template adds. */
export function guardAgainst(controls: string[]): Guard {
  const starts = controls.flatMap((control) =>
    Array.from(control, (_, end) => control.slice(0, end)).slice(1),
  );
  const firsts = anyOf(new Set(controls.map((control) => control[0])));
  const risky = new RegExp(`(?=${anyOf(controls)}|(?:${anyOf(new Set(starts))})$)(?:${firsts})`, "g");
  // Some templates put the keys of a schema between angle brackets.
  const names = anyOf(controls.map((control) => control.replace(/^<|>$/g, "")));
  const completes = new RegExp(`^/?(?:${names})(?:>|$)`);
  return (text) => (completes.test(text) ? BREAK : "") + wellFormed(text).replace(risky, `$&${BREAK}`);
}
