import { spawn } from "node:child_process";
import { constants } from "node:os";
import { ClmError } from "../../support/errors.js";
import type { Execution } from "./types.js";

/**
 * Starts a watcher that kills the group once descriptor 3 closes, as it does when this process dies.
 * Output goes through `cat` because Node's pipes are sockets, on which `> /dev/stderr` fails. `cat`
 * ignores SIGTERM from birth, so that it still delivers when the group is told to end.
 */
const LAUNCHER = `( (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & )
trap '' TERM
exec 3<&-
exec > >(exec cat) 2>&1
trap - TERM
exec "$@"`;

/**
 * How long a finished command's leftovers may keep its output open. It is counted in ticks, with reads between them:
 * one timer would fire first when this process has been busy, and drop what had long been waiting to be read.
 */
const DRAIN = { ticks: 20, tickMs: 50 };

/** How a process is stopped and heard. */
interface Listeners extends Pick<Execution, "signal" | "onOutput"> {
  /** Takes what the program writes to descriptor 4, which it has only if this is given. */
  onReport?(chunk: Buffer): void;
}

/** Runs `argv` in a process group of its own, and leaves nothing of that group behind. */
export function runProcess(
  argv: readonly string[],
  options: { cwd: string; env: NodeJS.ProcessEnv },
  { signal, onOutput, onReport }: Listeners,
): Promise<number> {
  return new Promise((resolve, reject) => {
    const child = spawn("bash", ["-c", LAUNCHER, "bash", ...argv], {
      ...options,
      detached: true,
      stdio: ["ignore", "pipe", "ignore", "pipe", onReport ? "pipe" : "ignore"],
    });
    const signalGroup = (name: NodeJS.Signals) => {
      try {
        if (child.pid) process.kill(-child.pid, name);
      } catch {
        // The group is already empty.
      }
    };
    const kill = () => signalGroup("SIGKILL");
    let drain: NodeJS.Timeout | undefined;
    if (signal.aborted) kill();
    signal.addEventListener("abort", kill);
    child.stdout?.on("data", onOutput);
    if (onReport) child.stdio[4]?.on("data", onReport);
    child.on("error", (cause) => {
      const message = `Cannot start bash in ${options.cwd}: ${cause.message}. The agent needs bash and that folder.`;
      reject(new ClmError("SANDBOX_UNAVAILABLE", message, { cause }));
    });
    child.on("exit", () => {
      signalGroup("SIGTERM");
      let ticks = 0;
      drain = setInterval(() => {
        if (++ticks < DRAIN.ticks) return;
        kill();
        for (const stream of child.stdio) stream?.destroy();
      }, DRAIN.tickMs);
    });
    child.on("close", (code, name) => {
      clearInterval(drain);
      kill();
      signal.removeEventListener("abort", kill);
      resolve(code ?? 128 + constants.signals[name ?? "SIGKILL"]);
    });
  });
}
