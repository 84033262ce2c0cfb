// A host may keep a reply's calls back. A note then stands in the reply, for the model and for the user.

import { ClmError } from "../../support/errors.js";

const FILTERED = "[The provider's content filter stopped this reply.]";
const UNREAD = "[The server could not read the tool call of this reply. It says: ";

/** What hosts say, as an error or as a reason to finish, of a call that their own model wrote badly. */
export const BAD_CALL =
  /malformed_function_call|unexpected_tool_call|tool_use_failed|(error parsing|failed to parse) tool call/i;

/** The model kept writing a call where it was to make none, and its host gave no reply for that. */
export class UnwantedCallError extends ClmError {
  constructor(message: string) {
    super("ENDPOINT_FAILED", message);
  }
}

/** `text` with the note for a reply that a content filter stopped. */
export const asFiltered = (text: string): string => `${text}\n${FILTERED}`.trimStart();

/** `text` with the note for a call that the host could not read, and its `words` for that. */
export const asUnread = (text: string, words: string): string => `${text}\n${UNREAD}${words}]`.trimStart();

/** What such a note in `text` says of its reply, to follow the words "a reply"; null if there is none. */
export function withheldFault(text: string): string | null {
  if (text.endsWith(FILTERED)) return "was stopped by the provider's content filter";
  return text.includes(UNREAD) ? "has a malformed tool call, which the server could not read" : null;
}
