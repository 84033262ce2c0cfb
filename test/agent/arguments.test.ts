import { expect, test } from "vitest";
import { Toolbox } from "../../ts/agent/tools/toolbox.js";

const tool = (name: string, parameters = {}) => ({ name, description: "", parameters, run() {} });
const boxFor = (b: object, rest = {}) =>
  new Toolbox([tool("t", { type: "object", properties: { a: { type: "string" }, b }, ...rest })]);

test.each([
  [{ $ref: "#/properties/a" }, "x", 1],
  [{ $ref: "#/definitions/word" }, "x", 1],
  [{ not: { type: "null" } }, "x", null],
  [{ if: { type: "string" }, else: { minimum: 3 } }, 3, 2],
  [{ type: "object", dependentRequired: { c: ["d"] } }, { c: 1, d: 1 }, { c: 1 }],
  [{ type: "string", format: "uri-reference" }, "a/b", "a b"],
  [{ type: "string", pattern: String.raw`^\p{L}+$` }, "é", "1"],
  [{ type: "string", pattern: String.raw`^a\-b\_$` }, "a-b_", "ab"],
  [{ enum: [[1], { a: 1 }] }, [1], [2]],
  [{ type: "string", nullable: true }, null, 1],
  [{ type: "array", items: false }, [], [1]],
])("the schema %j takes %j, and not %j", (schema, good, bad) => {
  const box = boxFor(schema, { definitions: { word: { type: "string" } } });
  expect(box.fault("t", { b: good })).toBeNull();
  expect(box.fault("t", { b: bad })).toMatch(/^b\b/);
});

test("a fault names the argument", () => {
  expect(new Toolbox().fault("bash", { cmd: "ls" })).toContain('required property "command"');
  expect(boxFor({}, { additionalProperties: false }).fault("t", { c: 1 })).toBe("c: not allowed");
});

test.each([{ $ref: "#/nowhere" }, { pattern: "(" }])("the schema %j is refused at the start", (schema) => {
  expect(() => boxFor(schema)).toThrow("The parameters of the tool t cannot be checked");
});

test("a resumed run's tools may come in another order, but must be the same", () => {
  const { definitions } = new Toolbox([tool("a"), tool("b")]);
  expect(new Toolbox([tool("b"), tool("a")]).matches(definitions)).toBe(true);
  expect(new Toolbox([tool("b"), tool("a", { type: "object" })]).matches(definitions)).toBe(false);
});
