import { CONTEXT_FILE } from "../context/exchange.js";
import { EDITIONS } from "../editions.js";
import { WAIT_MARKER } from "../loop/markers.js";
import type { Strategy } from "../loop/scope.js";
import type { Settings } from "../settings.js";
import { DEFAULT_SKILL } from "../skill.js";

/** No example needs a backslash or a double quote, which small models get wrong inside JSON. */
const CTX = `# Your context
Your context is small, and you must shrink it yourself with the command ctx.
ctx keep TODO    deletes all but your notes and the lines that contain TODO
ctx note 'Tests pass after the fix in parse.py.'    adds a note
ctx drop old    deletes all but your notes
ctx drop 3-8 12    deletes these turns
ctx set 4 'No errors.'    replaces the text of turn 4
ctx ls    lists the turns`;
const SECOND_EDITION_CTX = `The command ctx edits it:
ctx note 'TEXT'    adds a note
ctx drop 3-8 12    deletes these turns
ctx drop old       deletes all turns but your notes
ctx set 4 'TEXT'   replaces the text of turn 4
ctx ls             lists the turns
To make room, save what you still need and drop the rest: ctx note 'FACTS TO KEEP' && ctx drop old`;
const SHELL = `To delete turn 5 and all after it: sed -i '/^..CTX_TURN 5 /,$d' $LIVE_CTX
To add a note: (echo '[[CTX_TURN role=notes]]'; echo 'TEXT') >> $LIVE_CTX`;

function aboutContext({ ctx, wording, gate, overflowRetries }: Settings, path: string): string {
  const { numbersTurns, leadsWithCtx, hasRecipes } = EDITIONS[wording];
  const rules = `The running command and its result are added afterwards. An edit must ${gate === "shrink" ? "make the context smaller" : "fit the limit"}. A reply that only edits and prints nothing costs no step.`;
  const gauge = `Each result ends with ${numbersTurns ? "its turn's number, and with " : ""}the size of your context and its limit. Past the limit, ${overflowRetries === null ? "the run ends" : "your newest turns are lost"}.`;
  const undo = `To undo edit N: echo '[[CTX_UNDO N]]' > "$LIVE_CTX"`;
  if (ctx && leadsWithCtx) {
    return `${CTX}
${gauge}
ctx edits the file $LIVE_CTX (${path}), which holds everything after the task. Any other program may edit it too. Each turn there begins with a line like [[CTX_TURN 7 role=tool]], and a new note with [[CTX_TURN role=notes]]. ${rules} ${undo}`;
  }
  return `# Your context is a file
Everything after the task is mirrored to ${path} ($LIVE_CTX). Each turn there begins with a line like [[CTX_TURN 7 role=tool]], and keeps its number. Whatever a command leaves in that file is all that you will remember: delete turns, shorten them, or add your own under [[CTX_TURN role=notes]]. ${rules}
${gauge}
${undo}${hasRecipes ? `\n${ctx ? SECOND_EDITION_CTX : SHELL}` : ""}`;
}

/** The context is a file, and the model edits it. */
export const clm: Strategy = {
  hasContextFile: true,
  skill: DEFAULT_SKILL,
  explain(settings, exchange) {
    const subagents = `# Subagents
Write a brief to ${exchange.pathOf("")}/SUBCTX_1.txt (any number) to start a subagent in the same workspace. To fork yourself, copy $LIVE_CTX there and add the brief as a last turn. Deleting the file cancels it. \`echo ${WAIT_MARKER} 1\` holds that command's result until it has ended and names the file with its answer.`;
    return [
      aboutContext(settings, exchange.pathOf(CONTEXT_FILE)),
      ...(settings.subagents > 0 ? [subagents] : []),
    ].join("\n\n");
  },
};
