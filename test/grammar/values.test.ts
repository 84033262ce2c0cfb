import { zodResponseFormat } from "openai/helpers/zod";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { Random } from "../../ts/support/random.js";
import { failure } from "../model/scratch.js";
import { sized } from "../support/size.js";
import { dense, hybrid } from "../text/support.js";
import PYDANTIC from "./pydantic.json" with { type: "json" };
import { variedSchema, ZOD, ZOD_3 } from "./schemas.js";
import { asFormat, driver, faultOf, objectOf, strictTool } from "./support.js";

const answering = (schema) => driver(dense, { ...asFormat(schema), thinking: false });

describe("all that the grammar allows is read back as valid, before any check", () => {
  test.each([
    ["a JSON call", dense],
    ["a call in tags", hybrid],
  ])("as %s", { timeout: 120_000 }, async (_, codec) => {
    for (let seed = 200; seed < sized(212, 250); seed++) {
      const schema = variedSchema(seed);
      const { babble } = await driver(codec, { tools: [strictTool("f", schema)], toolChoice: "required" });
      for (let run = 0; run < 3; run++) {
        const message = await babble(new Random(seed, run));
        expect(message, `seed ${seed}`).toMatchObject({
          content: "",
          tool_calls: [{ function: { name: "f" } }],
        });
        expect(faultOf(schema, JSON.parse(message.tool_calls[0].function.arguments)), `seed ${seed}`).toBe(
          null,
        );
      }
    }
  });

  test.each(Object.entries(ZOD))("for Zod's %s, in both its drafts", async (name, type) => {
    for (const target of ["draft-2020-12", "draft-7"]) {
      const { babble } = await answering(z.toJSONSchema(type, { target }));
      for (let run = 0; run < 5; run++) {
        const { content } = await babble(new Random(name, run));
        expect(faultOf(z.toJSONSchema(type), JSON.parse(content))).toBe(null);
      }
    }
  });

  test("for Zod 3, as the openai package converts it", async () => {
    const { babble } = await answering(zodResponseFormat(ZOD_3, "f").json_schema.schema);
    for (let run = 0; run < 10; run++) {
      const { content } = await babble(new Random("zod 3", run));
      expect(ZOD_3.safeParse(JSON.parse(content)).error).toBe(undefined);
    }
  });

  test.each(Object.entries(PYDANTIC))("for Pydantic's %s, as an answer and in tags", async (name, schema) => {
    const { babble } = await answering(schema);
    for (let run = 0; run < 5; run++)
      expect(faultOf(schema, JSON.parse((await babble(new Random(name, run))).content))).toBe(null);
    if (schema.type === "array") return;
    const calling = await driver(hybrid, { tools: [strictTool("f", schema)], toolChoice: "required" });
    for (let run = 0; run < 5; run++) {
      const [call] = (await calling.babble(new Random(name, run))).tool_calls;
      expect(faultOf(schema, JSON.parse(call.function.arguments))).toBe(null);
    }
  });
});

test.each([
  [{ type: "integer", minimum: -15, exclusiveMaximum: 120 }, "-15 -1 0 9 99 119", "-16 120 1000 01 1.5 -0"],
  [{ type: "number", exclusiveMinimum: 0, maximum: 1 }, "0.001 0.5 1 1.0", "0 0.0 1.01 -0.5 2"],
  [{ type: "number", minimum: -2.5, maximum: -0.1 }, "-2.5 -2.49 -1 -0.1 -0.10", "-2.51 -0.09 0 1"],
  [{ type: "number", minimum: 1, exclusiveMinimum: true }, "1.0001 2", "1 1.0 1.00000000000000000001"],
  [{ type: "number" }, "-0.0 1e-7 6.02E23", "1e999 .5 1. NaN"],
  [z.toJSONSchema(z.int()), "9007199254740991 -9007199254740991", "9007199254740992"],
  [{ type: "number", multipleOf: 0.01 }, "1.25 3", "1.255"],
  [{ type: "number", multipleOf: 0.25 }, "1.25 -0.5 0.50 3 3.0 0.75", "1.2 0.05 0.7"],
  [{ type: "string", pattern: String.raw`^[\w-.]+\\d-$` }, String.raw`"a-b.\\d-"`, String.raw`"a,\\d-"`],
  [{ type: "string", pattern: String.raw`^(?!^[-+.]*$)[+-]?\d*\.?\d*$` }, '"1.5" "-.5"', '"" "-." "a"'],
  [
    { type: "string", format: "uuid4" },
    '"00000000-0000-4000-a000-000000000000"',
    '"00000000-0000-1000-a000-000000000000"',
  ],
  [{ type: "int", multipleOf: 7 }, "0 -14 1001", "1 -15"],
  [
    { type: "string", minLength: 6, maxLength: 7 },
    String.raw`"abcdef" "é\n😀\u00e9\"xy"`,
    String.raw`"abcde" "abcdefgh" "\n\n\n\n\n"`,
  ],
  [
    z.toJSONSchema(z.string().min(10).max(500).or(z.literal("n/a"))),
    '"n/a" "abcdefghij"',
    '"n/b" "abcdefghi"',
  ],
  [
    z.toJSONSchema(z.string().max(5).or(z.literal("unavailable"))),
    '"unavailable" "abcde"',
    '"unavail" "abcdef"',
  ],
  [
    z.toJSONSchema(z.string().max(6).nullable().or(z.string().min(9)).or(z.ipv4())),
    '"abcdef" "1.2.3.4" "abcdefghi" null',
    '"abcdefg" "abcdefgh"',
  ],
  [{ type: "string", format: "url" }, '"http://localhost:3000"', '"abc"'],
  [{ type: "string", pattern: String.raw`^\[[{}\]]{2}]{\u{41}}$` }, '"[{]]{A}"', '"[{]{A}"'],
  [{ type: "string", pattern: "^a", maxLength: 1e21 }, '"ab"', '"b"'],
  [{ type: "string", pattern: `${"(".repeat(4000)}${")".repeat(4000)}` }, '"a"', "1"],
  [{ type: "string", maxLength: 300 }, `"${"é".repeat(300)}"`, `"${"é".repeat(301)}"`],
  [{ type: "string" }, String.raw`"" "\ud83d\ude00" "\u0000"`, String.raw`"\ud83d" "\x"`],
  [{ type: "string", pattern: String.raw`^\_\p{Lu}$` }, '"_É" "_Ж"', '"_é" "_"'],
  [{ type: "string", format: "date" }, '"2024-02-29" "2000-02-29"', '"2023-02-29" "1900-02-29" "2024-04-31"'],
  [
    { type: "string", format: "uri" },
    '"https://a.example:8080/b?c=d#e" "mailto:a@b.c" "file:///a"',
    '"a" "http://a/%"',
  ],
  [{ enum: ["é", "😀", 1, null], type: ["string", "null"] }, '"é" "😀" null', '1 "e"'],
  [objectOf({ a: {}, b: {} }, ["b"]), '{"b":1} {"a":[],"b":{}}', '{} {"a":1} {"b":1,"c":1}'],
  [{ ...objectOf({ a: {} }), additionalProperties: { type: "null" } }, '{"a":1,"z":null}', '{"a":1,"z":1}'],
  [objectOf({ a: { anyOf: [{ not: {} }, { type: "null" }] }, b: false }, []), '{} {"a":null}', '{"b":1}'],
])("%j takes what fits, and no more", async (schema, good, bad) => {
  const { say } = await answering(schema);
  for (const text of good.split(" ")) expect((await say(text))?.content).toBe(text);
  for (const text of bad.split(" ")) expect(await say(text), text).toBe(null);
});

const numbered = (count: number, make) =>
  objectOf(Object.fromEntries(Array.from({ length: count }, (_, i) => [`p${i}`, make(i)])));

test("many long arrays and large steps do not make a schema too large", async () => {
  const schema = numbered(60, (i) =>
    i % 30 ? { type: "array", maxItems: 1000 - i } : { type: "integer", multipleOf: 1001 + i },
  );
  const text = JSON.stringify(
    Object.fromEntries(Object.keys(schema.properties).map((name, i) => [name, i % 30 ? [1] : 0])),
  );
  expect((await (await answering(schema)).say(text)).content).toBe(text);
});

const doubling = {
  allOf: Array.from({ length: 40 }, (_, i) => ({ anyOf: [{ minLength: i }, { maxLength: 99 + i }] })),
};

test.each([
  [objectOf({ a: { type: "text" } }), /schema\.properties\.a\.type: expected one of/],
  [objectOf({ a: { pattern: "(" } }), /properties\.a\.pattern: this is no JavaScript pattern/],
  [{ pattern: "a{,3}" }, /schema\.pattern: this is no JavaScript pattern/],
  [{ items: { $ref: "#/$defs/gone" } }, /schema\.items\.\$ref: it leads to nothing/],
  [{ $ref: "#/constructor" }, /\$ref: it leads to nothing/],
  [{ $dynamicRef: "#a" }, /\$dynamicRef: this keyword is not supported/],
  [{ anyOf: [{ type: "null" }, 5] }, /anyOf\[1\]: expected a schema/],
  [{ $ref: "#/$defs/a", $defs: { a: { allOf: [{ $ref: "#/$defs/a" }] } } }, /\$defs\.a: it refers to itself/],
  [objectOf({ self: { $ref: "#" } }), /schema[\w.]*: it must hold itself/],
  [objectOf({ a: { type: "integer", minimum: 2, maximum: 1 } }), /properties\.a: no value/],
  [objectOf({ a: { enum: [] } }), /properties\.a: no value/],
  [{ anyOf: Array(30_000).fill({}) }, /anyOf\[\d+\]: the limit is 20000 subschemas/],
  [numbered(5000, () => ({ type: "null" })), /schema: its grammar grows past the limit of 25000 rules/],
  [numbered(300, (i) => ({ pattern: `^${i}$` })), /properties\.p\d+: its grammar grows past the limit/],
  [
    { properties: { [`${"a".repeat(60)}!`]: {} }, patternProperties: { "^(a+)+$": {} } },
    /schema\.patternProperties: matching the properties' names takes too long/,
  ],
  [doubling, /schema\.allOf.*: its grammar grows past the limit/],
])("a bad schema is refused with its place (%#)", async (schema, message) => {
  await expect(answering(schema)).rejects.toEqual(failure("INVALID_ARGUMENT", message));
});

test("a forced call is of the later of two tools with one name, and of none that a tag cannot name", async () => {
  const forcing = (...tools) => driver(hybrid, { tools, toolChoice: "required" });
  const { babble } = await forcing(
    ...[1, 2].map((n) => strictTool("get <it>.now", objectOf({ n: { const: n } }))),
  );
  for (let run = 0; run < 8; run++) {
    const [call] = (await babble(new Random("twins", run))).tool_calls;
    expect(call.function).toEqual({ name: "get <it>.now", arguments: '{"n": 2}' });
  }
  for (const name of ["a\x05", "a\nb"])
    await expect(forcing(strictTool(name, {}))).rejects.toEqual(
      failure("INVALID_ARGUMENT", /function\.name/),
    );
});
