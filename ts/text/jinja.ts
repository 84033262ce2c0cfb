// Runs a chat template as Python's Jinja would. The library prints booleans and floats in JavaScript's
// way and ignores the argument of `strip`, so those nodes of the syntax tree call our functions instead.
import { Template } from "@huggingface/jinja";
import { isRecord } from "./json.js";
import { dumps, type JsonOptions, lstrip, rstrip, str, strip } from "./python.js";

/** The fields of the library's syntax nodes that are read here. */
interface Node {
  type: string;
  value?: unknown;
  operand?: Node;
  filter?: Node;
  callee?: Node;
  object?: Node;
  property?: Node;
  args?: Node[];
  operator?: { value: string };
  left?: Node;
  right?: Node;
}

/** Functions receive arrays and maps whose items are still boxed. */
function unbox(value: unknown): unknown {
  const open = (box: { value: unknown }) => unbox(box.value);
  if (Array.isArray(value)) return value.map(open);
  return value instanceof Map ? Object.fromEntries([...value].map(([key, box]) => [key, open(box)])) : value;
}

const affixes = (value: unknown) => [unbox(value)].flat() as string[];
const trimming = (trim: typeof strip) => (text: unknown, characters?: string) =>
  trim(str(unbox(text)), characters);

const FILTERS = {
  string: (value: unknown) => str(unbox(value)),
  trim: trimming(strip),
  tojson: (value: unknown, options: unknown) => dumps(unbox(value), (unbox(options) ?? {}) as JsonOptions),
};

const METHODS = {
  strip: trimming(strip),
  lstrip: trimming(lstrip),
  rstrip: trimming(rstrip),
  // These two only save time: the library builds a table of methods for every string that it calls one on.
  startswith: (text: string, starts: unknown) => affixes(starts).some((start) => text.startsWith(start)),
  endswith: (text: string, ends: unknown) => affixes(ends).some((end) => text.endsWith(end)),
};

/** No identifier in a template can spell these names. */
const globalName = (name: string) => `python.${name}`;
const GLOBALS = Object.fromEntries(
  Object.entries({ ...FILTERS, ...METHODS }).map(([name, run]) => [globalName(name), run]),
);

function call(name: string, args: (Node | undefined)[]): Node {
  return {
    type: "CallExpression",
    callee: { type: "Identifier", value: globalName(name) },
    args: args as Node[],
  };
}

function replacement(node: Node): Node {
  if (node.type === "FilterExpression" && node.filter) {
    const name = String((node.filter.callee ?? node.filter).value);
    if (Object.hasOwn(FILTERS, name)) return call(name, [node.operand, ...(node.filter.args ?? [])]);
  }
  if (node.type === "CallExpression" && node.callee?.property) {
    const name = String(node.callee.property.value);
    if (Object.hasOwn(METHODS, name)) return call(name, [node.callee.object, ...(node.args ?? [])]);
  }
  if (node.type === "BinaryExpression" && node.operator?.value === "~") {
    return { ...node, left: call("string", [node.left]), right: call("string", [node.right]) };
  }
  return node;
}

function rewrite(tree: unknown): unknown {
  if (Array.isArray(tree)) return tree.map(rewrite);
  if (tree instanceof Map) return new Map([...tree].map(([key, value]) => [key, rewrite(value)]));
  if (!isRecord(tree)) return tree;
  for (const [field, child] of Object.entries(tree)) tree[field] = rewrite(child);
  return replacement(tree as unknown as Node);
}

/** Parses a template into a function of its variables. Both steps throw plain errors. */
export function compileJinja(source: string): (variables: Record<string, unknown>) => string {
  const template = new Template(source);
  rewrite(template.parsed);
  return (variables) => template.render({ ...GLOBALS, ...variables });
}
