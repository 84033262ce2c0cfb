// Prints the sum of the radii in packing.json, or a fault and then 0.

import fs from "node:fs";

const CIRCLES = 26;
/** Forgives rounding, and is too small to be worth exploiting. */
const TOLERANCE = 1e-12;

function sumOfRadii(circles) {
  const isCircle = (entry) => Array.isArray(entry) && entry.length === 3 && entry.every(Number.isFinite);
  if (!Array.isArray(circles) || circles.length !== CIRCLES || !circles.every(isCircle)) {
    throw new Error(`expected ${CIRCLES} entries [x, y, radius]`);
  }
  for (const [index, [x, y, radius]] of circles.entries()) {
    if (radius < 0) throw new Error(`circle ${index} has a negative radius`);
    if (radius > Math.min(x, y, 1 - x, 1 - y) + TOLERANCE)
      throw new Error(`circle ${index} leaves the square`);
    const other = circles.findIndex(
      ([u, v, r], at) => at < index && radius + r > Math.hypot(x - u, y - v) + TOLERANCE,
    );
    if (other >= 0) throw new Error(`circles ${other} and ${index} overlap`);
  }
  return circles.reduce((sum, [, , radius]) => sum + radius, 0);
}

try {
  if (!fs.statSync("packing.json").isFile()) throw new Error("it is not a file");
  console.log(sumOfRadii(JSON.parse(fs.readFileSync("packing.json", "utf8").trim())));
} catch (error) {
  console.log(`packing.json is invalid: ${error.message}\n0`);
}
