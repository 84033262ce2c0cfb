// Unicode normalization in near-linear time. The built-in orders combining marks by insertion, which takes
// seconds on a run of 100,000, so long runs are sorted before it sees them.

const LONG_RUN = /\p{M}{64,}/gu;
/** The only mark of the highest combining class. */
const LAST_MARK = "\u0345";

/** Whether normalization moves `second` in front of `first`. */
const swaps = (first: string, second: string) => (first + second).normalize("NFD") !== first + second;

function sortMarks(run: string): string {
  const marks = [...run].flatMap((mark) => [...mark.normalize("NFD")]);
  const movable = [...new Set(marks)].filter((mark) => mark === LAST_MARK || swaps(LAST_MARK, mark));
  movable.sort((a, b) => Number(swaps(a, b)) - Number(swaps(b, a)));
  const classes = new Map<string, number>();
  let rank = 0;
  for (const [index, mark] of movable.entries()) {
    if (index > 0 && swaps(mark, movable[index - 1])) rank++;
    classes.set(mark, rank);
  }
  const byClass = (a: string, b: string) => (classes.get(a) ?? 0) - (classes.get(b) ?? 0);
  const stretches = new RegExp(`[${movable.join("")}]{2,}`, "gu");
  return marks.join("").replace(stretches, (stretch) => [...stretch].sort(byClass).join(""));
}

/** `text.normalize(form)`. */
export function normalize(text: string, form: string): string {
  return text.replace(LONG_RUN, sortMarks).normalize(form);
}
