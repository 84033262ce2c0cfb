import { commonLength } from "../support/common-length.js";
import type { Entry, Memory } from "./memory/memory.js";
import { SavedStates, type State } from "./memory/states.js";
import type { CachedText, Match } from "./memory/text.js";

/** A context, as the tree knows it. */
export interface TreeUser {
  readonly namespace: string;
  /** Every node that the context's texts pass through. */
  readonly nodes: Set<TreeNode>;
}

/** Texts that part within this many tokens of each other count as parting at one place. */
const FORK_TOKENS = 16;

/** One page of exact text. Only a full page has children. */
export class TreeNode implements Entry {
  readonly children = new Set<TreeNode>();
  readonly users = new Set<TreeUser>();
  /** By position in the whole text. */
  readonly states = new SavedStates(() => this.tree.trim(this));
  usedAt = 0;

  constructor(
    readonly tree: PrefixTree,
    readonly namespace: string,
    readonly parent: TreeNode | null,
    public tokens: Int32Array,
    public page: number,
  ) {}

  evict(): void {
    if (this.tree.memory.pages.holds[this.page] === 0) this.tree.remove(this);
  }
}

/** Exact prefixes, page by page, shared by the contexts of one namespace. */
export class PrefixTree {
  readonly #roots = new Map<string, Set<TreeNode>>();

  constructor(readonly memory: Memory) {}

  /** The longest prefix of `tokens` that the namespace has, with every saved state along it. */
  match(namespace: string, tokens: Int32Array): Match {
    const { pageTokens } = this.memory.geometry;
    const pages: number[] = [];
    const states = new Map<number, State>();
    let [length, branches] = [0, 0];
    for (let level = this.#roots.get(namespace); level; ) {
      let best: TreeNode | null = null;
      let longest = 0;
      const partings: number[] = [];
      for (const node of level) {
        const common = commonLength(node.tokens, tokens, 0, length);
        for (const [position, state] of node.states) {
          if (position <= length + common && state.alive) states.set(position, state);
        }
        if (common > longest) [best, longest] = [node, common];
        if (common < node.tokens.length) partings.push(common);
      }
      branches = partings.filter((common) => common >= longest - FORK_TOKENS).length;
      if (best) pages.push(best.page);
      length += longest;
      level = longest === pageTokens ? best?.children : undefined;
    }
    return {
      tokens: tokens.subarray(0, length),
      pages,
      shifts: new Int32Array(0),
      origins: new Map(),
      states,
      exactLength: length,
      promptLength: length,
      branches,
    };
  }

  /** Shares the exact part of `text`, and returns its last node. A page with any moved state stays out. */
  insert(user: TreeUser, text: CachedText): TreeNode | null {
    const { pageTokens } = this.memory.geometry;
    const { tokens, exactLength } = text;
    const length = exactLength < tokens.length ? exactLength - (exactLength % pageTokens) : tokens.length;
    const path: TreeNode[] = [];
    for (let start = 0; start < length; start += pageTokens) {
      const piece = tokens.subarray(start, Math.min(length, start + pageTokens));
      path.push(this.#child(user, path.at(-1) ?? null, piece, text.pages[path.length]));
    }
    for (const [position, state] of text.states) {
      if (position > length) continue;
      this.memory.states.keep(path[Math.floor((position - 1) / pageTokens)].states, position, state);
    }
    const last = path.at(-1) ?? null;
    this.use(user, last);
    return last;
  }

  /** Records that `user` has the text that ends at `last`. Children go before parents in the queue. */
  use(user: TreeUser, last: TreeNode | null): void {
    for (let node = last; node; node = node.parent) {
      if (!this.memory.entries.has(node)) continue;
      node.users.add(user);
      user.nodes.add(node);
      this.memory.touch(node);
    }
  }

  /** Ends a context's use of the tree. With `erase`, what no other context uses is removed. */
  leave(user: TreeUser, erase: boolean): void {
    for (const node of user.nodes) {
      node.users.delete(user);
      user.nodes.delete(node);
      if (erase && node.users.size === 0) this.remove(node);
    }
  }

  /** Removes the pages up to `last` that no state follows: a hybrid could not resume after them. */
  trim(last: TreeNode): void {
    let node: TreeNode | null = last;
    for (; node && node.children.size === 0 && !node.states.anyAlive; node = node.parent) this.remove(node);
  }

  /** Removes a node with all that follows it. */
  remove(top: TreeNode): void {
    const level = top.parent?.children ?? this.#roots.get(top.namespace);
    level?.delete(top);
    if (!top.parent && level?.size === 0) this.#roots.delete(top.namespace);
    const doomed = [top];
    for (let node = doomed.pop(); node; node = doomed.pop()) {
      for (const child of node.children) doomed.push(child);
      for (const user of node.users) user.nodes.delete(node);
      this.memory.entries.delete(node);
      this.memory.pages.drop(node.page);
      this.memory.states.dropAll(node.states);
      node.children.clear();
      node.tokens = new Int32Array(0);
    }
  }

  #child(user: TreeUser, parent: TreeNode | null, piece: Int32Array, page: number): TreeNode {
    const level = parent?.children ?? this.#roots.get(user.namespace) ?? new Set();
    if (!parent) this.#roots.set(user.namespace, level);
    let shorter: TreeNode | null = null;
    for (const node of level) {
      if (commonLength(node.tokens, piece) < node.tokens.length) continue;
      if (node.tokens.length === piece.length) return node;
      // Growing another context's node would leave this text in it after a forget.
      if (node.users.size === (node.users.has(user) ? 1 : 0)) shorter = node;
    }
    this.memory.pages.keep(page);
    if (shorter) {
      this.memory.pages.drop(shorter.page);
      shorter.page = page;
      shorter.tokens = piece.slice();
      return shorter;
    }
    const node = new TreeNode(this, user.namespace, parent, piece.slice(), page);
    level.add(node);
    this.memory.touch(node);
    return node;
  }
}
