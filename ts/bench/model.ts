// Whole-model prefill and decode, through the public API.
import type { Engine } from "../engine/engine.js";
import { Random } from "../random.js";
import { median } from "../statistics.js";

export interface ModelSettings {
  lengths: number[];
  batches: number[];
  /** Decoding steps that are timed. */
  reply: number;
  runs: number;
}

export interface ModelRow {
  length: number;
  batch: number;
  /** Over the whole batch. */
  prefillTokensPerSecond: number;
  decodeTokensPerSecond: number;
}

async function measureOnce(
  engine: Engine,
  length: number,
  batch: number,
  reply: number,
  run: number,
): Promise<[number, number]> {
  const random = new Random("model", length, batch, run);
  const prompts = Array.from({ length: batch }, () =>
    Int32Array.from({ length }, () => random.below(engine.info.vocabSize)),
  );
  const contexts = prompts.map(() => engine.createContext());
  const timeAll = async (maxTokens: number, extra: number[]): Promise<number> => {
    const start = performance.now();
    await Promise.all(
      contexts.map((context, i) =>
        context.complete({
          prompt: Int32Array.from([...prompts[i], ...extra]),
          maxTokens,
          temperature: 0,
          ignoreEos: true,
        }),
      ),
    );
    return (performance.now() - start) / 1000;
  };
  const prefill = await timeAll(1, []);
  // The prompts are now cached, so every step of this is one token for each context.
  const decode = await timeAll(reply, [0]);
  await Promise.all(contexts.map((context) => context.close()));
  return [(batch * length) / prefill, (batch * reply) / decode];
}

/** Points that the model's positions or the cache cannot hold are left out, and `say` names them. */
export async function measureModel(
  engine: Engine,
  { lengths, batches, reply, runs }: ModelSettings,
  say: (progress: string) => void,
): Promise<ModelRow[]> {
  const { cacheBytes, pageBytes, stateBytes, maxContextTokens } = engine.info;
  await measureOnce(engine, Math.min(64, maxContextTokens >> 1), 1, 4, 0);
  const rows: ModelRow[] = [];
  for (const length of lengths) {
    for (const batch of batches) {
      const needed = batch * ((2 + (length + reply) / 64) * pageBytes + 2 * stateBytes);
      const fits = length + reply < maxContextTokens && needed <= cacheBytes * (stateBytes > 0 ? 0.4 : 1);
      say(
        `${batch} x ${length} tokens${fits ? "" : ": skipped, since the context or the cache is too small"}`,
      );
      if (!fits) continue;
      const rates: [number, number][] = [];
      for (let run = 1; run <= runs; run++) rates.push(await measureOnce(engine, length, batch, reply, run));
      const [prefillTokensPerSecond, decodeTokensPerSecond] = [0, 1].map((i) =>
        median(rates.map((pair) => pair[i])),
      );
      rows.push({ length, batch, prefillTokensPerSecond, decodeTokensPerSecond });
    }
  }
  return rows;
}
