// Calls in function and parameter tags that a grammar laid out. A value ends at its first closing tag, so nothing
// is in doubt.
import type { Piece } from "../matcher.js";
import { PARAMETER_END, TAGS } from "../tags.js";
import type { CallFormat } from "../types.js";
import type { Call, CallScanner, Part } from "./scanner.js";
import { ToolSchema } from "./schema.js";
import { typedJson } from "./tagged-arguments.js";

const HEAD = /^<tool_call>[ \t\r\n]*<function=(.*)>\n/;
const TAIL = `</function>\n${TAGS.callEnd}`;
const PARAMETER = new RegExp(`<parameter=([^\n]*)>\n([^]*?)${PARAMETER_END}`, "gy");

/** Null unless `source` is one whole call. */
function readCall(source: string, { schemas }: CallFormat): Call | null {
  const [head, name] = HEAD.exec(source) ?? [];
  if (!head) return null;
  const matches = [...source.slice(head.length).matchAll(PARAMETER)];
  const end = matches.reduce((sum, [text]) => sum + text.length, head.length);
  if (source.slice(end) !== TAIL) return null;
  const fields = matches.map(([, key, text]) => ({ key, text }));
  return { name, arguments: typedJson(fields, new ToolSchema(schemas.get(name))) };
}

export class ExactCalls implements CallScanner {
  held = "";

  constructor(private readonly format: CallFormat) {}

  get inValue(): boolean {
    return this.held !== "";
  }

  push({ text, isMatch }: Piece): Part[] {
    if (this.held === "" && !(isMatch && text === TAGS.call)) return [text];
    this.held += text;
    const call = isMatch && text === TAGS.callEnd && readCall(this.held, this.format);
    return call ? [{ call, source: this.end()[0] }] : [];
  }

  end(): string[] {
    const { held } = this;
    this.held = "";
    return [held];
  }
}
