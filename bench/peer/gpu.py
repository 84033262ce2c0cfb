"""Times the peers of `npm run bench:gpu`. bench/gpu/sections.ts gives the work, and figures.ts the output."""

import argparse
import functools
import importlib.util
import itertools
import json
import math
import os
import statistics
import time
from collections.abc import Callable

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Calls rotate among inputs of this size in all, so that none finds its data in the L2 cache.
COLD_BYTES = 2**28
LEAST_CALLS, MOST_CALLS = 4, 128
BURSTS, BURST_SECONDS = 5, 0.05
HAS_FLA = importlib.util.find_spec("fla") is not None
DEVICE = os.environ.get("CLM_PEER_DEVICE", "cuda")
ON_GPU = DEVICE != "cpu"

Call = Callable[[], object]


def emit(table: str, **row: object) -> None:
    print(json.dumps({"table": table, "row": row}), flush=True)


def noise(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def clock() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(call: Call, count: int) -> float:
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def time_kernel(peer: str, case: dict, make_call: Callable[[dict], Call]) -> None:
    """Replays a CUDA graph of many calls, as the engine's own kernels are timed."""
    count = min(MOST_CALLS, max(LEAST_CALLS, math.ceil(COLD_BYTES / case["bytes"]))) if ON_GPU else 1
    try:
        calls = [make_call(case) for _ in range(count)]

        def run_all() -> None:
            for call in calls:
                call()

        run_all()
        replay = run_all
        if ON_GPU:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                run_all()
            replay = graph.replay
        replay()
        burst = math.ceil(BURST_SECONDS / seconds_of(replay, 2))
        seconds = statistics.median(seconds_of(replay, burst) for _ in range(BURSTS)) / count
        emit("peerKernels", peer=peer, **case["label"], microseconds=1e6 * seconds, source="measured")
    except Exception as error:
        emit("omitted", what=", ".join([peer, *case["label"].values()]), reason=repr(error))


def attention_call(case: dict) -> Call:
    batch, rows, size = case["batch"], case["rows"], case["headSize"]
    assert rows == 1 or case["past"] == 0, "`is_causal` aligns its mask with the first key"
    query = noise(batch, case["queryHeads"], rows, size)
    key, value = (noise(batch, case["kvHeads"], case["past"] + rows, size) for _ in range(2))
    attend = functional.scaled_dot_product_attention
    return lambda: attend(query, key, value, is_causal=rows > 1, enable_gqa=True)


def time_attention(cases: list[dict]) -> None:
    backends = {"Flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for name, backend in backends.items():
        with sdpa_kernel(backend):
            for case in cases:
                time_kernel(f"PyTorch {name}", case, attention_call)


def deltanet_call(case: dict) -> Call:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

    batch, rows, heads = case["batch"], case["rows"], case["valueHeads"]
    return functools.partial(
        chunk_gated_delta_rule if rows > 1 else fused_recurrent_gated_delta_rule,
        q=noise(batch, rows, case["keyHeads"], case["keySize"]),
        k=noise(batch, rows, case["keyHeads"], case["keySize"]),
        v=noise(batch, rows, heads, case["valueSize"]),
        g=functional.logsigmoid(3 + noise(batch, rows, heads, dtype=torch.float32)),
        beta=noise(batch, rows, heads).sigmoid(),
        initial_state=noise(batch, heads, case["keySize"], case["valueSize"], dtype=torch.float32),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )


def time_deltanet(cases: list[dict]) -> None:
    if not HAS_FLA:
        return emit("omitted", what="fla-core", reason="It is not installed.")
    for case in cases:
        time_kernel("fla-core", case, deltanet_call)


def generate(model: torch.nn.Module, batch: int, length: int, reply: int) -> tuple[float, float]:
    """Tokens a second of a prefill and of greedy decoding, without the overhead of `model.generate`."""
    tokens, cache = torch.randint(model.config.vocab_size, (batch, length), device=DEVICE), None
    times = []
    for steps in (1, reply):
        start = clock()
        for _ in range(steps):
            output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
        times.append(clock() - start)
    return batch * length / times[0], batch * reply / times[1]


def time_transformers(work: dict) -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(work["folder"], dtype=torch.bfloat16).to(DEVICE).eval()
    label = {"peer": "transformers, " + ("with" if HAS_FLA else "without") + " fla", "shape": work["shape"]}
    for batch, length, reply, runs in work["points"]:
        generate(model, batch, length, reply)
        rates = zip(*(generate(model, batch, length, reply) for _ in range(runs)), strict=True)
        prefill, decode = map(statistics.median, rates)
        figures = {"prefillTokensPerSecond": prefill, "decodeTokensPerSecond": decode}
        emit("peerModels", **label, batch=batch, length=length, **figures, source="measured")


def compile_share(kind: str, work: dict | list[dict], index: int, shares: int) -> None:
    """Builds one in `shares` of the autotuner's candidates, by running each once on a small input."""
    import triton.testing

    turns = itertools.cycle(range(shares))

    def build_only(call: Call, **_: object) -> list[float]:
        if next(turns) != index:
            return [math.inf] * 3
        call()
        return [0.0] * 3

    triton.testing.do_bench = build_only
    os.environ["FLA_CACHE_RESULTS"] = "0"  # These are no timings.
    if kind == "deltanet":
        for case in work:
            deltanet_call({**case, "batch": min(case["batch"], 16), "rows": min(case["rows"], 256)})()
        return

    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(work["folder"])
    config.num_hidden_layers, config.layer_types, config.vocab_size = 4, config.layer_types[:4], 512
    generate(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(DEVICE).eval(), 1, 256, 2)


PEERS = {"attention": time_attention, "deltanet": time_deltanet, "transformers": time_transformers}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=PEERS)
    parser.add_argument("work", type=json.loads)
    parser.add_argument("--compile", nargs=2, type=int, metavar=("INDEX", "SHARES"))
    flags = parser.parse_args()
    if flags.compile and not HAS_FLA:
        return
    # Left on, cuDNN would compile attention anew for each length that `transformers` decodes at.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if HAS_FLA:
        import triton.testing

        # The autotuner would give each candidate 125 ms.
        triton.testing.do_bench = functools.partial(triton.testing.do_bench, warmup=3, rep=15)
    if flags.compile:
        compile_share(flags.kind, flags.work, *flags.compile)
    else:
        PEERS[flags.kind](flags.work)


if __name__ == "__main__":
    main()
