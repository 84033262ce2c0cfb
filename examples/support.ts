// What the examples share: their flags, a fresh workspace, and a line of progress for each command.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs, stripVTControlCharacters } from "node:util";
import { type AgentEvent, createEngine, openAICompatible } from "clm-engine";

/** The model that the flags name: on an endpoint if one is given, else embedded. */
export async function modelFromFlags() {
  const text = { type: "string" } as const;
  const { values } = parseArgs({ options: { model: text, endpoint: text, "api-key-env": text } });
  const { model = "HuggingFaceTB/SmolLM2-135M-Instruct", endpoint, "api-key-env": keyName } = values;
  if (!endpoint) return createEngine({ model });
  return openAICompatible({ baseURL: endpoint, model, apiKey: keyName && process.env[keyName] });
}

/** A new workspace that holds `files`, and a folder beside it for the run's record. */
export function prepare(files: Record<string, string>): { workspace: string; out: string } {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "clm-example-"));
  const workspace = path.join(root, "workspace");
  fs.mkdirSync(workspace);
  for (const [name, text] of Object.entries(files)) fs.writeFileSync(path.join(workspace, name), text);
  return { workspace, out: path.join(root, "run") };
}

/** Prints each command and each edit. */
export function onEvent(event: AgentEvent): void {
  if (event.type === "command") console.error(`$ ${stripVTControlCharacters(event.command).split("\n")[0]}`);
  if (event.type === "result" && event.edit?.outcome === "applied") {
    console.error(`  context edited: ${event.edit.before} -> ${event.edit.after} tokens`);
  }
}
