import { CONTEXT_FILE, type Exchange } from "./exchange.js";
import type { SandboxSession } from "./sandbox/types.js";
import type { Stopper } from "./signals.js";

/** A command that prints more is stopped. */
export const MAX_OUTPUT_BYTES = 16 * 2 ** 20;

/** `text` as one word of a shell command. */
export function quote(text: string): string {
  if (/^[\w./-]+$/.test(text)) return text;
  return `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** Each command gets a new bash, so the directory and exported variables carry over through a file. */
function script(exchange: Exchange): string {
  const [state, command] = [".shell", ".command"].map((name) => quote(exchange.pathOf(name)));
  const save = `{ set +x; export -n SHLVL; { export -p; printf 'cd -- %q\\n' "$PWD"; } >| ${state}; } 2>/dev/null`;
  return [
    `[ -f ${state} ] && . ${state} 2>/dev/null`,
    `export LIVE_CTX=${quote(exchange.pathOf(CONTEXT_FILE))} PAGER=cat GIT_PAGER=cat`,
    `trap ${quote(save)} EXIT`,
    `eval "$(< ${command})"`,
  ].join("; ");
}

/** Runs one of the model's commands and gives all that it printed. */
export async function runCommand(
  command: string,
  session: SandboxSession,
  exchange: Exchange,
  stopper: Stopper<"output">,
): Promise<{ text: string; exitCode: number }> {
  exchange.write(".command", command);
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  const exitCode = await session.exec({
    script: script(exchange),
    folder: exchange.folder,
    signal: stopper.signal,
    onOutput(chunk) {
      if (bytes > MAX_OUTPUT_BYTES) return;
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes > MAX_OUTPUT_BYTES) stopper.stop("output");
    },
  });
  return { text: Buffer.concat(chunks, Math.min(bytes, MAX_OUTPUT_BYTES)).toString(), exitCode };
}
