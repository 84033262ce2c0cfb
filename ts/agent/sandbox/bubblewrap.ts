import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import { ClmError } from "../../errors.js";
import { validate } from "../../validate.js";
import { isWithin, realFolder } from "../paths.js";
import { guardGit } from "./git.js";
import { runProcess } from "./process.js";
import type { Sandbox, SandboxSession } from "./types.js";

/** What commands may reach beyond the workspace and the system folders. */
export interface BubblewrapOptions {
  /** Share the host's network, loopback included. False. */
  network?: boolean;
  /** More folders to show, read-only, at their own paths. */
  readOnly?: string[];
}

const schema = z.strictObject({
  network: z.boolean().default(false),
  readOnly: z.array(z.string()).default([]),
});

const MOUNT = "/tmp/.live_ctx";
const SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/** The parts of /etc that programs need. The rest can hold credentials. */
const ETC =
  /^(alternatives|ld\.so\..*|passwd|group|nsswitch\.conf|hosts|localtime|os-release|protocols|services|mime\.types|fonts|python3.*|perl|java.*)$/;
const CERTIFICATES = ["/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"];
/** Holds the running Node, which version managers keep in the hidden home folder. */
const TOOLS = "/run/clm";
const ENVIRONMENT = {
  PATH: `/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:${TOOLS}`,
  HOME: "/tmp",
  LANG: "C.UTF-8",
  TERM: "dumb",
};

function show(file: string): string[] {
  return ["--ro-bind-try", file, file];
}

function systemMounts(network: boolean): string[] {
  const etc = fs.readdirSync("/etc").filter((name) => ETC.test(name) || (network && name === "resolv.conf"));
  return [
    ...[...SYSTEM, ...etc.map((name) => `/etc/${name}`), ...CERTIFICATES].flatMap(show),
    ...["--ro-bind", process.execPath, `${TOOLS}/node`, "--proc", "/proc", "--dev", "/dev"],
  ];
}

/** Mount points under the writable /tmp get a parent that commands cannot swap for a link. */
function pinsUnderTmp(folders: string[]): string[] {
  const tops = folders.filter((folder) => folder.startsWith("/tmp/")).map((folder) => folder.split("/")[2]);
  return [...new Set(tops)].map((name) => `/tmp/${name}`).filter((top) => !folders.includes(top));
}

function unavailable(detail: string): ClmError {
  return new ClmError(
    "SANDBOX_UNAVAILABLE",
    `The bubblewrap sandbox cannot start: ${detail}. It needs Linux with user namespaces; install it with ` +
      '`sudo apt install bubblewrap`. To run commands with all your own rights instead, pass --sandbox none (sandbox: "none").',
  );
}

async function probe(session: SandboxSession, folder: string): Promise<void> {
  const chunks: Uint8Array[] = [];
  const signal = AbortSignal.timeout(30_000);
  const status = await session.exec({
    script: "true",
    folder,
    signal,
    onOutput: (chunk) => chunks.push(chunk),
  });
  if (status === 127) throw unavailable("bwrap is not on the PATH");
  if (status !== 0) throw unavailable(Buffer.concat(chunks).toString().trim() || `exit status ${status}`);
}

/** The default sandbox: a writable workspace and /tmp, read-only system folders, and nothing else. */
export function bubblewrap(options: BubblewrapOptions = {}): Sandbox {
  const { network, readOnly } = validate(schema, options, "sandbox options");
  return {
    name: "bubblewrap",
    async open({ workspace, tmp }) {
      if (process.platform !== "linux") throw unavailable(`this is ${process.platform}`);
      const shown = readOnly.map((folder) => realFolder(folder, "read-only folder"));
      const inner = shown.find((folder) => isWithin(folder, workspace) || isWithin("/tmp", folder));
      if (inner) {
        throw new ClmError(
          "INVALID_ARGUMENT",
          `The read-only folder ${inner} overlaps the workspace or /tmp.`,
        );
      }
      const git = guardGit(workspace);
      const pins = pinsUnderTmp([workspace, ...shown]);
      const common = [
        ...["bwrap", "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "localhost"],
        ...["--die-with-parent", "--new-session", ...(network ? ["--share-net"] : [])],
        ...Object.entries(ENVIRONMENT).flatMap((pair) => ["--setenv", ...pair]),
        ...[...systemMounts(network), "--bind", tmp, "/tmp", ...pins.flatMap((pin) => ["--tmpfs", pin])],
        ...[...shown.flatMap(show), "--bind", workspace, workspace, ...git.mounts],
        ...[...pins, "/"].flatMap((folder) => ["--remount-ro", folder]),
        ...["--chdir", workspace],
      ];
      // bwrap stays visible in /proc, so it gets no more of our environment than finding it takes.
      // Relative and workspace entries would let a command supply the next bwrap.
      const search = (process.env.PATH ?? "").split(":");
      const env = { PATH: search.filter((at) => path.isAbsolute(at) && !isWithin(at, workspace)).join(":") };
      const session: SandboxSession = {
        mountOf: () => MOUNT,
        exec(execution) {
          const argv = [...common, "--bind", execution.folder, MOUNT, "bash", "-c", execution.script];
          return runProcess(argv, { cwd: "/", env }, execution).finally(git.sweep);
        },
      };
      await probe(session, tmp);
      return session;
    },
  };
}
