/** How many tokens agree from `a[i]` and `b[j]` on. */
export function commonLength(a: Int32Array, b: Int32Array, i = 0, j = 0): number {
  const most = Math.min(a.length - i, b.length - j);
  let length = 0;
  while (length < most && a[i + length] === b[j + length]) length++;
  return length;
}
