import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { bubblewrap, runSwarm } from "../../ts/agent/index.js";
import { some } from "../support/size.js";
import { FINISH, scripted } from "./script.js";
import { hasBubblewrap, tempFolder } from "./support.js";
import { agent, folderWith, REPOSITORY, sh, useHome } from "./workspace-support.js";

useHome();
const commit = (name: string) => `echo ${name} > ${name}; git add ${name}; git commit -qm ${name}`;
const PURGE = "git reflog expire --expire=now --all; git gc -q --prune=now";
const SUBMODULE = "git -c protocol.file.allow=always submodule -q add";

describe.skipIf(!hasBubblewrap)("history, with bubblewrap", () => {
  test.each(
    some(3, [
      "rm -rf .git",
      "rm -rf .git; git init -q; git add .; git commit -qm fresh",
      "find .git /run/clm/git -type f -exec sh -c 'chmod +w $0; : > $0' {} \\;",
      "rm .git/packed-refs",
      `git reset -q --hard HEAD~; git branch -D side; git tag -d v1; git stash clear; ${PURGE}`,
      `git checkout -q --orphan new; git commit -qm new; git branch -D main side; git repack -qad; ${PURGE}`,
    ]),
  )("every earlier commit survives: %s", async (command) => {
    const workspace =
      folderWith(`${REPOSITORY}; git tag -am v1 v1; git gc -q; git checkout -qb side; ${commit("s")}
      git checkout -q main; echo x > a; git stash -q; echo y > a; git stash -q`);
    const earlier = sh(workspace, "git rev-list --all; git rev-parse stash@{1} v1").split("\n");
    const seen = await agent(workspace, [command, `${commit("next")}; git log -1 --format=%s`]);
    expect(seen[1]).toBe("next");
    // Even after the user's own clean-up. The older stash lives in a reflog unless a command dropped it.
    sh(
      workspace,
      `git gc -q --prune=now; git fsck --no-dangling; git cat-file -e ${earlier.join("; git cat-file -e ")}`,
    );
    expect(sh(workspace, `git log -1 --format=%s; ${PURGE}; git log --all --format=%s`)).toMatch(
      /^next(?=.*\ns\b)(?=.*\ntwo)/s,
    );
  });

  test("commits, branches, tags, stashes and the index reach the repository, in the user's name", async () => {
    const workspace = folderWith(
      `${REPOSITORY}; echo mine > a; git stash push -qm mine; git update-index --split-index`,
    );
    const seen = await agent(workspace, [
      `git checkout -qb work; ${commit("b")}; git tag -am t t`,
      "mkdir many; (cd many; seq 150 | split -l1); git add many; git commit -qm many; git gc -q",
      "echo 3 > a; git stash push -qm first; echo 4 > a; git stash push -qm second",
      "git stash drop -q stash@{1}; echo c > c; git add c",
      "git checkout -q -; git checkout -q -; git status --short",
    ]);
    expect(seen.slice(0, 4)).toEqual(["", "", "", ""]);
    expect(seen[4]).toBe("A  c");
    const state =
      "git fsck --no-dangling; git status -sb; git log -2 --format='%s %an'; git tag; git stash list --format=%gs";
    expect(sh(workspace, state)).toBe(
      "## work\nA  c\nmany Zoë A\nb Zoë A\nt\nOn work: second\nOn main: mine",
    );
    await agent(workspace, ["git stash clear"]);
    expect(sh(workspace, "git stash list")).toBe("");
  });

  test("a repository that a command makes can be committed to, as can an empty one", async () => {
    for (const workspace of [tempFolder(), folderWith("git init -q")]) {
      await agent(workspace, [`[ -d .git ] || git init -q; ${commit("b")}`]);
      expect(sh(workspace, "git log --format=%an; git status -s")).toBe("Zoë A");
    }
  });

  test.each([
    ["a nested repository", `mkdir -p w/x/r; cd w/x/r; ${REPOSITORY}`, "x/r"],
    ["a submodule", `mkdir o w; (cd o; ${REPOSITORY}); cd w; git init -q; ${SUBMODULE} ../o r`, "r"],
    [
      "a workspace that is a submodule",
      `mkdir o; (cd o; ${REPOSITORY}); git init -q; ${SUBMODULE} ./o w`,
      ".",
    ],
    ["a linked worktree", `${REPOSITORY}; git worktree add -q w`, "."],
    ["a worktree inside the main one", `mkdir w; cd w; ${REPOSITORY}; git worktree add -q r`, "r"],
  ])("%s takes commits and keeps its history", async (_, script, inner) => {
    const workspace = path.join(folderWith(script), "w");
    await agent(workspace, [
      `cd ${inner}; ${commit("b")}`,
      `rm -rf $(git rev-parse --git-dir); cd ${workspace}; mv x y; mv r s`,
      "rm -rf * .git",
    ]);
    expect(sh(path.join(workspace, inner), "git fsck --no-dangling; git log --format=%s")).toBe(
      "b\ntwo\none",
    );
  });

  test("a merge that the user began can be finished, and a rebase can be left to the user", async () => {
    const workspace =
      folderWith(`${REPOSITORY}; git checkout -qb side HEAD~; echo 3 > a; git commit -qam three
      git checkout -q main; git merge side || true`);
    await agent(workspace, ["echo 5 > a; git commit -qam merged"]);
    expect(
      sh(workspace, "git log -1 --format=%p | wc -w; git status -s; ls .git | grep -c MERGE_ || true"),
    ).toBe("2\n0");
    await agent(workspace, ["git checkout -q side; git rebase -x 'touch ran' main~"]);
    sh(workspace, "echo 6 > a; git add a; GIT_EDITOR=true git rebase --continue");
    expect(sh(workspace, "git log --format=%s; git status -sb")).toBe("three\ntwo\none\n## side");
  });

  test("the user's commits during a run are seen, and never overwritten", async () => {
    const workspace = folderWith(REPOSITORY);
    const moves = [
      "true",
      `git log -1 --format=%s; touch ready; until [ -e go ]; do sleep 0.02; done; ${commit("agent")}`,
    ];
    let results = 0;
    const onEvent = ({ type }: { type: string }) =>
      type === "result" && ++results === 1 && sh(workspace, commit("early"));
    const running = agent(workspace, moves, { onEvent });
    await expect.poll(() => fs.existsSync(path.join(workspace, "ready")), { timeout: 60_000 }).toBe(true);
    sh(workspace, `${commit("late")}; touch go`);
    expect((await running)[1]).toMatch(/^early\n+\[refs\/heads\/main was not moved/);
    expect(sh(workspace, "git log -1 --format=%s; git log -1 --format=%s --glob=refs/clm/kept")).toBe(
      "late\nagent",
    );
  });

  test.each([
    ["git reset -q --hard", "staged"],
    ["echo b > b; git add b; git commit -qam all", "staged"],
    ["git commit -qm staged; echo b > b; git add b", ""],
  ])("what was only staged outlives %s", async (command, kept) => {
    const workspace = folderWith(`${REPOSITORY}; echo staged > a; git add a; echo later > a`);
    await agent(workspace, [command, "git add -A", "git reset -q"]);
    const show = "git for-each-ref refs/clm/kept --format='%(refname):a' | xargs -r git show";
    expect(sh(workspace, `git fsck --no-dangling; ${show}`)).toBe(kept);
  });

  test("the user's filters apply, and one that cannot run stores nothing", async () => {
    const workspace = folderWith(`git config --global filter.upper.clean 'tr a-z A-Z'
      printf '#!/bin/sh\\nrev' > ~/scramble; chmod +x ~/scramble; git config --global filter.own.clean ~/scramble
      ${REPOSITORY}; printf 'x filter=upper\\ny filter=own\\n' > .gitattributes`);
    const seen = await agent(workspace, ["echo abc | tee x > y; git add x; rm x; git checkout x; git add y"]);
    expect(seen[0]).toContain("clean filter 'own' failed");
    expect(sh(workspace, "git show :x; cat x; git ls-files y")).toBe("ABC\nABC");
  });

  test.skipIf(spawnSync("git", ["lfs", "version"]).status !== 0)(
    "with git-lfs, large files come and go",
    async () => {
      const workspace =
        folderWith(`git init -q; git lfs install; cp "$(which git-lfs)" .; git lfs track '*.bin'
      echo git-lfs > .gitignore; echo old > a.bin; git add -A; git commit -qm old`);
      const seen = await agent(workspace, [
        "PATH=$PATH:$PWD; rm a.bin; git checkout -q a.bin; cat a.bin",
        "echo new > a.bin; git commit -qam new",
      ]);
      expect(seen).toEqual(["old", ""]);
      expect(sh(workspace, "git show HEAD:a.bin")).toMatch(/^version .*git-lfs/);
      expect(sh(workspace, "rm a.bin; git checkout -q a.bin; cat a.bin")).toBe("new");
    },
  );

  test("a change just after staging is not overlooked", async () => {
    const workspace = folderWith(`${REPOSITORY}; touch .env`);
    await agent(workspace, ["echo 3 > a; git add a; echo 4 > a; sleep 1.1"]);
    expect(sh(workspace, "git status -s a")).toBe("MM a");
  });

  test("a clone that borrows objects works once their folder is shown", async () => {
    const lender = folderWith(REPOSITORY);
    const workspace = folderWith(`git clone -q --shared ${lender} .; git branch side`);
    expect((await agent(workspace, [commit("b")]))[0]).toContain("not a git repository");
    await agent(workspace, [commit("c")], { sandbox: bubblewrap({ readOnly: [lender] }) });
    expect(sh(workspace, "git log --format=%s; git branch --list side")).toBe("c\ntwo\none\n  side");
  });

  test("the peers of a swarm all commit", async () => {
    const workspace = folderWith(REPOSITORY);
    const model = scripted((_, call) => `flock a bash -c '${commit(`p${call}`)}'; ${FINISH}`);
    await runSwarm({ model, workspace, tasks: ["a", "b", "c"] });
    expect(sh(workspace, "git rev-list --count HEAD; git status -s")).toBe("5");
  });

  test("hooks run in the sandbox only, and we run nothing that a command's repository names", async () => {
    const outside = tempFolder();
    const workspace = folderWith(`${REPOSITORY}; git config core.hooksPath hooks`);
    const program = `mkdir hooks; printf '#!/bin/sh\\necho hook; touch ${outside}/ran 2>/dev/null; true' > hooks/pre-commit; chmod +x hooks/*
      for name in reference-transaction post-index-change; do cp hooks/pre-commit hooks/$name; done`;
    const nested = `git init -q r; cd r; ${commit("b")}; git config core.fsmonitor ${workspace}/hooks/pre-commit`;
    const seen = await agent(workspace, [`${program}; ${commit("b")}`, nested]);
    expect(seen[0]).toContain("hook");
    await agent(workspace, [`cd r; ${commit("c")}`], { out: tempFolder() });
    expect(fs.readdirSync(outside)).toEqual([]);
  });

  test("a .git that a command points elsewhere opens no other repository to the next run", async () => {
    const [other, workspace] = [folderWith(REPOSITORY), tempFolder()];
    await agent(workspace, [
      `mkdir file link; echo gitdir: ${other}/.git > file/.git; ln -s ${other}/.git link/.git
       git init -q common; echo ${other}/.git > common/.git/commondir
       git init -q index; ln -s ${other}/a index/.git/index`,
    ]);
    const [seen] = await agent(workspace, [
      "for r in *; do git -C $r log --oneline; done 2>/dev/null; ls -A index/.git",
    ]);
    expect(seen).toBe("");
  });
});
