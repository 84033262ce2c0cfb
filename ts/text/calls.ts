// Reads the text between a call's tags.
import type { ToolCall } from "../chat.js";
import { isRecord, JSON_STRING, tryJson } from "./json.js";
import { jsonType } from "./tool-schema.js";
import type { CallForm, ParameterTypes } from "./types.js";

/** A call, and whatever followed it before its closing tag. */
export interface ParsedCall {
  function: ToolCall["function"];
  rest: string;
}

const JSON_STRUCTURE = new RegExp(`${JSON_STRING}|[{}[\\]]`, "g");
const PYTHON_LITERALS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);
const PARAMETER = "<parameter=";
const PARAMETER_END = "</parameter>";

/** Where the JSON object that starts `body` ends, and the source of each of its object or array fields. */
function scanObject(body: string): { end: number; sources: Map<string, string> } {
  const sources = new Map<string, string>();
  let [depth, start, key] = [0, 0, ""];
  for (const { 0: token, index } of body.matchAll(JSON_STRUCTURE)) {
    if (token[0] === '"') {
      if (depth === 1) key = token.slice(1, -1);
    } else if (token === "{" || token === "[") {
      if (++depth === 2) start = index;
    } else if (--depth === 1) sources.set(key, body.slice(start, index + 1));
    else if (depth <= 0) return { end: index + 1, sources };
  }
  return { end: 0, sources };
}

function parseJsonCall(body: string): ParsedCall | null {
  const { end, sources } = scanObject(body);
  const call = tryJson(body.slice(0, end));
  if (!isRecord(call) || typeof call.name !== "string" || call.name === "") return null;
  const key = "arguments" in call ? "arguments" : "parameters";
  // Arguments under any other name would be lost.
  if (!(key in call) && Object.keys(call).length > 1) return null;
  const text = sources.get(key) ?? call[key] ?? "{}";
  if (typeof text !== "string" || !isRecord(tryJson(text))) return null;
  return { function: { name: call.name, arguments: text }, rest: body.slice(end) };
}

/** A parameter's value as JSON. It is a string unless it reads as another type that the schema allows. */
function valueJson(value: string, types: string[] = []): string {
  const literal = PYTHON_LITERALS.get(value.trim()) ?? value.trim();
  const type = jsonType(tryJson(literal));
  const typed =
    type !== "undefined" && type !== "string" && (types.includes(type) || !types.includes("string"));
  return typed ? literal : JSON.stringify(value);
}

function parseTaggedCall(body: string, types: ParameterTypes): ParsedCall | null {
  const head = /^\s*<function=([^<>\n]+)>\s*/.exec(body);
  if (!head) return null;
  const name = head[1];
  // Values are not escaped, so a closing tag counts only if what follows it fits.
  const parameter = /<parameter=([^<>\n]+)>\n?([\s\S]*?)\n?<\/parameter>\s*(?=<parameter=|<\/function>)/y;
  const fields: string[] = [];
  let at = head[0].length;
  while (!body.startsWith("</function>", at)) {
    parameter.lastIndex = at;
    const match = parameter.exec(body);
    if (!match) return null;
    fields.push(`${JSON.stringify(match[1])}: ${valueJson(match[2], types.get(name)?.get(match[1]))}`);
    at = parameter.lastIndex;
  }
  return {
    function: { name, arguments: `{${fields.join(", ")}}` },
    rest: body.slice(at + "</function>".length),
  };
}

/** Gathers one call as it is written. */
export class CallBody {
  #text = "";
  #inValue = false;
  /** The last characters seen, for escapes and tags that span pieces. */
  #tail = "";

  constructor(
    private readonly form: CallForm,
    private readonly types: ParameterTypes,
  ) {}

  get text(): string {
    return this.#text;
  }

  /** Whether the text ends inside a string or parameter, where tags are only characters. */
  get inValue(): boolean {
    return this.#inValue;
  }

  push(text: string): void {
    this.#text += text;
    const recent = this.#tail + text;
    if (this.form === "qwen3_coder") {
      const [opened, closed] = [recent.lastIndexOf(PARAMETER), recent.lastIndexOf(PARAMETER_END)];
      if (opened !== closed) this.#inValue = opened > closed;
      this.#tail = recent.slice(-PARAMETER_END.length);
    } else {
      const unescaped = recent.replace(/\\[\s\S]/g, "");
      if (unescaped.split('"').length % 2 === 0) this.#inValue = !this.#inValue;
      this.#tail = unescaped.endsWith("\\") ? "\\" : "";
    }
  }

  /** The call, or null if it is malformed or unfinished. */
  parse(): ParsedCall | null {
    if (this.form === "qwen3_coder") return parseTaggedCall(this.#text, this.types);
    const call = parseJsonCall(this.#text);
    // With no tags to go by, only a tool's name tells a call from an answer in JSON.
    return this.form === "llama" && call && !this.types.has(call.function.name) ? null : call;
  }
}
