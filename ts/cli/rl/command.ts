import { Command } from "commander";
import { parseCount } from "../../support/arguments.js";
import { withSetOptions } from "../options/sets.js";
import { number, SETTING_OPTIONS, withConnectionOptions } from "../run/options.js";

/** Flags of `clm run` that training sets itself, or has no use for. */
const ABSENT = [
  "reuse",
  "temperature",
  "topP",
  "subagents",
  "seed",
  "prices",
  "endpoint",
  "apiKeyEnv",
  "extraBody",
];

/** Adds `clm rl`. */
export function register(program: Command): void {
  const command = program
    .command("rl")
    .description("train a model on its own rollouts, with GRPO")
    .requiredOption(
      "--out <folder>",
      "for rollouts, checkpoints and the report; repeat the command to resume",
    )
    .option("--export-only", "write one step's rollouts.jsonl and stop; needs no Python")
    .option("--json", "print the figures as JSON")
    .option("--quiet", "print no progress");
  withSetOptions(command)
    .optionsGroup("Rollouts:")
    .option("--train-steps <count>", "steps in all (default: 20)", parseCount)
    .option("--tasks-per-step <count>", "(default: 8)", parseCount)
    .option("--group-size <count>", "rollouts of each (default: 32)", parseCount)
    .option("--validate-every <steps>", "(default: 5)", parseCount)
    .option("--samples <count>", "rollouts of each held-out task (default: 4)", parseCount)
    .option("--success-score <score>", "the least that counts as a success (default: 1)", number)
    .option("--call-penalty <value>", "for a missing or malformed tool call (default: 0.1)", number)
    .option("--efficiency-weight <value>", "(default: 0.25)", number)
    .option("--shuffle-advantages", "a control: deal each group's advantages out at random")
    .option("--seed <number>", "fixes the split and the draws, from 0 to 9999 (default: 0)", number)
    .option("--concurrency <count>", "rollouts at once (default: 32)", parseCount)
    .optionsGroup("Demonstrations, where training tasks have them:")
    .option("--demonstration-passes <count>", "times that each is imitated; 0 for never (default: 1)", number)
    .option("--demonstration-rate <value>", "the learning rate while imitating (default: 1e-3)", number)
    .optionsGroup("Gradient step:")
    .option("--python <program>", "has torch, transformers, peft and accelerate (default: python3)")
    .option("--processes <count>", "one for each GPU (default: 1)", parseCount)
    .option("--learning-rate <value>", "(default: 3e-4, or the rate that the folder began with)", number)
    .option("--rank <count>", "of the LoRA adapter (default: 16)", parseCount)
    .option("--updates <count>", "optimizer steps that share a step's rollouts (default: 1)", parseCount)
    .option("--kl <weight>", "of the divergence from the base model (default: 0.01)", number)
    .option("--clip-low <value>", "(default: 0.2)", number)
    .option("--clip-high <value>", "(default: 0.28)", number)
    .option("--importance-cap <value>", "(default: 2)", number)
    .option("--precision <type>", "bfloat16 (default) or float32, for the frozen weights");
  command
    .optionsGroup("The agent:")
    .option("--skill <skill>", "a SKILL.md, its folder or a sentence, in place of the built-in skills")
    .option("--no-skill", "no advice on managing the context");
  for (const option of [...withConnectionOptions(new Command()).options, ...SETTING_OPTIONS]) {
    // A copy, because a group is written into the option, which other commands share.
    if (!ABSENT.includes(option.attributeName())) command.addOption(Object.create(option));
  }
  command.action(async (flags) => {
    process.exitCode = await (await import("./action.js")).run(flags);
  });
}
