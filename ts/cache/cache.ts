import { commonLength } from "../support/common-length.js";
import { CacheContext } from "./context.js";
import { type CacheGeometry, Memory } from "./memory/memory.js";
import type { CachedText } from "./memory/text.js";
import { PrefixTree } from "./prefix-tree.js";
import { Replies } from "./replies.js";
import { type Layout, layOut, peakBlocks } from "./reuse/layout.js";
import { type Plan, type Prompt, planReuse } from "./reuse/planner.js";
import type { ReusePolicy } from "./reuse/policy.js";
import { Sequence } from "./sequence.js";

/** How a request would run. It holds nothing, and is good only until the cache next changes. */
export interface Offer {
  plan: Plan;
  layout: Layout;
  /** The most blocks that it would pin, beside those that are pinned now. */
  blocks: number;
}

/** Decides what every context keeps and reuses. It deals in block numbers, never in tensors. */
export class Cache {
  readonly memory: Memory;
  readonly replies = new Replies();
  readonly #tree: PrefixTree;
  #privateNamespaces = 0;

  constructor(geometry: CacheGeometry) {
    this.memory = new Memory(geometry);
    this.#tree = new PrefixTree(this.memory);
  }

  open(policy: ReusePolicy, namespace?: string): CacheContext {
    const named = namespace !== undefined;
    const key = named ? `named ${namespace}` : `private ${this.#privateNamespaces++}`;
    return new CacheContext(this.memory, policy, key, named);
  }

  fork(parent: CacheContext): CacheContext {
    const child = new CacheContext(this.memory, parent.policy, parent.namespace, parent.named);
    child.lastNode = parent.lastNode;
    this.#tree.use(child, child.lastNode);
    if (parent.previous) child.keep(parent.previous);
    return child;
  }

  /** Drops the context's moved state, and every reply and shared entry that no other open context has. */
  forget(context: CacheContext): void {
    this.#leave(context, true);
  }

  /** What the context shared in a named namespace stays for those that come later. */
  close(context: CacheContext): void {
    context.closed = true;
    this.#leave(context, !context.named);
  }

  /** Drops every entry. No request may be running. */
  clear(): void {
    for (const entry of this.memory.entries) entry.evict();
    this.replies.clear();
  }

  plan(context: CacheContext, prompt: Prompt, policy = context.policy): Plan {
    const previous = policy.prefix && !prompt.exact ? context.previous : null;
    const unedited =
      previous?.settled !== undefined && commonLength(previous.tokens, prompt.tokens) >= previous.settled;
    return planReuse(prompt, unedited ? { ...policy, maxSpans: 0 } : policy, {
      shared: this.#tree.match(context.namespace, policy.prefix ? prompt.tokens : new Int32Array(0)),
      previous,
      stateful: this.memory.stateful,
    });
  }

  /** The plan that reuses most and would fit an empty device. A pool too small for a move recomputes. */
  offer(context: CacheContext, prompt: Prompt): Offer {
    const { memory } = this;
    for (let policy = context.policy; ; ) {
      const plan = this.plan(context, prompt, policy);
      const layout = layOut(plan, memory.geometry);
      if (peakBlocks(layout, memory, false) <= memory.blocks.deviceSlots) {
        return { plan, layout, blocks: peakBlocks(layout, memory, true) };
      }
      if (!policy.prefix) throw new Error("A request is larger than the pool.");
      policy = { ...policy, maxSpans: plan.spans.length >> 1, prefix: plan.spans.length > 0 };
    }
  }

  /** Takes up an offer whose blocks are available. */
  admit(context: CacheContext, prompt: Prompt, { plan, layout }: Offer): Sequence {
    const sequence = new Sequence(this.memory, context.policy, prompt, plan, layout);
    // Until an exact prefill has finished, the context's next call answers from the old text.
    if (!prompt.exact) context.evict();
    return sequence;
  }

  /** Offers the exact part of a running sequence to its namespace. */
  share(context: CacheContext, sequence: Sequence): CachedText {
    const text = sequence.text();
    if (context.policy.prefix) context.lastNode = this.#tree.insert(context, text);
    return text;
  }

  /** Ends a sequence, whether finished, cancelled or preempted, and keeps what it computed and moved. */
  retire(context: CacheContext, sequence: Sequence): void {
    sequence.finish();
    const text = this.share(context, sequence);
    if (context.policy.prefix && context.policy.maxSpans > 0) {
      if (!sequence.prompt.exact) context.keep(text);
      else if (sequence.rowsLeft === 0) context.keep({ ...text, settled: sequence.tail });
    }
    sequence.release();
  }

  #leave(context: CacheContext, erase: boolean): void {
    context.evict();
    context.lastNode = null;
    this.#tree.leave(context, erase);
    if (erase) this.replies.forget(context);
  }
}
