// Who gets a lane and memory, and who gives them up.
//
// A tenant that has clearly more of either gives way to one that has less. Nothing starves, by three rules: a
// tenant's oldest running job is never displaced for another's sake; the oldest of all is never preempted; and a
// job that does not fit and has been passed often enough makes the others wait.
import { commonLength } from "../support/common-length.js";
import type { Job, RunningJob } from "./job.js";
import type { Roster, Tenant } from "./roster.js";

/** A request waits for another's prompt if that saves it this many tokens. */
const WORTH_WAITING_TOKENS = 128;
/** How often other jobs may be admitted ahead of one that does not fit. */
const PATIENCE = 64;

/** What is known of a job that did not fit. */
interface Wait {
  passed: number;
  /** The blocks that were available when it last did not fit. Planning again is pointless until there are more. */
  refusedAt: number;
  /** Whether it has displaced others and still not fitted, as can happen when they share pages. */
  displacedInVain: boolean;
}

/** `later`: the job is better off waiting. `refused`: there is no room for it. */
export type Verdict = "admitted" | "later" | "refused";

export class Admission {
  readonly #waits = new WeakMap<Job, Wait>();
  /** The tenant at a standstill whose first job has been passed enough. No other is admitted before that job. */
  #overdue: Tenant | null = null;

  constructor(private readonly roster: Roster) {}

  /** Whether a job of `tenant` could get a lane. */
  hasLaneFor(tenant: Tenant): boolean {
    return this.roster.hasLane || this.#laneVictim(tenant) !== undefined;
  }

  /** Admits a waiting job, if room can fairly be made for it. */
  admit(job: Job): Verdict {
    const { roster } = this;
    const { blocks } = roster.cache.memory;
    const tenant = roster.tenantOf(job);
    const wait = this.#waits.get(job) ?? { passed: 0, refusedAt: -1, displacedInVain: false };
    if (blocks.available <= wait.refusedAt || this.#mustLetPass(job, tenant)) return "refused";
    // A move in waves needs the pages that it releases.
    for (const { sequence } of roster.running) if (!sequence.pages.whole) return "refused";
    if (!this.hasLaneFor(tenant)) return "refused";
    if (this.#gainsByWaiting(job)) return "later";

    for (let hasDisplaced = false; ; ) {
      const offer = roster.cache.offer(job.request.context, job.prompt);
      // A page for each running request keeps the newcomer from being preempted at once.
      const lacking = offer.blocks + roster.running.size - blocks.available;
      if (lacking <= 0 && roster.hasLane) {
        this.#waits.delete(job);
        this.#countPass(tenant);
        roster.admit(job, offer);
        return "admitted";
      }
      // Prefills go whether or not that is enough. They get no rows while a request waits, so they would never end.
      let victims = tenant === roster.background ? [] : this.#displaceable(roster.background).slice(0, 1);
      if (lacking <= 0) victims = [this.#laneVictim(tenant) as RunningJob];
      else if (victims.length === 0 && !wait.displacedInVain) {
        victims = this.#memoryVictims(tenant, offer.blocks, lacking);
        wait.displacedInVain = hasDisplaced && victims.length === 0;
        hasDisplaced = true;
      }
      if (victims.length === 0) {
        // Jobs that were admitted in this step can be displaced in the next, with no more blocks available.
        const isFinal = [...roster.running].every(({ sequence }) => sequence.pages.waves.length === 0);
        this.#waits.set(job, { ...wait, refusedAt: isFinal ? blocks.available : -1 });
        return "refused";
      }
      for (const victim of victims) roster.preempt(victim);
    }
  }

  /** Who gives way when a running job needs a page: a prefill, else the youngest of the tenant that pins most. */
  pageVictim(): RunningJob {
    const { background, running, active } = this.roster;
    if (background.running.length > 0) return background.running.at(-1) as RunningJob;
    const [oldest] = running;
    const youngest = [...active].sort((a, b) => b.blocks - a.blocks).map((tenant) => tenant.running.at(-1));
    return youngest.find((job) => job && job !== oldest) ?? oldest;
  }

  #isOverdue({ waiting }: Tenant): boolean {
    return (this.#waits.get(waiting[0])?.passed ?? 0) >= PATIENCE;
  }

  /** Whether another job has to be admitted before `job`. */
  #mustLetPass(job: Job, own: Tenant): boolean {
    if (this.#overdue && !this.#isOverdue(this.#overdue)) this.#overdue = null;
    if (this.#overdue) return job !== this.#overdue.waiting[0];
    return this.#isOverdue(own) && job !== own.waiting[0];
  }

  /** Notes an admission against the jobs that did not fit: its tenant's first, and those of tenants at a standstill. */
  #countPass(own: Tenant): void {
    const others = this.roster.contenders.filter((tenant) => tenant !== own && tenant.running.length === 0);
    this.#overdue = null;
    for (const tenant of [own, ...others]) {
      const wait = this.#waits.get(tenant.waiting[0]);
      if (wait) wait.passed++;
      if (tenant !== own && this.#isOverdue(tenant)) this.#overdue ??= tenant;
    }
  }

  /** The jobs of `tenant` that may be displaced, youngest first. One that has yet to move would lose its spans. */
  #displaceable(tenant: Tenant): RunningJob[] {
    const first = tenant === this.roster.background ? 0 : 1;
    return tenant.running
      .slice(first)
      .filter(({ sequence }) => sequence.pages.waves.length === 0)
      .reverse();
  }

  #laneVictim(own: Tenant): RunningJob | undefined {
    const { background, mostLanes: richest = own } = this.roster;
    if (own === background) return undefined;
    const isRicher = richest.running.length - 1 >= own.running.length + 1;
    return this.#displaceable(background)[0] ?? (isRicher ? this.#displaceable(richest)[0] : undefined);
  }

  /** Jobs that pin the `lacking` blocks and whose tenants would still pin as much as `own`; else none. */
  #memoryVictims(own: Tenant, wanted: number, lacking: number): RunningJob[] {
    const { background, active } = this.roster;
    if (own === background) return [];
    const floor = own.blocks + wanted;
    const victims: RunningJob[] = [];
    let freed = 0;
    for (const tenant of [...active].sort((a, b) => b.blocks - a.blocks)) {
      let spare = tenant.blocks - floor;
      for (const job of this.#displaceable(tenant)) {
        spare -= job.sequence.blocks;
        if (spare < 0) break;
        victims.push(job);
        // Its spare page goes with it.
        freed += job.sequence.blocks + 1;
        if (freed >= lacking) return victims;
      }
    }
    return [];
  }

  /** Whether a prompt that is being computed will soon share much of this job's. */
  #gainsByWaiting(job: Job): boolean {
    const { cache, running } = this.roster;
    const { context } = job.request;
    if (!context.policy.prefix) return false;
    for (const { request, sequence, decoding } of running) {
      const theirs = request.context;
      if (decoding || !sequence.exact || theirs.namespace !== context.namespace || !theirs.policy.prefix)
        continue;
      const common = commonLength(job.tokens, sequence.tokens);
      if (common < WORTH_WAITING_TOKENS) continue;
      // A prefill may never get there, and the rest of a prompt that has got there is not worth waiting for.
      if (!request.reply || sequence.computedUpTo >= common) cache.share(theirs, sequence);
      else if (common - cache.plan(context, job.prompt).prefix >= WORTH_WAITING_TOKENS) return true;
    }
    return false;
  }
}
