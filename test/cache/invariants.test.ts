// Random edits, drafts, aborts, forks and pool sizes against everything that must always be true of the cache.
import fc from "fast-check";
import { expect, test } from "vitest";
import { reusePolicies } from "../../ts/cache/reuse/policy.js";
import { randomIds } from "../support/random.js";
import { sized } from "../support/size.js";
import { Harness } from "./harness.js";
import { scriptedDrafter } from "./scripted-drafter.js";
import { coldReply } from "./simulated-device.js";
import { watchStateOrder } from "./state-order.js";

const POLICIES = [
  reusePolicies.suffix,
  { ...reusePolicies.suffix, minSpanTokens: 16, headTokens: 0 },
  reusePolicies.exact,
  reusePolicies.none,
  { ...reusePolicies.suffix, minSpanTokens: 16, headTokens: 3, tailTokens: 2, maxSpans: 2 },
  { ...reusePolicies.paper, minSpanTokens: 16, tailTokens: 4 },
];

const index = fc.nat(99);
const edit = fc.record({
  kind: fc.constantFrom("append", "append", "replace", "remove", "insert", "swap", "tweak", "copy", "adopt"),
  at: index,
  other: index,
  seed: fc.nat(12),
  length: fc.integer({ min: 1, max: 45 }),
});
const action = fc.record({
  kind: fc.constantFrom(...Array(7).fill("ask"), "abort", "abort", "fork", "forget", "close"),
  who: index,
  prefill: fc.constantFrom(null, null, null, null, "plain", "exact"),
  edits: fc.array(edit, { maxLength: 3 }),
  maxTokens: fc.oneof(fc.integer({ min: 1, max: 6 }), fc.integer({ min: 30, max: 60 })),
  stopAfter: fc.integer({ min: 1, max: 200 }),
  steps: fc.oneof(fc.nat(2), fc.nat(6), fc.nat(30)),
});
const scenario = fc.record({
  pageTokens: fc.constantFrom(4, 8),
  originRatio: fc.constantFrom(2, 8),
  poolTokens: fc.oneof(fc.integer({ min: 70, max: 400 }), fc.constant(3000)),
  stateBlocks: fc.constantFrom(0, 0, 1, 3, 7),
  states: fc.oneof(fc.integer({ min: 1, max: 6 }), fc.constant(40)),
  hostBlocks: fc.constantFrom(0, 0, 2, 20, 300),
  queuesLongSteps: fc.boolean(),
  rows: fc.oneof(fc.integer({ min: 5, max: 40 }), fc.constant(500)),
  lanes: fc.oneof(fc.integer({ min: 1, max: 6 }), fc.constant(24)),
  drafts: fc.boolean(),
  header: fc.constantFrom(0, 3, 12),
  contexts: fc.array(
    fc.record({ policy: index, namespace: fc.constantFrom(undefined, "a", "a", "b", "b", "c") }),
    {
      minLength: 2,
      maxLength: 8,
    },
  ),
  actions: fc.array(action, { minLength: 10, maxLength: 50 }),
});

function applyEdit(messages, { kind, at, other, seed, length }, people) {
  const [i, j] = [at % messages.length, other % messages.length];
  const fresh = randomIds(length, seed, 50);
  if (kind === "append") return [...messages, fresh];
  if (kind === "replace") return messages.with(i, fresh);
  if (kind === "insert") return messages.toSpliced(i, 0, fresh);
  if (kind === "copy") return messages.toSpliced(i, 0, messages[j]);
  if (kind === "swap") return messages.with(i, messages[j]).with(j, messages[i]);
  if (kind === "tweak") return messages.with(i, messages[i].with(other % messages[i].length, seed));
  if (kind === "adopt") return people[at % people.length].messages;
  return messages.length > 1 ? messages.toSpliced(i, 1) : messages;
}

async function play(setup, seen) {
  const { pageTokens, stateBlocks, hostBlocks, rows, lanes, queuesLongSteps } = setup;
  const pages = Math.ceil(setup.poolTokens / pageTokens);
  const blocks = pages + setup.states * stateBlocks;
  const harness = new Harness(
    { pageTokens, originsPerPage: pageTokens * setup.originRatio, stateBlocks, blocks, hostBlocks },
    { rows, shortRows: Math.ceil(rows / 2), pairs: 40 * rows, freeRows: 3, lanes, queuesLongSteps },
    setup.drafts ? scriptedDrafter(stateBlocks > 0) : null,
  );
  const { cache } = harness;
  if (stateBlocks > 0) watchStateOrder(cache);
  const person = (context, messages, tainted = false) => ({ context, messages, tainted, request: null });
  const opening = [0, 1, 2, 3].map((seed) => randomIds(20 + seed, 100 + seed, 50));
  const people = setup.contexts.map(({ policy, namespace }) =>
    person(cache.open(POLICIES[policy % POLICIES.length], namespace), opening),
  );

  async function settle(who) {
    const { request } = who;
    if (!request) return;
    harness.until(() => !harness.roster.jobs.includes(request.job));
    await request.done;
    who.request = null;
    if (request.error) {
      expect(request.error.code).toBe("ABORTED");
      who.tainted ||= who.context.policy.maxSpans > 0;
      seen.aborts++;
      return;
    }
    const { usage, exact } = request.job;
    if (request.prefill) {
      if (request.prefill === "exact") {
        expect(exact).toBe(true);
        expect(who.context.previous?.exactLength).toBe(who.context.previous?.tokens.length);
        seen.exactPrefills++;
      }
      who.tainted = !exact;
      return;
    }
    expect(harness.device.contexts.get(request.seed)).toEqual(request.prompt);
    expect(usage.prefixTokens + usage.movedTokens + usage.computedTokens).toBe(request.prompt.length);
    if (exact)
      expect(request.reply).toEqual(
        coldReply(request.prompt, request.seed, request.reply.length, stateBlocks > 0),
      );
    if (usage.movedTokens > 0) expect(exact).toBe(false);
    // Moved state comes only from the context's own past, and never to one that did not ask for it.
    if (!exact) expect(who.context.policy.maxSpans > 0 && (who.tainted || request.hadText)).toBe(true);
    who.tainted ||= !exact;
    seen.moves += Math.sign(usage.movedTokens);
    seen.prefixes += Math.sign(usage.prefixTokens);
    who.messages = [...who.messages, request.reply];
  }

  for (const { kind, who: pick, edits, maxTokens, stopAfter, prefill, steps } of setup.actions) {
    const who = people[pick % people.length];
    if (kind === "abort") who.request?.controller.abort();
    harness.audit();
    await settle(who);
    if (kind === "fork" && people.length < 9)
      people.push(person(cache.fork(who.context), who.messages, who.tainted));
    if (kind === "forget") cache.forget(who.context);
    if (kind === "forget") who.tainted = false;
    if (kind === "close" && people.length > 1) cache.close(people.splice(people.indexOf(who), 1)[0].context);
    if (kind === "ask") {
      for (const change of edits) who.messages = applyEdit(who.messages, change, people);
      const room = Math.min(220, pages * pageTokens - maxTokens);
      while (who.messages.flat().length > room) {
        who.messages =
          who.messages.length > 1 ? who.messages.toSpliced(1, 1) : [who.messages[0].slice(0, room)];
      }
      const hadText = who.context.previous !== null;
      who.request = Object.assign(
        harness.start(who.context, who.messages, { maxTokens, stopAfter, prefill, header: setup.header }),
        {
          hadText,
          prefill,
        },
      );
    }
    for (let i = 0; i < steps; i++) harness.step();
    harness.audit();
  }

  for (const who of people) await settle(who);
  harness.drain();
  seen.transfers += harness.device.transfers;
  seen.accepted += harness.roster.totals.acceptedTokens;
  seen.preemptions += harness.roster.totals.preemptions;
  for (const { context } of people) cache.close(context);
  harness.audit();
  if (setup.contexts.some(({ namespace }) => namespace)) cache.clear();
  for (const stats of Object.values(cache.memory.stats())) {
    expect(stats).toMatchObject({ free: stats.total, spilled: 0 });
  }
  seen.waves += harness.device.rows.filter((rows) => rows === 0).length;
}

test("every request gets its own text, exact replies equal cold ones, no state goes backwards, and all memory has known owners", async () => {
  const seen = {
    moves: 0,
    prefixes: 0,
    aborts: 0,
    preemptions: 0,
    transfers: 0,
    waves: 0,
    exactPrefills: 0,
    accepted: 0,
  };
  const RUNS = sized(60, 250);
  await fc.assert(
    fc.asyncProperty(scenario, (setup) => play(setup, seen)),
    { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? RUNS), endOnFailure: true },
  );
  for (const count of Object.values(seen)) expect(count).toBeGreaterThan(0.08 * RUNS);
});
