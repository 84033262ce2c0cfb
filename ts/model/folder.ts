// Opens a folder in the layout of transformers.
import { join } from "node:path";
import { ClmError } from "../support/errors.js";
import { withStoredFormats } from "./binding.js";
import { parseConfig } from "./config.js";
import { FILES, notFound, readJson } from "./files.js";
import { DEFAULT_SCHEME } from "./formats/quantization.js";
import { listMtpShards, listShards } from "./formats/shards.js";
import { readTensors, resolveTying } from "./formats/tensors.js";
import { withFormatsAndMtp } from "./mtp.js";
import { type OpenSource, openLocal } from "./source.js";
import type { Checkpoint, OpenOptions } from "./types.js";

/** Without `options.weights`, `open` may give files that are still on the hub. */
export async function openFolder(
  name: string,
  folder: string,
  options: OpenOptions,
  open: OpenSource = openLocal,
): Promise<Checkpoint> {
  const configJson = await readJson(join(folder, FILES.config));
  if (configJson === undefined) throw notFound(`${folder} has no ${FILES.config}`);
  const { scheme, ...parsed } = parseConfig(name, configJson, await readJson(join(folder, FILES.generation)));
  const isTrained = (configJson as { trained_by_clm?: unknown }).trained_by_clm === true;
  const settings = { ...parsed, ...(isTrained && { trained: isTrained }) };
  const wanted = options.weights !== false;
  const withTensors = async (): Promise<Checkpoint> => {
    const found = await readTensors(
      folder,
      await listShards(folder),
      settings.config,
      scheme ?? DEFAULT_SCHEME,
      open,
    );
    const { config, tensors } = await resolveTying(found, settings.config, wanted);
    return withFormatsAndMtp({ name, folder, ...settings, config, tensors }, options, async () => {
      const shards = await listMtpShards(folder);
      const own = await readTensors(
        folder,
        shards,
        config,
        scheme ?? DEFAULT_SCHEME,
        open,
        config.layers.length,
      );
      return [...own].map(([name, tensor]) => ({ ...tensor, name }));
    });
  };
  if (wanted) return withTensors();
  const bare = withStoredFormats({ name, folder, ...settings, tensors: null }, options);
  const admitted = (checkpoint: Checkpoint): Checkpoint => {
    options.admit?.(checkpoint.config);
    return checkpoint;
  };
  if (!scheme) return admitted(bare);
  // Only the headers tell the formats. Weights that are absent or damaged matter once they are wanted.
  return withTensors().then(admitted, (error) => {
    if (error instanceof ClmError && error.code === "INVALID_CHECKPOINT") return bare;
    throw error;
  });
}
