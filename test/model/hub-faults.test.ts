// Hubs and mirrors that misbehave in ways that huggingface_hub survives.
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { keepsToken } from "../../ts/model/hub/client.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { some } from "../support/size.js";
import { MODEL_ID, type MockHub, serve, setUp, WEIGHTS } from "./mock-hub.js";
import { failure } from "./scratch.js";

/** The waits that the client asked for, in milliseconds. None is really spent. */
const waits = vi.hoisted((): number[] => []);
vi.mock("node:timers/promises", () => ({
  setTimeout: async (ms: number, _: unknown, { signal }: { signal?: AbortSignal }) => {
    signal?.throwIfAborted();
    waits.push(ms);
  },
}));
beforeEach(() => void waits.splice(0));

async function expectWhole(hub: MockHub): Promise<void> {
  const { folder } = await openCheckpoint(MODEL_ID);
  expect((await readdir(folder)).sort()).toEqual([...hub.files.keys()].sort());
  for (const [name, content] of hub.files)
    expect((await readFile(join(folder, name))).equals(content)).toBe(true);
}

test.each(some(1, [429, 503, 404, "a reset"]))(
  "whichever one request gets %s, every file arrives",
  async (fault) => {
    const { hub, home } = await setUp();
    hub.files.set("generation_config.json", Buffer.from('{"top_k": 7}'));
    let victim = 0;
    for (let seen = 1; seen > victim; victim++) {
      seen = 0;
      hub.intercept = (request, response) =>
        seen++ === victim &&
        (typeof fault === "number" ? response.writeHead(fault).end() : request.socket.destroy());
      vi.stubEnv("HF_HUB_CACHE", join(home, `${victim}`));
      await expectWhole(hub);
      seen--;
    }
    expect(victim).toBeGreaterThan(20);
  },
);

test.each([
  [{}, [1000, 2000, 4000, 8000, 8000]],
  [{ "retry-after": "30" }, Array(5).fill(31_000)],
  [{ ratelimit: '"resolvers";r=0;t=200' }, Array(5).fill(201_000)],
  [{ "retry-after": "86400" }, []],
])("a lasting 429 with the headers %j is waited out within limits", async (headers, expected) => {
  const { hub } = await setUp();
  hub.intercept = ({ method }, response) => method === "GET" && response.writeHead(429, headers).end();
  await expect(openCheckpoint(MODEL_ID)).rejects.toEqual(failure("DOWNLOAD_FAILED", /429.*HF_TOKEN/));
  expect(waits).toEqual(expected);
});

test("a cached model does not wait for a busy hub, unless the hub has a newer commit", async () => {
  const { hub } = await setUp();
  const cached = await openCheckpoint(MODEL_ID);
  hub.intercept = (_, response) => response.writeHead(429).end();
  expect([await openCheckpoint(MODEL_ID), waits]).toEqual([cached, []]);
  hub.commit = "b".repeat(40);
  hub.intercept = ({ url }, response) =>
    url.endsWith(WEIGHTS) && !waits.length && response.writeHead(429).end();
  expect((await openCheckpoint(MODEL_ID)).folder).toContain(hub.commit);
});

test.each([301, 302, 307, 308])("a mirror may send everything on to the hub with %i", async (status) => {
  const { hub } = await setUp("hybrid-2");
  const mirror = await serve(({ url }, response) =>
    response.writeHead(status, { location: hub.url + url }).end(),
  );
  hub.token = "made-up";
  vi.stubEnv("HUGGING_FACE_HUB_TOKEN", "made-up");
  vi.stubEnv("HF_ENDPOINT", mirror.url);
  await expectWhole(hub);
  const stored = hub.downloads.filter(({ name }) => name.endsWith(".safetensors"));
  expect(stored.map(({ authorization }) => authorization)).toEqual([undefined, undefined, undefined]);
});

test.each([
  ["https://mirror.example", "https://huggingface.co", true],
  ["http://mirror.example", "https://mirror.example", true],
  ["https://mirror.example", "http://mirror.example", false],
  ["https://mirror.example", "http://huggingface.co", false],
  ["https://huggingface.co", "https://cdn.hf.co", false],
  ["https://huggingface.co", "https://storage.example", false],
])("from %s to %s, the token goes along: %s", (from, to, expected) => {
  expect(keepsToken(new URL(from), new URL(to))).toBe(expected);
});

test("a mirror may have tags of its own and announce no lengths", async () => {
  const { hub } = await setUp();
  hub.intercept = ({ url }, response) => {
    const name = url.split("/").at(-1);
    if (!hub.files.has(name)) return false;
    const etag = `"tag-${[...hub.files.keys()].indexOf(name)}"`;
    return response.writeHead(200, { etag, "x-repo-commit": hub.commit }).end(hub.files.get(name));
  };
  await expectWhole(hub);
});

test("a file that the cache wrongly marks as absent is fetched", async () => {
  const { hub, repository } = await setUp();
  const marks = join(repository, ".no_exist", hub.commit);
  await mkdir(marks, { recursive: true });
  for (const name of hub.files.keys()) await writeFile(join(marks, name), "");
  await expectWhole(hub);
});

test("a stale index is not followed, and a shard's name may need escaping", async () => {
  const { hub, expectWeights } = await setUp();
  const shard = "part 1 é.safetensors";
  hub.files.set(
    `${WEIGHTS}.index.json`,
    Buffer.from(JSON.stringify({ weight_map: { "lm_head.weight": shard } })),
  );
  await expectWeights(await openCheckpoint(MODEL_ID));
  hub.commit = "b".repeat(40);
  hub.files.set(shard, hub.files.get(WEIGHTS)).delete(WEIGHTS);
  await expectWhole(hub);
});

test("the Python client's other variables are honoured", async () => {
  const { hub, home } = await setUp();
  vi.stubEnv("HF_HUB_CACHE", "$HF_HOME/elsewhere");
  vi.stubEnv("HF_TOKEN", "made-up");
  vi.stubEnv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  expect((await openCheckpoint(MODEL_ID)).folder).toContain(join(home, "elsewhere"));
  expect(hub.downloads.filter(({ authorization }) => authorization)).toEqual([]);
  const { requests } = hub;
  vi.stubEnv("TRANSFORMERS_OFFLINE", "1");
  await openCheckpoint(MODEL_ID);
  expect(hub.requests).toBe(requests);
});
