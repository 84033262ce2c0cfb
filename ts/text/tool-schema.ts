// What the tools' schemas and `toolChoice` settle about a call before the model writes it.
import type { ChatPrompt, Tool } from "../chat.js";
import { ClmError } from "../errors.js";
import { isRecord } from "./json.js";
import type { Guard } from "./marks.js";
import { dumps } from "./python.js";
import { TAGS } from "./tags.js";
import type { CallForm, ParameterTypes } from "./types.js";

/** The JSON Schema type of a value, with integers as numbers. */
export function jsonType(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

function resolve(reference: string, root: unknown): unknown {
  const path = reference.split("/").slice(1);
  return path.reduce((node, key) => (isRecord(node) ? node[key] : undefined), root);
}

/** The types that `schema` names; none if it allows anything. */
function typesOf(schema: unknown, root: unknown, visited = new Set<unknown>()): string[] {
  if (!isRecord(schema) || visited.has(schema)) return [];
  visited.add(schema);
  if (schema.type) return [schema.type].flat().map((type) => (type === "integer" ? "number" : String(type)));
  if (Array.isArray(schema.enum)) return [...new Set(schema.enum.map(jsonType))];
  if ("const" in schema) return [jsonType(schema.const)];
  const target = typeof schema.$ref === "string" ? resolve(schema.$ref, root) : undefined;
  return [target, schema.anyOf, schema.oneOf, schema.allOf]
    .flat()
    .flatMap((part) => typesOf(part, root, visited));
}

function toolTypes({ function: { parameters } }: Tool): Map<string, string[]> {
  const properties = isRecord(parameters?.properties) ? Object.entries(parameters.properties) : [];
  return new Map(properties.map(([key, schema]) => [key, typesOf(schema, parameters)]));
}

export function parameterTypes(tools: Tool[]): ParameterTypes {
  return new Map(tools.map((tool) => [tool.function.name, toolTypes(tool)]));
}

/** The tools of which the reply must call one; none if it is free not to. */
export function forcedTools({ tools = [], toolChoice = "auto" }: ChatPrompt): Tool[] {
  if (toolChoice === "auto" || toolChoice === "none") return [];
  const name = toolChoice === "required" ? undefined : toolChoice.function.name;
  const forced = tools.filter((tool) => name === undefined || tool.function.name === name);
  if (forced.length > 0) return forced;
  const wanted =
    name === undefined ? "a call, but there are no tools" : `"${name}", which is not among the tools`;
  throw new ClmError("INVALID_ARGUMENT", `toolChoice asks for ${wanted}. Add the tool, or use "auto".`);
}

/**
 * The start that every call of one of `tools` shares. It ends where a word does, so that the model's next
 * token is the one that it would have written unprompted.
 */
export function callOpening(form: CallForm, tools: Tool[], guard: Guard): string {
  const only = tools.length === 1 ? tools[0].function : undefined;
  const required = only?.parameters?.required;
  const key = Array.isArray(required) && typeof required[0] === "string" ? required[0] : undefined;
  if (form === "qwen3_coder") {
    const start = `${TAGS.call}\n<function`;
    if (!only) return start;
    return `${start}=${guard(only.name)}>\n${key === undefined ? "" : `<parameter=${guard(key)}>\n`}`;
  }
  const start = `${form === "hermes" ? `${TAGS.call}\n` : ""}{"name": `;
  if (!only) return `${start}"`;
  const named = `${start}${dumps(guard(only.name))}, "${form === "hermes" ? "arguments" : "parameters"}":`;
  if (key === undefined) return named;
  const isText = toolTypes(tools[0]).get(key)?.join() === "string";
  return `${named} {${dumps(guard(key))}:${isText ? ' "' : ""}`;
}
