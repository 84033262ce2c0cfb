// What a prebuilt install adds. .ci/check-package installs the real tarballs.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { licencesOf } from "../scripts/licences.js";
import { requirePortable, tooNew } from "../scripts/symbol-versions.js";
import { loadAddon } from "../ts/device/addon.js";
import { ADDON_PATHS, findAddon, hostPlatform, sourceDigest } from "../ts/device/addon-file.js";
import { findCudaLibrary } from "../ts/device/cuda-library.js";
import { packagePath } from "../ts/support/package-root.js";
import { hasBubblewrap } from "./agent/support.js";

const work = realpathSync(mkdtempSync(join(tmpdir(), "clm-release-")));
afterAll(() => rmSync(work, { recursive: true }));
afterEach(() => void vi.unstubAllEnvs());
const onLinux = process.platform === "linux";

function write(path, text = "") {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof text === "string" ? text : JSON.stringify(text));
  return path;
}

/** Compiles C into a shared library. */
function library(path, source, ...flags) {
  execFileSync("cc", ["-shared", "-fPIC", "-o", write(path), write(`${path}.c`, source), ...flags]);
  return path;
}

const refusal = (message) =>
  expect.objectContaining({ code: "ADDON_MISSING", message: expect.stringMatching(message) });

describe("choosing the addon's file", () => {
  function project({ cuda } = {}) {
    const modules = join(mkdtempSync(join(work, "project-")), "node_modules");
    const root = join(modules, "clm-engine");
    write(join(root, "package.json"), { version: "1.2.3" });
    write(join(root, "native/cuda/kernel.cu"), "one");
    for (const name of ["binding.gyp", "linux-x64/clm_cpu.node", "linux-arm64/clm_cpu.node"])
      write(join(root, "prebuilds", name));
    const release = { version: "1.2.3", sources: sourceDigest(root), platform: "linux-x64", ...cuda };
    if (cuda) write(join(modules, "clm-engine-cuda/package.json"), release);
    return root;
  }

  test.each(["linux-x64", "linux-arm64"])("%s takes its prebuilt one", (platform) => {
    const root = project();
    const path = join(root, "prebuilds", platform, "clm_cpu.node");
    expect(findAddon("cpu", root, platform)).toEqual({ path, prebuilt: true });
  });

  test.each(["linux-x64-musl", "darwin-arm64", "linux-riscv64"])("%s is told to build", (platform) => {
    const message = new RegExp(`is ${platform}, .* for linux-arm64 and linux-x64 with glibc.*npx clm build`);
    expect(() => findAddon("cpu", project(), platform)).toThrow(refusal(message));
  });

  test("what was compiled here comes first", () => {
    const root = project({ cuda: { version: "0.0.1" } });
    const built = { cpu: "build/Release/clm_cpu.node", cuda: "build-cuda/Release/clm_cuda.node" };
    for (const [backend, name] of Object.entries(built)) {
      const path = write(join(root, name));
      expect(findAddon(backend, root, "linux-x64")).toEqual({ path, prebuilt: false });
    }
  });

  test("the CUDA package is taken only by the engine that it was packed with", () => {
    const root = project({ cuda: {} });
    const find = (root, platform = "linux-x64") => findAddon("cuda", root, platform);
    expect(find(root)).toEqual({ path: join(root, "../clm-engine-cuda/clm_cuda.node"), prebuilt: true });
    expect(() => find(root, "linux-arm64")).toThrow(refusal(/for linux-x64, .* is linux-arm64/));
    expect(() => find(project({ cuda: { version: "1.2.2" } }))).toThrow(
      refusal(/cuda 1\.2\.2 .* does not belong to clm-engine 1\.2\.3 .*clm-engine-cuda-1\.2\.3\.tgz/),
    );
    const packed = sourceDigest(root);
    write(join(root, "native/cuda/kernel.cu"), "two");
    expect(() => find(root)).toThrow(
      refusal(new RegExp(`${packed}.*does not belong.*${sourceDigest(root)}`)),
    );
  });
});

describe("an installed release", () => {
  const root = join(work, "installed");
  const withGpu = write(
    join(work, "gpu.cjs"),
    `const fs = require("node:fs"), { existsSync } = fs;
    fs.existsSync = (path) => path === "/dev/nvidiactl" || existsSync(path);
    require("node:module").syncBuiltinESMExports();`,
  );
  function clm(flags, env, ...args) {
    const command = [...flags, join(root, "dist/cli/main.js"), ...args];
    return spawnSync(process.execPath, command, { env: { PATH: work, ...env }, encoding: "utf8" });
  }

  beforeAll(() => {
    for (const name of ["dist", "package.json"])
      cpSync(packagePath(name), join(root, name), { recursive: true });
    cpSync(ADDON_PATHS.cpu, join(root, "prebuilds", hostPlatform(), "clm_cpu.node"));
    symlinkSync(packagePath("node_modules"), join(root, "node_modules"));
  });

  test("clm doctor asks for no compiler, and speaks of the missing GPU once", () => {
    const { checks, ok } = JSON.parse(clm([], { CUDA_VISIBLE_DEVICES: "" }, "doctor", "--json").stdout);
    const ofEngine = checks.filter(({ name }) => name !== "Sandbox");
    const names = (keep) => ofEngine.filter(keep).map(({ name }) => name);
    expect(ok).toBe(true);
    expect(names(({ status }) => status === "ok")).toEqual(["Node", "CPU addon"]);
    expect(names(({ status }) => status === "warning")).toEqual([]);
    expect(names(({ detail, fix }) => /install|build/i.test(`${detail} ${fix}`))).toEqual(["GPU"]);
  });

  test("with no temporary folder, clm doctor still reports, and clm demo says what it needs", () => {
    const env = { CUDA_VISIBLE_DEVICES: "", TMPDIR: join(work, "absent") };
    const { checks, ok } = JSON.parse(clm([], env, "doctor", "--json").stdout);
    expect(ok).toBe(true);
    expect(checks.at(-1)).toMatchObject({
      status: "warning",
      detail: expect.stringMatching(/absent.*TMPDIR/),
    });
    expect(clm([], env, "demo", "--model", "random:tiny").stderr).toMatch(/^clm: .*absent.*TMPDIR/m);
  });

  test.runIf(hasBubblewrap)("where the package is read-only, clm build says so", () => {
    const command = ["--ro-bind", "/", "/", process.execPath, join(root, "dist/cli/main.js"), "build"];
    const { stderr, status } = spawnSync("bwrap", command, { encoding: "utf8" });
    expect(stderr).toMatch(/^clm: The build cannot write in .*installed.*BUILD_FAILED/m);
    expect(status).toBe(1);
  });

  test("with a GPU and no CUDA addon, the default device fails and says what to install", () => {
    const advice = /npm install \.\/clm-engine-cuda-[\d.]+\.tgz.*clm build --cuda/g;
    const demo = clm(["--require", withGpu], {}, "demo", "--model", "random:tiny");
    expect(demo.stderr.match(advice)).toHaveLength(1);
    expect(demo.stderr).toMatch("ADDON_MISSING");
    expect(demo.status).toBe(1);
    const doctor = clm(["--require", withGpu], {}, "doctor");
    expect(doctor.stdout.match(advice)).toHaveLength(1);
    expect(doctor.status).toBe(1);
  });
});

describe("finding cuBLASLt", () => {
  const NAME = "libcublasLt.so.13";
  const WHEEL = "lib/python3.12/site-packages/nvidia/cu13/lib";
  const machine = () => mkdtempSync(join(work, "machine-"));

  test.each([
    ["a named toolkit", "cuda/lib64", { CUDA_HOME: "cuda" }],
    ["a toolkit on the PATH", "cuda/targets/x86_64-linux/lib", { PATH: "cuda/bin" }],
    ["an installer's toolkit", "local/cuda-13.0/targets/sbsa-linux/lib", {}],
    ["conda", "env/lib", { CONDA_PREFIX: "env" }],
    ["a wheel in conda", `env/${WHEEL}`, { CONDA_PREFIX: "env" }],
    ["a virtual environment", `venv/${WHEEL}`, { VIRTUAL_ENV: "venv" }],
    ["a Python on the PATH", `venv/${WHEEL}`, { PATH: "venv/bin" }],
    ["pyenv", `pyenv/versions/3.12.1/${WHEEL}`, { PATH: "pyenv/shims" }],
    ["pip --user", `home/.local/${WHEEL}`, { HOME: "home" }],
    ["pip --target", "target/nvidia/cu13/lib", { PYTHONPATH: "target" }],
    ["Debian's pip", "local/lib/python3.11/dist-packages/nvidia/cu13/lib", {}],
  ])("in %s", (_, folder, variables) => {
    const root = machine();
    const path = write(join(root, folder, NAME));
    const env = Object.fromEntries(
      Object.entries(variables).map(([name, value]) => [name, join(root, value)]),
    );
    expect(findCudaLibrary(NAME, env, [join(root, "local")])).toEqual([path]);
    expect(findCudaLibrary("libcublasLt.so.12", env, [join(root, "local")])).toEqual([]);
  });

  test("what the environment names comes first, and a relative folder never counts", () => {
    const root = machine();
    const paths = ["env/lib", "local/cuda/lib64"].map((folder) => write(join(root, folder, NAME)));
    expect(findCudaLibrary(NAME, { CONDA_PREFIX: join(root, "env") }, [join(root, "local")])).toEqual(paths);
    const fromHere = `${"../".repeat(process.cwd().split("/").length)}${root}/env`;
    expect(findCudaLibrary(NAME, { CONDA_PREFIX: fromHere, PATH: `${fromHere}/bin` }, [])).toEqual([]);
  });

  test.runIf(onLinux)("an addon loads against the first copy that opens, or says how to get one", () => {
    const [root, name] = [machine(), "libcublasLt.so.99"];
    const blas = library(join(root, "venv", WHEEL, name), "int blas() { return 0; }", `-Wl,-soname,${name}`);
    const source =
      "int blas(); void* napi_register_module_v1(void* env, void* exports) { blas(); return exports; }";
    vi.stubEnv("CLM_CUDA_ADDON", library(join(root, "clm_cuda.node"), source, blas));
    expect(() => loadAddon("cuda")).toThrow(
      refusal(/libcublasLt\.so\.99.*pip install "nvidia-cublas==99\.\*"/),
    );
    const damaged = write(join(root, "cuda/lib64", name), "cut short");
    vi.stubEnv("CUDA_HOME", join(root, "cuda"));
    expect(() => loadAddon("cuda")).toThrow(damaged);
    vi.stubEnv("VIRTUAL_ENV", join(root, "venv"));
    expect(loadAddon("cuda")).toEqual({});
  });
});

describe("packing", () => {
  test("symbol versions are held to Ubuntu 22.04's", () => {
    const listing = (names) =>
      names.map((name) => `  0x0010:   Name: ${name}  Flags: none  Version: 9`).join("\n");
    const fine = [
      "GLIBC_2.4",
      "GLIBC_2.35",
      "GLIBCXX_3.4.30",
      "CXXABI_1.3.9",
      "GCC_3.0",
      "libcublasLt.so.13",
    ];
    const late = ["GLIBC_2.36", "GLIBC_ABI_DT_RELR", "GLIBCXX_3.4.31", "CXXABI_1.3.15", "GCC_13.0.0"];
    expect(tooNew(listing([...fine, ...late]))).toEqual(late);
    expect(() => tooNew("")).toThrow("no needed versions");
  });

  test.runIf(onLinux)("a binary is refused for a late symbol, and for a folder of this machine", () => {
    const linked = (version, ...flags) => {
      const script = write(join(work, "versions"), `${version} { global: f; };`);
      const needed = library(
        join(work, "libneeded.so"),
        "int f() { return 0; }",
        `-Wl,--version-script,${script}`,
      );
      return library(join(work, "user.so"), "int f(); int g() { return f(); }", needed, ...flags);
    };
    requirePortable(linked("GLIBC_2.17"));
    expect(() => requirePortable(linked("GLIBC_2.38"))).toThrow("needs GLIBC_2.38");
    expect(() => requirePortable(linked("GLIBC_2.17", "-Wl,-rpath,/home/packer"))).toThrow("/home/packer");
  });

  test("every inlined library brings its licence", () => {
    const file = (name, url, licence) => {
      const folder = join(work, "licences/node_modules", name);
      write(join(folder, "package.json"), { name, version: "1.0.0", license: "MIT", repository: { url } });
      if (licence) write(join(folder, "LICENSE.md"), licence);
      return join(folder, "lib/index.js");
    };
    const files = ["ts/index.ts", file("@a/core", "a", "Terms of A"), file("@a/extra", "a")];
    expect(licencesOf(files)).toMatch(/@a\/core 1\.0\.0 \(MIT\)\s+Terms of A.*@a\/extra.*Terms of A/s);
    expect(() => licencesOf([...files, file("b", "b")])).toThrow("b 1.0.0 has no licence file");
  });

  test("so does what a library has copied from others", () => {
    const folder = join(work, "borrowed/node_modules/a");
    for (const [name, text] of Object.entries({
      "package.json": { name: "a", version: "1.0.0", license: "MIT" },
      LICENSE: "Terms of A",
      "data/Tables-LICENSE.txt": "Terms of the tables",
      "src/parse.ts": "// Copyright B\n// Terms of B\nconst code = 1;",
      "src/license.ts": "// A remark\nconst copyright = 1;",
      "node_modules/c/LICENSE": "Terms of C",
    }))
      write(join(folder, name), text);
    const text = licencesOf([join(folder, "index.js")]);
    expect(text).toMatch(/Terms of A.*Terms of the tables.*Terms of B/s);
    expect(text).not.toMatch(/const|remark|Terms of C/);
  });
});
