// The cases of clm_compare, plain or under compute-sanitizer.
import { type Exit, launch } from "./process.js";

export interface Outcome {
  name: string;
  passed: boolean;
  /** Of the process that ran it, which may have run others. */
  seconds: number;
  output: string;
}

/** One process's worth of checks. */
export type Task = () => Promise<Outcome[]>;

// Some cases make allocations fail on purpose.
const SANITIZER = "compute-sanitizer --report-api-errors no --error-exitcode 1".split(" ");

/** What runs the program, and what it must print to count as clean. */
export const TOOLS = {
  case: { prefix: [], clean: /^/ },
  memcheck: { prefix: [...SANITIZER, "--tool", "memcheck"], clean: /ERROR SUMMARY: 0 errors/ },
  racecheck: {
    // cuBLASLt's kernels are not ours to check.
    prefix: [...SANITIZER, "--tool", "racecheck", "--kernel-name", "kns=clm"],
    clean: /RACECHECK SUMMARY: 0 hazards displayed \(0 errors, 0 warnings\)/,
  },
};
export type Tool = keyof typeof TOOLS;

export async function listCases(program: string): Promise<string[]> {
  const { ok, output } = await launch({ command: [program, "--list"], timeoutSeconds: 30 });
  if (!ok || output === "") throw new Error(`${program} lists no cases.\n${output}`);
  return output.split("\n");
}

/** Whether a process shows that a case passed. A sanitizer's report may belong to any case of the process. */
export function passedIn({ ok, output }: Exit, tool: Tool, name: string): boolean {
  const lines = output.split("\n");
  const explained = tool === "case" && lines.some((line) => line.startsWith("FAILED"));
  return (ok || explained) && TOOLS[tool].clean.test(output) && lines.includes(`ok      ${name}`);
}

/**
 * Deals the cases to `shards` processes, since starting CUDA takes longer than most cases do. A fault spoils
 * the rest of its process, so the cases that it leaves in doubt run again one by one. Only a case that the
 * program itself reported first, which nothing can have spoiled, fails without that.
 */
export function caseTasks(
  program: string,
  tool: Tool,
  cases: string[],
  shards: number,
  timeoutSeconds: number,
  enqueue: (task: Task) => void,
): Task[] {
  const task =
    (names: string[]): Task =>
    async () => {
      const command = [...TOOLS[tool].prefix, program, ...(tool === "case" ? ["--twice"] : []), ...names];
      const exit = await launch({ command, timeoutSeconds });
      const firstFault = exit.output.split("\n").find((line) => line.startsWith("FAILED"));
      const outcomes = names.map((name) => ({ ...exit, name, passed: passedIn(exit, tool, name) }));
      const settled = outcomes.filter(
        ({ name, passed }) =>
          passed || names.length === 1 || exit.timedOut || firstFault?.startsWith(`FAILED  ${name}: `),
      );
      for (const outcome of outcomes) if (!settled.includes(outcome)) enqueue(task([outcome.name]));
      return settled.map(({ name, ...rest }) => ({ ...rest, name: `${tool}: ${name}` }));
    };
  return Array.from({ length: Math.min(shards, cases.length) }, (_, shard) =>
    task(cases.filter((_, index) => index % shards === shard)),
  );
}
