// The CPU's products with coded weights, against the same random weights in bf16.
import { afterEach, describe, expect, test, vi } from "vitest";
import { DeviceProbe } from "../../ts/device/probe.js";
import { rowError } from "../../ts/device/self-check/trace.js";
import { encode } from "../../ts/device/step.js";
import { parseConfig } from "../../ts/model/config.js";
import { weightBytes } from "../../ts/model/cost.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { quantized, withFormats } from "../../ts/model/weight-formats.js";
import { randomIds } from "../support/random.js";
import { some } from "../support/size.js";

const { config } = parseConfig("m", {
  ...{ model_type: "qwen2", num_hidden_layers: 1, vocab_size: 300, hidden_size: 544, intermediate_size: 96 },
  ...{ num_attention_heads: 2, num_key_value_heads: 1, head_dim: 48 },
});
const capacity = { blocks: 4, hostBlocks: 0, rows: 256, lanes: 1, tableEntries: 64, sampledTokens: 300 };
const tokens = Int32Array.from(randomIds(203, 1));

/** The residual of all tokens, computed so many at a time. */
function residual(model, chunks = [tokens.length], threads = 1) {
  return new DeviceProbe("cpu", threads).use(model, capacity, undefined, async (device) => {
    const values = [];
    let start = 0;
    for (const rows of chunks) {
      const segments = [{ start, end: start + rows, decodes: false, state: null, saves: [] }];
      const work = [{ lane: 0, table: Int32Array.of(0, 1, 2, 3), tokens, segments, sample: null }];
      await device.run([encode({ transfers: [], moves: [], work })]);
      values.push(Buffer.from(device.residual().buffer));
      start += rows;
    }
    return {
      residual: new Float32Array(new Uint8Array(Buffer.concat(values)).buffer),
      width: config.hiddenSize,
    };
  });
}

const known = new Map();

/** The residual of one batch, computed once for all the tests that compare with it. */
async function residualWith(isa, format) {
  const key = `${isa} ${format}`;
  vi.stubEnv("CLM_CPU_ISA", isa);
  if (!known.has(key))
    known.set(key, await residual(format === "bf16" ? config : withFormats(config, () => format)));
  return known.get(key);
}

function runs(isa) {
  vi.stubEnv("CLM_CPU_ISA", isa);
  try {
    return Boolean(new DeviceProbe("cpu", 1));
  } catch {
    return false;
  } finally {
    vi.unstubAllEnvs();
  }
}
afterEach(() => vi.unstubAllEnvs());

/** Of a row's length: about one and a half times what rounding to each format costs. */
const TOLERANCES = {
  q4: 0.45,
  "q4-offset": 0.45,
  "q4-table": 0.5,
  q5: 0.22,
  "q5-offset": 0.22,
  q6: 0.11,
  q8: 0.045,
  wide: 0.045,
  fp8: 0.17,
};

const INSTRUCTION_SETS = ["portable", "avx2", "avx512", "avx512-bf16", "neon", "neon-dot"];

const runnable = INSTRUCTION_SETS.filter(runs);
const FORMATS = Object.entries(TOLERANCES);

describe.each(runnable)("with %s", (isa) => {
  test.each(isa === runnable.at(-1) ? FORMATS : some(2, FORMATS))(
    "%s is near bf16, and a row does not depend on its batch",
    async (format, tolerance) => {
      const coded = withFormats(config, () => format);
      const plainest = await residualWith("portable", format);
      const whole = await residualWith(isa, format);
      const error = rowError(whole, await residualWith(isa, "bf16"));
      expect(error).toBeGreaterThan(tolerance / 10);
      expect(error).toBeLessThan(tolerance);
      expect(rowError(whole, plainest)).toBeLessThan(0.03);
      vi.stubEnv("CLM_CPU_ISA", isa);
      expect(await residual(coded, [1, 2, 3, 4, 5, 6, 7, 13, 162], 2)).toEqual(whole);
    },
  );
});

test("neighbours keep their own formats where they can, and else share one that holds both", async () => {
  const formats = { query: "q4-offset", key: "q4-offset", value: "q6", mlpGate: "q4", mlpUp: "q5-offset" };
  const mixed = withFormats(config, ({ role }) => formats[role] ?? "bf16");
  expect(mixed.formats).toEqual({
    "layers.0.mixer.input": [
      { rows: 144, format: "q4-offset" },
      { rows: 48, format: "q6" },
    ],
    "layers.0.mlp.gateUp": [{ rows: 192, format: "q5-offset" }],
  });
  const misfit = { ...config, formats: { "layers.0.mlp.down": [{ rows: 16, format: "q4" }] } };
  await expect(residual(misfit)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
});

test("the 27B takes about 27 GiB as int8 and 15 as int4", async () => {
  const { config: large } = await openCheckpoint("random:27B");
  const gibibytes = (model) => Math.round(weightBytes(model) / 2 ** 30);
  expect([large, quantized(large, "int8"), quantized(large, "int4")].map(gibibytes)).toEqual([50, 27, 15]);
});
