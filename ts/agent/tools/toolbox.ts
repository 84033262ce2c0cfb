import { z } from "zod";
import { ClmError } from "../../support/errors.js";
import { validate } from "../../support/validate.js";
import type { Tool } from "../../text/chat.js";
import { MALFORMED_KEY } from "../context/turns.js";
import { type ArgumentCheck, argumentCheck } from "./arguments.js";
import { jsonFault } from "./malformed.js";

/** A tool of your own, offered beside `bash`. It runs in this process, outside the sandbox. */
export interface AgentTool {
  name: string;
  description: string;
  /** A JSON Schema for the arguments. They are checked against it before `run` is called. */
  parameters: Record<string, unknown>;
  /** A string is the result as it stands, anything else goes as JSON, and an error is shown to the model. */
  run(args: Record<string, unknown>, context: { signal: AbortSignal; workspace: string }): unknown;
}

const BASH: Omit<AgentTool, "run"> = {
  name: "bash",
  description: "Run a bash command and return its output.",
  parameters: { type: "object", properties: { command: { type: "string" } }, required: ["command"] },
};

const schema = z.array(
  z.object({
    name: z.string().regex(/^[\w-]{1,64}$/),
    description: z.string(),
    parameters: z.record(z.string(), z.unknown()),
    run: z.function(),
  }),
);

/** The tools of a run: `bash`, the strategy's, then the caller's. */
export class Toolbox {
  readonly definitions: Tool[] = [];
  readonly #checks = new Map<string, ArgumentCheck>();

  constructor(
    private readonly own: readonly AgentTool[] = [],
    ofStrategy: readonly Omit<AgentTool, "run">[] = [],
  ) {
    validate(schema, own, "tools");
    for (const { name, description, parameters } of [BASH, ...ofStrategy, ...own]) {
      if (this.#checks.has(name)) throw new ClmError("INVALID_ARGUMENT", `Two tools are named ${name}.`);
      try {
        this.#checks.set(name, argumentCheck(parameters));
      } catch (cause) {
        const message = `The parameters of the tool ${name} cannot be checked: ${(cause as Error).message}`;
        throw new ClmError("INVALID_ARGUMENT", message, { cause });
      }
      this.definitions.push({ type: "function", function: { name, description, parameters } });
    }
  }

  /**
   * Whether these are the tools that a run recorded. Ours go by name alone, since a release may reword them.
   * An MCP server may list its own in any order.
   */
  matches(recorded: readonly Tool[]): boolean {
    const spell = (tools: readonly Tool[]) =>
      tools
        .map((tool) => JSON.stringify(this.find(tool.function.name) ? tool : tool.function.name))
        .sort()
        .join();
    return spell(this.definitions) === spell(recorded);
  }

  /** The caller's tool of this name. */
  find(name: string): AgentTool | undefined {
    return this.own.find((tool) => tool.name === name);
  }

  /** Why a call cannot be run, in words for the model; null if it can. */
  fault(name: string, args: Record<string, unknown>): string | null {
    const check = this.#checks.get(name);
    if (!check)
      return `there is no tool named ${name}. The tools are: ${[...this.#checks.keys()].join(", ")}`;
    if (MALFORMED_KEY in args)
      return `its arguments are not one whole JSON object: ${jsonFault(String(args[MALFORMED_KEY])) ?? "write them again"}`;
    return check(args);
  }
}
