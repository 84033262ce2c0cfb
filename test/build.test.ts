import { spawnSync } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { findToolkit, toolkitProblem } from "../ts/device/cuda-toolkit.js";
import { packagePath } from "../ts/support/package-root.js";
import { FULL, some } from "./support/size.js";

const work = realpathSync(mkdtempSync(join(tmpdir(), "clm-build-")));
afterAll(() => rmSync(work, { recursive: true }));

function write(path, text, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
}

/** A toolkit whose nvcc tells its version, and fails at whatever `fails` names: version, configure or build. */
function fakeToolkit(name, version, fails = "nothing") {
  const root = join(work, name);
  const nvcc = join(root, "bin/nvcc");
  const script = `#!/bin/sh
[ "\${1#--}" = ${fails} ] && { echo "fake nvcc fails to ${fails}" >&2; exit 1; }
echo "Cuda compilation tools, release ${version}, V${version}.88"
`;
  write(nvcc, script, 0o755);
  return { root, bin: dirname(nvcc), nvcc };
}

describe("choosing a toolkit", () => {
  const ancient = fakeToolkit("ancient", "9.2");
  const distribution = fakeToolkit("usr", "12.9");
  const current = fakeToolkit("local/cuda-13.0", "13.0");
  const later = fakeToolkit("local/cuda-13.2", "13.2");
  const latest = fakeToolkit("local/cuda-13.10", "13.10");
  const broken = fakeToolkit("broken", "14.0", "version");
  const local = join(work, "local");

  test("the newest wins, on the PATH or in an installer's folder", () => {
    expect(findToolkit({ PATH: distribution.bin }, [local])).toEqual({
      nvcc: latest.nvcc,
      root: latest.root,
      version: "13.10",
    });
    const PATH = [broken, ancient, distribution, later, current].map(({ bin }) => bin).join(":");
    expect(findToolkit({ PATH }, []).nvcc).toBe(later.nvcc);
  });

  test.each(["CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH"])("%s wins if its toolkit is usable", (name) => {
    expect(findToolkit({ [name]: current.root }, [local]).nvcc).toBe(current.nvcc);
    for (const stale of [distribution.root, broken.root, join(work, "removed")])
      expect(findToolkit({ [name]: stale }, [local])).toMatchObject({ nvcc: latest.nvcc, root: latest.root });
  });

  test("CUDACXX is obeyed, as a path or a name, and what is wrong with it is said", () => {
    const problem = (CUDACXX) => toolkitProblem(findToolkit({ CUDACXX, PATH: current.bin }, [local]));
    expect(findToolkit({ CUDACXX: "nvcc", PATH: current.bin }, [local]).nvcc).toBe(current.nvcc);
    expect(problem(current.nvcc)).toBeNull();
    expect(problem(distribution.nvcc)).toBe(`CUDA 12.9 at ${distribution.nvcc} is too old.`);
    expect(problem(ancient.nvcc)).toMatch("too old");
    for (const path of [broken.nvcc, join(work, "typo"), current.bin])
      expect(problem(path)).toMatch(`${path} --version\` does not run`);
  });

  test("a link leads to its toolkit", () => {
    mkdirSync(join(work, "links"));
    symlinkSync(later.nvcc, join(work, "links/nvcc"));
    expect(findToolkit({ PATH: join(work, "links") }, [])).toMatchObject({ root: later.root });
  });

  test("there may be none", () => {
    expect(findToolkit({ PATH: work }, [join(work, "removed")])).toBeNull();
  });
});

// The real command, node-gyp, cmake-js and CMake run in a copy of the package that has nothing to compile.
describe.skipIf(spawnSync("cmake", ["--version"]).status !== 0)("clm build (needs CMake)", () => {
  const copy = join(work, "a package");
  const addon = join(copy, "build-cuda/Release/clm_cuda.node");
  const cmakeLists = join(copy, "native/cuda/CMakeLists.txt");
  // Like the real project, this remembers its compiler. Its "addon" is the compiler's version.
  const project = `cmake_minimum_required(VERSION 3.18)
project(fake NONE)
set(NVCC $ENV{CUDACXX} CACHE FILEPATH "")
execute_process(COMMAND \${NVCC} configure RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "no compiler")
endif()
file(MAKE_DIRECTORY \${CMAKE_BINARY_DIR}/Release)
add_custom_target(addon ALL \${NVCC} build COMMAND \${NVCC} --version > Release/clm_cuda.node)
`;

  function build(toolkit, ...flags) {
    return spawnSync(process.execPath, [join(copy, "scripts/clm.js"), "build", ...flags], {
      env: { ...process.env, CUDACXX: toolkit.nvcc },
      encoding: "utf8",
    });
  }

  beforeAll(() => {
    for (const path of ["dist", "package.json", "scripts/clm.js", "native/cuda/package.json"])
      cpSync(packagePath(path), join(copy, path), { recursive: true });
    symlinkSync(packagePath("node_modules"), join(copy, "node_modules"));
    write(join(copy, "binding.gyp"), '{ "targets": [{ "target_name": "nothing", "type": "none" }] }');
  });

  beforeEach(() => {
    rmSync(join(copy, "build-cuda"), { recursive: true, force: true });
    write(cmakeLists, project);
  });

  test.each(
    some(1, [
      ["is too old", fakeToolkit("old", "12.8"), /CUDA 12\.8 .* too old\. Install CUDA 13\.0 or later/],
      [
        "fails to configure",
        fakeToolkit("unconfigured", "13.0", "configure"),
        /fake nvcc fails to configure/,
      ],
      ["fails to compile", fakeToolkit("uncompiled", "13.0", "build"), /fake nvcc fails to build/],
    ]),
  )("a toolkit that %s fails only --cuda", (_, toolkit, cause) => {
    const install = build(toolkit);
    expect(install.stderr).toMatch(cause);
    expect(install.stderr).toMatch(/CPU addon is ready.*npx clm build --cuda/);
    expect(install.status).toBe(0);
    const demanded = build(toolkit, "--cuda");
    expect(demanded.stderr).toMatch(cause);
    expect(demanded.stderr).toMatch("BUILD_FAILED");
    expect(demanded.status).toBe(1);
  });

  test("the real project, with an nvcc that compiles nothing, does not fail an install", () => {
    cpSync(packagePath("native/cuda/CMakeLists.txt"), cmakeLists);
    const { status, stderr } = build(fakeToolkit("hollow", "13.0"));
    expect(stderr).toMatch(/CMake Error[\s\S]*The CUDA addon was not built/);
    expect(status).toBe(0);
  });

  test.runIf(FULL)("a failed configure is forgotten once the toolkit is mended", () => {
    expect(build(fakeToolkit("mended", "13.0", "configure"), "--cuda").status).toBe(1);
    expect(build(fakeToolkit("mended", "13.0"), "--cuda").status).toBe(0);
    expect(existsSync(addon)).toBe(true);
  });

  test.runIf(FULL)("the same toolkit builds on what is there, and another starts afresh", () => {
    const first = fakeToolkit("first", "13.0");
    const object = join(copy, "build-cuda/kernel.o");
    build(first);
    write(object, "");
    expect(build(first, "--cuda").status).toBe(0);
    expect(existsSync(object)).toBe(true);
    build(fakeToolkit("second", "13.1"));
    expect(existsSync(object)).toBe(false);
    expect(readFileSync(addon, "utf8")).toMatch("release 13.1");
  });

  test.runIf(FULL)("an addon survives an unusable toolkit, but not a failed compile of newer sources", () => {
    build(fakeToolkit("changing", "13.0"));
    build(fakeToolkit("old", "12.8"));
    expect(existsSync(addon)).toBe(true);
    build(fakeToolkit("changing", "13.0", "build"));
    expect(existsSync(addon)).toBe(false);
  });

  test("--no-cuda leaves a toolkit alone", () => {
    expect(build(fakeToolkit("unused", "13.0"), "--no-cuda").status).toBe(0);
    expect(existsSync(join(copy, "build-cuda"))).toBe(false);
  });

  test("a failed CPU build is still an error", () => {
    write(join(copy, "binding.gyp"), "{");
    const { status, stderr } = build(fakeToolkit("unused", "13.0"));
    write(join(copy, "binding.gyp"), '{ "targets": [{ "target_name": "nothing", "type": "none" }] }');
    expect(stderr).toMatch(/C\+\+17 compiler.*BUILD_FAILED/);
    expect(status).toBe(1);
  });
});
