// The real cache, scheduler and loop over the simulated device.
import assert from "node:assert/strict";
import { Cache } from "../../ts/cache/cache.js";
import { CacheContext } from "../../ts/cache/context.js";
import type { CacheGeometry } from "../../ts/cache/memory/memory.js";
import { State } from "../../ts/cache/memory/states.js";
import { TreeNode } from "../../ts/cache/prefix-tree.js";
import { findSpans } from "../../ts/cache/reuse/diff.js";
import { StepLoop } from "../../ts/device/loop.js";
import { GREEDY, STEP_LIMITS, type StepLimits } from "../../ts/scheduler/batch.js";
import { Scheduler } from "../../ts/scheduler/scheduler.js";
import { SimulatedDevice } from "./simulated-device.js";

/** Tokens that no other block has. */
export const block = (n, length = 100) => Array.from({ length }, (_, i) => 1_000_000 * (n % 2000) + i);

export class Harness {
  readonly device: SimulatedDevice;
  readonly cache: Cache;
  readonly loop: StepLoop;
  #seed = 0;

  constructor(geometry: Partial<CacheGeometry>, limits: Partial<StepLimits> = {}, drafter = null) {
    const whole = {
      pageTokens: 64,
      originsPerPage: 512,
      stateBlocks: 0,
      blocks: 400,
      hostBlocks: 0,
      ...geometry,
    };
    this.device = new SimulatedDevice(whole);
    this.cache = new Cache(whole);
    this.loop = new StepLoop(
      new Scheduler(this.cache, { ...STEP_LIMITS.cpu, ...limits }, drafter),
      this.device,
    );
  }

  get roster() {
    return this.loop.scheduler.roster;
  }

  /**
   * Starts a request whose prompt is `messages` joined. It stops by itself after `stopAfter` tokens. With
   * `prefill`, which is "plain" or "exact", it has no reply. Each message has a header of `header` tokens.
   */
  start(
    context: CacheContext,
    messages: number[][],
    {
      maxTokens = 1,
      stopAfter = -1,
      candidates = null,
      prefill = null,
      header = 0,
      onToken = () => {},
      ...more
    } = {},
  ) {
    const tokens = Int32Array.from(messages.flat());
    const boundaries = [0];
    for (const { length } of messages.slice(0, -1)) boundaries.push(boundaries.at(-1) + length);
    const bodies = header ? boundaries.map((start, i) => start + Math.min(header, messages[i].length)) : [];
    const found = context.previous ? findSpans(context.previous.tokens, tokens) : [];
    const controller = new AbortController();
    const request = {
      seed: ++this.#seed,
      prompt: [...tokens],
      reply: [],
      controller,
      job: null,
      error: null,
      done: null,
    };
    const reply = {
      sampling: { ...GREEDY, temperature: 1, seed: request.seed },
      maxTokens,
      ...more,
      onToken: ({ token }) => {
        onToken();
        return request.reply.push(token) !== stopAfter;
      },
    };
    const prompt = {
      tokens,
      boundaries,
      bodies,
      candidates: candidates ?? found,
      exact: prefill === "exact",
    };
    request.done = this.loop
      .run({ context, prompt, reply: prefill ? undefined : reply }, controller.signal, (job) => {
        request.job = job;
      })
      .catch((error) => {
        request.error = error;
      });
    return request;
  }

  step(): boolean {
    if (this.device.queue.length === 0) return false;
    this.loop.stepDone(this.device.runNext());
    this.audit();
    return true;
  }

  /** Runs steps until `isDone`, and says how many it took. */
  until(isDone: () => boolean): number {
    let steps = 0;
    for (; !isDone(); steps++) assert(this.step() && steps < 50_000, "the scheduler makes no progress");
    return steps;
  }

  drain(): void {
    this.until(() => this.device.queue.length === 0 && this.roster.jobs.length === 0);
  }

  async run(...args: Parameters<Harness["start"]>) {
    const request = this.start(...args);
    this.drain();
    await request.done;
    assert.equal(request.error, null);
    return request.job;
  }

  /** Counts every owner of every page and state afresh, and compares the pools' own counts. */
  audit(): void {
    if (this.loop.failure) throw this.loop.failure;
    const { blocks, pages, states, entries } = this.cache.memory;
    const [holds, keeps] = [new Int32Array(blocks.total), new Int32Array(blocks.total)];
    const owners = new Map([...states.live].map((state) => [state, { holds: 0, keeps: 0 }]));
    const keepStates = (saved) => {
      for (const state of saved.values()) if (state.alive) owners.get(state).keeps++;
    };
    for (const entry of entries) {
      if (entry instanceof TreeNode) {
        keeps[entry.page]++;
        keepStates(entry.states);
      } else if (entry instanceof CacheContext) {
        for (const page of [...entry.previous.pages, ...entry.previous.origins.values()]) keeps[page]++;
        keepStates(entry.previous.states);
      }
    }
    for (const { sequence } of this.roster.running) {
      for (const page of sequence.pages.held) holds[page]++;
      keepStates(sequence.states);
      for (const state of [sequence.running, ...sequence.gaps.map((gap) => gap.state)]) {
        if (state instanceof State) owners.get(state).holds++;
      }
    }
    assert.deepEqual([pages.holds, pages.keeps], [holds, keeps]);
    for (const [state, counted] of owners) {
      assert(state.holds === counted.holds && state.keepers.length === counted.keeps);
      assert(counted.holds + counted.keeps > 0);
    }
    const pageIds: number[] = [];
    for (let page = 0; page < holds.length; page++) if (holds[page] + keeps[page] > 0) pageIds.push(page);
    const ids = [...pageIds, ...[...states.live].flatMap((state) => state.ids)];
    assert.equal(new Set(ids).size, ids.length, "a block has two uses");
    assert.equal(blocks.free, blocks.total - ids.length);

    const stats = this.cache.memory.stats();
    const heldPages = pageIds.filter((page) => holds[page] > 0).length;
    const heldStates = [...states.live].filter((state) => state.holds > 0).length;
    assert.deepEqual(
      [stats.pages.held, stats.pages.evictable, stats.states.held, stats.states.evictable],
      [heldPages, pageIds.length - heldPages, heldStates, states.live.size - heldStates],
    );
    assert.equal(blocks.available, blocks.deviceSlots - heldPages - heldStates * states.blocksEach);
  }
}
