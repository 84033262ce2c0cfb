// Checks a call's arguments against its tool's JSON Schema, in the dialects that MCP servers and generators write.

import { createRequire } from "node:module";
import type { Schema } from "@cfworker/json-schema";

/** Says what is wrong with a call's arguments, in words for the model; null if nothing is. */
export type ArgumentCheck = (args: unknown) => string | null;

/** Errors that only announce those of their parts. */
const WRAPPERS = /^((pattern|additional)?properties|(prefix)?items|\$ref|allOf|if)$/i;
const MAX_FAULTS = 4;

/** Loaded when a tool is first given, so that it does not slow the package's import. */
const validator = (): typeof import("@cfworker/json-schema") =>
  createRequire(import.meta.url)("@cfworker/json-schema");

/** The validator compiles patterns with the flag `u`, which refuses escapes such as `\-`. Those become formats. */
function mendPattern(schema: Schema, pattern: string): void {
  try {
    new RegExp(pattern, "u");
  } catch {
    const expression = new RegExp(pattern);
    validator().format[String(expression)] = (text) => expression.test(text);
    schema.allOf = [...(schema.allOf ?? []), { format: String(expression) }];
    schema.pattern = undefined;
  }
}

/** The check for `parameters`. Throws if they hold a reference or a pattern that cannot be read. */
export function argumentCheck(parameters: Record<string, unknown>): ArgumentCheck {
  const { dereference, validate } = validator();
  const root: Schema = JSON.parse(JSON.stringify(parameters));
  const lookup = dereference(root);
  for (const schema of Object.values(lookup)) {
    if (typeof schema !== "object") continue;
    if (typeof schema.$ref === "string" && lookup[schema.__absolute_ref__ ?? schema.$ref] === undefined)
      throw new Error(`the reference ${schema.$ref} leads nowhere`);
    if (typeof schema.pattern === "string") mendPattern(schema, schema.pattern);
    // OpenAPI's way to allow null.
    if (schema.nullable === true && schema.type) schema.type = [schema.type, "null" as const].flat();
  }
  const draft = root.$schema?.includes("draft-04") ? "4" : "2020-12";
  return (args) => {
    try {
      const { valid, errors } = validate(args, root, draft, lookup);
      if (valid) return null;
      const own = errors.filter(({ keyword }) => !WRAPPERS.test(keyword));
      return (own.length > 0 ? own : errors)
        .slice(0, MAX_FAULTS)
        .map(({ instanceLocation, keyword, error }) =>
          [
            decodeURI(instanceLocation.slice(2)),
            keyword === "false" ? "not allowed" : error.replace(/\.$/, ""),
          ]
            .filter(Boolean)
            .join(": "),
        )
        .join("; ");
    } catch (error) {
      return `its arguments could not be checked: ${(error as Error).message}`;
    }
  };
}
