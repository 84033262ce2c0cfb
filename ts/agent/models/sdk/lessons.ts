// Hosts differ in what they take, and a model's name does not tell. So the client learns it from their refusals.

import type { Failure } from "./failure.js";

/** The two places where Chat Completions carries Gemini's signatures: Google's own, and OpenRouter's. */
export type SignatureField = "extra_content" | "reasoning_details";

/** One thing that is known of a host. */
export type Lesson =
  /** It refuses this field. */
  | `no ${string}`
  /** It wants this field on every reply that could have it, even on one that the agent has edited. */
  | `needs ${SignatureField | "reasoning_content"}`
  /** It refuses a user's message straight after a tool's result, as Mistral's models do. */
  | "needs a reply after results"
  /** It refuses that only if the call came without its thinking, as older Claude models do. */
  | "needs a reply after unsigned calls"
  /** It refuses signed reasoning once anything before that has changed, as newer Claude models do. */
  | "binds reasoning"
  /** It has refused the signatures of the reply with this `after`. */
  | `void ${string}`
  /** It takes the request only through the Responses API. */
  | "wants responses"
  /** It is `clm serve`. */
  | "is ours";

/** Other hosts take `strict` only with schemas of their own dialect, so it goes to our server alone. */
export function takesStrict(lessons: ReadonlySet<Lesson>): boolean {
  return lessons.has("is ours") && !lessons.has("no strict") && !lessons.has("no tools");
}

/** What a request held that another could do without. */
export interface Sent {
  /** By their names on the wire. */
  fields: string[];
  /** The `after` of each reply that went with its provider's data. */
  signed: string[];
  /** Whether the same host may be asked through the Responses API. */
  mayMove?: boolean;
}

const BOUND = /bound to a different|prefix_mismatch/i;
const BAD_SIGNATURE = new RegExp(
  [
    "(invalid|corrupt)[^.]{0,40}signature|signature[^.]{0,40}(invalid|not valid)",
    "thinking[^.]{0,80}cannot be modified",
    "encrypted content[^.]{0,200}(verified|decrypted)",
    "without its required[^.]{0,20}item|item with id[^.]{0,200}not found",
  ].join("|"),
  "i",
);
const NO_SIGNATURE = /missing[^.]{0,20}thought.?signature|reasoning.details to be preserved/i;
const NO_REASONING = /reasoning_content[^.]{0,40}(passed back|missing)|missing\W+reasoning_content/i;
const NO_THINKING = /expected\W+thinking\W+or\W+redacted_thinking/i;
const NO_REPLY = /role\W+user\W+after role\W+tool|roles must alternate/i;

/** The one of `fields` that a refusal is about: the first that it names, since some go on to quote the request. */
function namedField({ param = "", reason }: Failure, fields: string[]): string | undefined {
  // Gemini spells top_p as topP.
  const patterns = fields.map(
    (field) => `\\b(${field.replace(/_(.)/g, (all, next) => `(?:${all}|${next.toUpperCase()})`)})\\b`,
  );
  const groups = new RegExp(patterns.join("|")).exec(`${param} ${reason}`)?.slice(1) ?? [];
  const field = fields[groups.findIndex(Boolean)];
  // A cap that is merely too high must not move to a field which the host may ignore.
  const isAboutName = /max_completion_tokens|unsupported|not supported|unknown|unrecognized/i.test(reason);
  return field === "max_tokens" && !isAboutName ? undefined : field;
}

/** What `failure` may teach, likeliest first. Each entry is enough for another attempt. */
export function lessonsFrom(failure: Failure, sent: Sent): Lesson[][] {
  const { reason, status = 0 } = failure;
  // llama.cpp gives a template's refusal the status 500.
  if (NO_REPLY.test(reason)) return [["needs a reply after results"]];
  if (![400, 404, 422].includes(status)) return [];
  const field = namedField(failure, sent.fields);
  const isRouted = /reasoning.details|provider_name/i.test(reason);
  const candidates: [unknown, Lesson[]][] = [
    [sent.mayMove && /\/responses\b|responses (api|endpoint)/i.test(reason), ["wants responses"]],
    [BOUND.test(reason), ["binds reasoning"]],
    [BOUND.test(reason) || BAD_SIGNATURE.test(reason), sent.signed.map((after): Lesson => `void ${after}`)],
    [NO_SIGNATURE.test(reason), [isRouted ? "needs reasoning_details" : "needs extra_content"]],
    [NO_THINKING.test(reason), ["needs a reply after unsigned calls"]],
    [NO_REASONING.test(reason), ["needs reasoning_content"]],
    [field && !NO_REASONING.test(reason), [`no ${field}`]],
  ];
  return candidates.filter(([applies]) => applies).map(([, lessons]) => lessons);
}
