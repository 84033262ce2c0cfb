// What a proxy, a tracer or a batch file puts around a request: its response, and the id of its session.
import { type ProtocolName, protocolOf } from "../../protocols/index.js";
import { isRecord, tryJson } from "../../text/json.js";
import { type Fields, fieldsOf, recordsOf, valueAt } from "./shape.js";

/** How many keys deep a request or a response is looked for. */
const MAX_WRAPPERS = 3;
const RESPONSE_KEY = /^(resp|res$|result|output|completion)/i;
const ID_FIELD = /^(x|litellm|helicone|xclaudecode)?(context|conversation|session|thread|chat)id$/;
const TIME_FIELDS = ["timestamp", "startTime", "start_time", "created_at", "time", "ts"];
const ID_HOLDERS = ["metadata", "headers", "client_metadata"];
/** Embeddings and moderations have an `input` too, and counting tokens takes a whole request. */
const NO_GENERATION = /embed|moderation|count_tokens|input_tokens/;

export interface Envelope {
  protocol: ProtocolName;
  body: Fields;
  /** From the record down to the body. */
  layers: Fields[];
}

/** An object, which may have been logged as JSON text. */
function objectOf(value: unknown): Fields | undefined {
  const parsed = typeof value === "string" && value.startsWith("{") ? tryJson(value) : value;
  return isRecord(parsed) ? parsed : undefined;
}

/** The layers down to the nearest object that `fits`, through keys that `enters`. */
function search(
  record: Fields,
  fits: (value: Fields) => unknown,
  enters: (key: string) => boolean,
): Fields[] | undefined {
  let paths = [[record]];
  for (let depth = 0; depth <= MAX_WRAPPERS; depth++) {
    const found = paths.find(([inner]) => fits(inner));
    if (found) return found.reverse();
    paths = paths.flatMap((path) =>
      Object.entries(path[0]).flatMap(([key, value]) => {
        const inner = enters(key) && objectOf(value);
        return inner ? [[inner, ...path]] : [];
      }),
    );
  }
  return undefined;
}

/** Gateways mix Anthropic's blocks into OpenAI's messages, and tracers call those `input`. */
export function loggedProtocolOf(body: Fields): ProtocolName | null {
  const protocol = protocolOf(body);
  const items = recordsOf(protocol === "responses" ? body.input : body.messages);
  if (protocol && items.some(({ role, tool_calls }) => role === "tool" || tool_calls)) return "chat";
  if (typeof body.input === "string" && protocol === "responses")
    return (body.model || body.instructions) && !objectOf(body.input) ? protocol : null;
  return items.some(({ role, type }) => role || type) ? protocol : null;
}

export function openEnvelope(record: Fields): Envelope | undefined {
  const layers = search(record, loggedProtocolOf, (key) => !RESPONSE_KEY.test(key));
  if (!layers) return undefined;
  const body = layers[layers.length - 1];
  return { protocol: loggedProtocolOf(body) as ProtocolName, body, layers };
}

export function asksForReply({ layers }: Envelope): boolean {
  return !layers.some(({ url, path, endpoint, model }) =>
    [url, path, endpoint, model].some((name) => typeof name === "string" && NO_GENERATION.test(name)),
  );
}

/** The response of any of the three protocols, or its bare message. */
export function responseOf({ layers }: Envelope): Fields | undefined {
  const fits = ({ choices, output, role }: Fields): boolean =>
    Array.isArray(choices) || Array.isArray(output) || role === "assistant";
  for (const [key, value] of layers.flatMap(Object.entries)) {
    const outer = RESPONSE_KEY.test(key) && objectOf(value);
    const found = outer && search(outer, fits, () => true);
    if (found) return found.at(-1);
  }
  return undefined;
}

/** Whether the server answered with an error, and so computed nothing. */
export function hasFailed({ layers: [record] }: Envelope): boolean {
  return [record, objectOf(record.response) ?? {}].some(
    ({ status, status_code, statusCode, error }) =>
      status === "failure" || Number(status_code ?? statusCode ?? status) >= 400 || fieldsOf(error).message,
  );
}

/** When the request was made, in whatever unit the log has; or NaN. */
export function timeOf({ layers }: Envelope): number {
  const time = layers.flatMap((layer) => TIME_FIELDS.map((name) => layer[name])).find(Boolean);
  return Number(time) || Date.parse(String(time));
}

/** The id of the request's session: at the path `field`, or else in one of the usual places. */
export function sessionOf({ layers, body }: Envelope, field?: string): string | undefined {
  const holders = layers.flatMap((layer) => [layer, ...ID_HOLDERS.map((name) => fieldsOf(layer[name]))]);
  const named = holders
    .flatMap(Object.entries)
    .filter(([key]) => ID_FIELD.test(key.toLowerCase().replace(/[-_]/g, "")));
  // A session may have several threads, as when Codex starts a subagent.
  named.sort(([a], [b]) => Number(/session/i.test(a)) - Number(/session/i.test(b)));
  const ids = field ? layers.map((layer) => valueAt(layer, field)) : named.map(([, value]) => value);
  // Claude Code's user id names the session too.
  const user = valueAt(body, "metadata.user_id");
  if (!field && typeof user === "string" && user.includes("session")) ids.push(user);
  const id = ids.find((each) => typeof each === "number" || (typeof each === "string" && each !== ""));
  return id === undefined ? undefined : String(id);
}
