// Git runs hooks, and programs named in its config, on the host. Commands may commit but not plant either.

import fs from "node:fs";
import path from "node:path";

/** How one run protects the workspace's repository. */
export interface GitGuard {
  /** Arguments for bubblewrap, to follow the workspace's own mount. */
  mounts: string[];
  /** To call after each command. */
  sweep(): void;
}

/** Guards the repository that `workspace` has now. A mount point cannot be swapped for a link later. */
export function guardGit(workspace: string): GitGuard {
  const git = path.join(workspace, ".git");
  const entry = (name: string) => fs.lstatSync(path.join(git, name), { throwIfNoEntry: false });
  const readOnly = (name: string) => ["--ro-bind", path.join(git, name), path.join(git, name)];
  const root = entry(".");
  if (!root || root.isSymbolicLink()) return { mounts: [], sweep() {} };

  const guarded = ["hooks", "config", "config.worktree", "modules", "worktrees"];
  const isOrdinary =
    root.isDirectory() &&
    entry("config") &&
    !entry("commondir") &&
    !guarded.some((name) => entry(name)?.isSymbolicLink());
  if (!isOrdinary) return { mounts: readOnly("."), sweep() {} };

  fs.mkdirSync(path.join(git, "hooks"), { recursive: true });
  return {
    mounts: ["--bind", git, git, ...guarded.filter(entry).flatMap(readOnly)],
    // This file would send git to another config, and a mount cannot cover a name that must stay absent.
    sweep() {
      if (entry(".")?.mode !== root.mode) fs.chmodSync(git, root.mode);
      if (entry("commondir")?.isDirectory() === false)
        fs.rmSync(path.join(git, "commondir"), { force: true });
    },
  };
}
