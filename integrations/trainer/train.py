"""One GRPO step on the rollouts that `clm rl` exports. docs/rl.md gives the format and the objective.

    python train.py --model BASE --rollouts FILE --out NEW [--previous OLD]
    accelerate launch --multi_gpu --num_processes 8 train.py ...

BASE is never changed. What is learnt lives in a float32 LoRA adapter, which passes from step to step with the
optimizer's state, so rounding the merged model to bfloat16 loses nothing for good.
"""

import argparse
import json
import os
import random
import re
import shutil
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AttentionInterface, AutoConfig
from transformers.utils.logging import disable_progress_bar

FORMAT_VERSION = 1
# The most rows in a pack. A longer segment goes alone, and recomputes its activations in the backward pass.
LONG_SEGMENT = 2048
# Positions whose logits exist at one time.
LOGIT_ROWS = 512
# Demonstrations in one update.
IMITATED_AT_ONCE = 2
# What transformers calls `attend_along_paths`.
ALONG_PATHS = "along_paths"


@dataclass
class Segment:
    tokens: Tensor
    # Where the generated tokens are. The fields below have one entry for each.
    places: Tensor
    advantages: Tensor
    sampled: Tensor
    # The trainer's own log-probabilities before this step's first update.
    old: Tensor | None = None
    rollout: str | None = None


@dataclass
class Pack:
    """Segments that take one forward pass, with one row for each token of a prefix that several share."""

    segments: list[Segment] = field(default_factory=list)
    # For each segment, the row of each token but its last, and how many of those rows came with it.
    paths: list[Tensor] = field(default_factory=list)
    added: list[int] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(self.added)

    def add(self, segment: Segment) -> bool:
        """False if there is no room. In sorted order, no segment shares more with it than the latest."""
        tokens, shared = segment.tokens[:-1], segment.tokens[:0]
        if self.segments:
            length = min(len(tokens), len(self.paths[-1]))
            agrees = tokens[:length] == self.segments[-1].tokens[:length]
            shared = self.paths[-1][: int(agrees.cumprod(0).sum())]
        end = self.size + len(tokens) - len(shared)
        if self.segments and end > LONG_SEGMENT:
            return False
        self.segments.append(segment)
        self.paths.append(torch.cat([shared, torch.arange(self.size, end, device=tokens.device)]))
        self.added.append(end - self.size)
        return True

    def rows(self) -> tuple[Tensor, Tensor]:
        """Each row's token, and its position in its segments."""
        tokens, positions = self.paths[0].new_empty(2, self.size)
        for segment, path in zip(self.segments, self.paths, strict=True):
            tokens[path], positions[path] = segment.tokens[:-1], torch.arange(len(path), device=path.device)
        return tokens, positions

    def branches(self) -> list[tuple[int, Tensor]]:
        return [(added, path) for added, path in zip(self.added, self.paths, strict=True) if added]


def parse_segment(line: bytes, device: torch.device) -> Segment:
    row = json.loads(line)
    if row["version"] != FORMAT_VERSION:
        raise ValueError(f"it has format {row['version']}, and this script reads format {FORMAT_VERSION}")
    columns = [
        torch.tensor(row[name], device=device) for name in ("tokens", "mask", "advantages", "logprobs")
    ]
    tokens, mask, advantages, sampled = columns
    if any(column.shape != tokens.shape for column in columns) or not mask.any() or mask[0]:
        raise ValueError("its arrays must have one length, with generated tokens after a prompt")
    places = mask.nonzero()[:, 0]
    return Segment(
        tokens, places, advantages[places].float(), sampled[places].float(), rollout=row.get("rollout")
    )


def read_segments(file: Path, device: torch.device) -> list[Segment]:
    segments = []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.decode("utf-8-sig").strip():
                    segments.append(parse_segment(line, device))
            except (KeyError, TypeError, ValueError, RuntimeError) as fault:
                raise SystemExit(f"Line {number} of {file} is not a segment: {fault!r}") from None
    if not segments:
        raise SystemExit(f"{file} holds no segments.")
    return segments


def shards_of(base: Path) -> list[str]:
    """The files of weights that are there. The engine downloads none that holds only vision tensors."""
    usual = "model.safetensors" if (base / "model.safetensors").exists() else "model.safetensors.index.json"
    file = json.loads((base / "config.json").read_bytes()).get("transformers_weights") or usual
    if not file.endswith(".index.json"):
        return [file]
    index = base / file
    return sorted(
        {name for name in json.loads(index.read_bytes())["weight_map"].values() if (base / name).exists()}
    )


def inner_name(stored: str) -> str:
    """A tensor's name inside the language model, as the engine reads it."""
    return re.sub(r"^(model\.|language_model\.)+", "", stored)


def apply_adapted(layer: LoraLayer, rows: Tensor) -> Tensor:
    """A linear layer and its adapter, in the precision of `rows`. peft would go to float32 and back."""
    result = layer.base_layer(rows)
    if layer.disable_adapters:
        return result
    down, up = (side["default"].weight.to(rows.dtype).T for side in (layer.lora_A, layer.lora_B))
    low = rows.flatten(0, -2) @ down
    return torch.addmm(result.flatten(0, -2), low, up, alpha=layer.scaling["default"]).view(result.shape)


def load_policy(args: argparse.Namespace) -> PeftModel:
    config = AutoConfig.from_pretrained(args.model).get_text_config()
    base, report = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict={
            name if name == "lm_head.weight" else f"model.{inner_name(name)}": weight
            for shard in shards_of(args.model)
            for name, weight in load_file(args.model / shard).items()
        },
        dtype=getattr(torch, args.precision),
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise SystemExit(f"{args.model} lacks {sorted(report['missing_keys'])[:3]}.")
    # DeltaNet's state and a sliding window both go by the order of the rows.
    kinds = set(getattr(config, "layer_types", None) or [])
    if kinds <= {"full_attention"} and not getattr(config, "sliding_window", None):
        AttentionInterface.register(ALONG_PATHS, attend_along_paths)
        base.set_attn_implementation(ALONG_PATHS)
    base.name_or_path = str(args.model)
    base.gradient_checkpointing_enable({"use_reentrant": False})
    if args.previous:
        policy = PeftModel.from_pretrained(base, args.previous / "adapter", is_trainable=True)
    else:
        # Every process must start from the same adapter.
        torch.manual_seed(args.seed)
        policy = get_peft_model(base, LoraConfig(r=args.rank, lora_alpha=32, target_modules="all-linear"))
    for layer in policy.modules():
        if isinstance(layer, LoraLayer):
            layer.forward = partial(apply_adapted, layer)
    return policy.eval()


def packs_of(segments: list[Segment], shares_prefixes: bool) -> list[Pack]:
    """Each segment, in one of the packs."""
    packs: list[Pack] = []
    for segment in sorted(segments, key=lambda segment: segment.tokens.tolist()):
        if not (shares_prefixes and packs and packs[-1].add(segment)):
            packs.append(Pack())
            packs[-1].add(segment)
    return packs


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention of the last rows of one sequence."""
    (_, heads, rows, width), (_, groups, length, _) = query.shape, key.shape
    if query.is_cpu and query.dtype == torch.bfloat16 and length <= LONG_SEGMENT:
        # Here plain products are three times as fast as the fused kernel. They hold every score at once.
        unseen = query.new_full((rows, length), -torch.inf).triu(length - rows + 1).repeat(heads // groups, 1)
        scores = torch.baddbmm(unseen, query.reshape(groups, -1, width), key[0].mT, alpha=scale)
        return (scores.softmax(-1) @ value[0]).view(query.shape)
    key, value = (each.repeat_interleave(heads // groups, 1) for each in (key, value))
    return scaled_dot_product_attention(query, key, value, causal_lower_right(rows, length), scale=scale)


def attend_along_paths(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """Attention in a pack: the rows that a segment added see only that segment's path."""
    branches: list[tuple[int, Tensor]] = options["branches"]
    outputs = [
        attend(rows, key.index_select(2, path), value.index_select(2, path), options["scaling"])
        for rows, (_, path) in zip(query.split([added for added, _ in branches], 2), branches, strict=True)
    ]
    return torch.cat(outputs, 2).transpose(1, 2), None


def can_share_prefixes(policy: PeftModel) -> bool:
    return policy.get_base_model().config._attn_implementation == ALONG_PATHS


def logprobs_of(policy: PeftModel, pack: Pack) -> list[Tensor]:
    """For each segment, the log-probability of each generated token, given all before it."""
    model = policy.get_base_model()
    for layer in model.model.layers:
        # Only the layer's own flag, which turns checkpointing on. Dropout stays off.
        layer.training = pack.size > LONG_SEGMENT and torch.is_grad_enabled()
    tokens, positions = pack.rows()
    layout = (
        {"position_ids": positions[None], "branches": pack.branches()} if can_share_prefixes(policy) else {}
    )
    hidden = model.model(tokens[None], use_cache=False, **layout).last_hidden_state[0]

    def pick(rows: Tensor, targets: Tensor) -> Tensor:
        return -cross_entropy(model.lm_head(rows).float(), targets, reduction="none")

    # Each generated token with the row before it. Rollouts that agree have the same pairs.
    pairs = [
        torch.stack([path[segment.places - 1], segment.tokens[segment.places]])
        for segment, path in zip(pack.segments, pack.paths, strict=True)
    ]
    (rows, targets), copies = torch.cat(pairs, 1).unique(dim=1, return_inverse=True)
    chunks = zip(hidden[rows].split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True)
    picked = torch.cat([checkpoint(pick, *chunk, use_reentrant=False) for chunk in chunks])
    return list(picked[copies].split([len(segment.places) for segment in pack.segments]))


@torch.no_grad()
def remember_logprobs(policy: PeftModel, packs: list[Pack]) -> None:
    for pack in packs:
        for segment, old in zip(pack.segments, logprobs_of(policy, pack), strict=True):
            segment.old = old


def objective(
    new: Tensor, reference: Tensor, segment: Segment, args: argparse.Namespace
) -> dict[str, Tensor]:
    """Each generated token's loss, and the figures that are reported with it."""
    old = new.detach() if segment.old is None else segment.old
    ratio = (new - old).exp()
    plain = ratio * segment.advantages
    clipped = ratio.clamp(1 - args.clip_low, 1 + args.clip_high) * segment.advantages
    # The engine, which sampled, rounds otherwise than the trainer.
    importance = (old - segment.sampled).exp().clamp(max=args.importance_cap)
    kl = (reference - new).expm1() - (reference - new)
    return {
        "loss": args.kl * kl - importance * torch.minimum(plain, clipped),
        "kl": kl,
        "clipped": clipped < plain,
        "mismatch": (old - segment.sampled).abs(),
    }


def figures_of(policy: PeftModel, pack: Pack, args: argparse.Namespace) -> list[dict[str, Tensor]]:
    """For each segment, what `objective` gives; or, for a demonstration, only the loss."""
    if args.imitate:
        return [{"loss": -new} for new in logprobs_of(policy, pack)]
    with torch.no_grad(), policy.disable_adapter():
        references = logprobs_of(policy, pack) if args.kl else None
    news = logprobs_of(policy, pack)
    return [
        objective(new, reference, segment, args)
        for new, reference, segment in zip(news, references or news, pack.segments, strict=True)
    ]


def batches_of(segments: list[Segment], args: argparse.Namespace) -> list[list[Segment]]:
    """The segments of each update."""
    if not args.imitate:
        return [segments[first :: args.updates] for first in range(min(args.updates, len(segments)))]
    runs = [list(own) for _, own in groupby(segments, lambda segment: segment.rollout or id(segment))]
    chance = random.Random(args.seed)
    order = [run for _ in range(args.imitate) for run in chance.sample(runs, len(runs))]
    return [sum(order[at : at + IMITATED_AT_ONCE], []) for at in range(0, len(order), IMITATED_AT_ONCE)]


def train(
    policy: PeftModel,
    optimizer: torch.optim.Optimizer,
    segments: list[Segment],
    accelerator: Accelerator,
    args: argparse.Namespace,
) -> dict[str, float]:
    """One update for each batch of the segments. Gives means over all generated tokens."""
    batches = batches_of(segments, args)
    own = slice(accelerator.process_index, None, accelerator.num_processes)
    shares = [
        sorted(packs_of(batch, can_share_prefixes(policy)), key=lambda pack: pack.size)[own]
        for batch in batches
    ]
    if not args.imitate:
        remember_logprobs(policy, sum(shares[1:], []))

    parameters = optimizer.param_groups[0]["params"]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    sums, norms, done = Counter(), [], 0
    total = sum(len(pack.segments) for share in shares for pack in share)
    for update, (batch, share) in enumerate(zip(batches, shares, strict=True)):
        tokens = sum(len(segment.places) for segment in batch)
        for pack in share:
            figures = figures_of(policy, pack, args)
            (sum(each["loss"].sum() for each in figures) / tokens).backward()
            for each in figures:
                sums.update({name: values.sum().item() for name, values in each.items()})
                done += 1
                accelerator.print(f"trained {done}/{total}", flush=True)
        # Summed here and not by DistributedDataParallel, so that shares may be unequal, or empty.
        for parameter in parameters:
            parameter.grad = accelerator.reduce(parameter.grad, "sum")
        norms.append(torch.nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True).item())
        # Imitation slows to a stop, so that the last demonstrations count no more than the rest.
        optimizer.param_groups[0]["lr"] = args.learning_rate * (
            1 - update / len(batches) if args.imitate else 1
        )
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    # Without a weight, the divergence is not worth the reference's forward pass.
    names = ["loss", "clipped", "mismatch", *(["kl"] if args.kl else [])]
    totals = torch.tensor([float(sums[name]) for name in names], device=accelerator.device)
    tokens = sum(len(segment.places) for batch in batches for segment in batch)
    means = (accelerator.reduce(totals, "sum") / tokens).tolist()
    return {**dict(zip(names, means, strict=True)), "gradientNorm": max(norms), "tokens": tokens}


def round_unbiased(values: Tensor, generator: torch.Generator) -> Tensor:
    """To bfloat16, up or down by chance. Rounding to nearest would erase every change under half a step."""
    dither = torch.randint(1 << 16, values.shape, generator=generator, dtype=torch.int32)
    return ((values.view(torch.int32) + dither) & -(1 << 16)).view(torch.float32).bfloat16()


@torch.no_grad()
def save_merged(policy: PeftModel, base: Path, out: Path) -> None:
    """A copy of the base's folder, in its own layout, with the adapter added to its weights."""
    modules = policy.get_base_model().model.named_modules()
    adapted = {f"{name}.weight": module for name, module in modules if isinstance(module, LoraLayer)}
    generator = torch.Generator().manual_seed(0)
    for shard in shards_of(base):
        tensors = load_file(base / shard)
        for name, weight in sorted(tensors.items()):
            if module := adapted.pop(inner_name(name), None):
                delta = module.get_delta_weight("default").cpu()
                tensors[name] = round_unbiased(weight.bfloat16().float() + delta, generator)
        (out / shard).parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, out / shard, {"format": "pt"})
    if adapted:
        raise SystemExit(f"{base} has no tensor for {next(iter(adapted))}.")
    for file in base.iterdir():
        if file.suffix in (".json", ".jinja", ".txt", ".model"):
            shutil.copyfile(file, out / file.name)
    # By this key the engine knows that what was measured on the model's family may no longer hold.
    config = json.loads((base / "config.json").read_bytes()) | {"trained_by_clm": True}
    (out / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", type=Path, required=True, help="the base model's folder, which is also the KL reference")
    add("--rollouts", type=Path, required=True, help="a rollouts.jsonl")
    add("--previous", type=Path, help="the --out of the step before")
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("--out", type=Path, help="a new folder for the model, adapter, optimizer and metrics")
    output.add_argument("--logprobs", action="store_true", help="only print each segment's log-probabilities")
    add("--precision", choices=["bfloat16", "float32"], default="bfloat16", help="of the frozen weights")
    add("--learning-rate", type=float, default=3e-4)
    add("--rank", type=int, default=16, help="of a new adapter")
    add("--updates", type=int, default=1, help="optimizer steps that the segments are divided among")
    add("--imitate", type=int, default=0, metavar="PASSES", help="learn the rollouts as demonstrations")
    add("--kl", type=float, default=0.01)
    add("--clip-low", type=float, default=0.2)
    add("--clip-high", type=float, default=0.28)
    add("--importance-cap", type=float, default=2.0)
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.model.is_dir() or not args.rollouts.is_file() or args.updates < 1 or args.imitate < 0:
        parser.error(
            "--model must be a folder, --rollouts a file, --updates at least 1, and --imitate at least 0"
        )
    if args.out and args.out.exists() and (args.out.is_file() or any(args.out.iterdir())):
        parser.error(f"{args.out} is not empty")
    return args


def end_with(launcher: int) -> None:
    """Workers have sessions of their own, so killing the launcher would leave them holding their GPUs."""
    while os.getppid() == launcher:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    args = parse_arguments()
    if "LOCAL_RANK" in os.environ:
        threading.Thread(target=end_with, args=[os.getppid()], daemon=True).start()
    disable_progress_bar()
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    segments = read_segments(args.rollouts, accelerator.device)
    policy = load_policy(args).to(accelerator.device)
    if args.logprobs:
        remember_logprobs(policy, packs_of(segments, can_share_prefixes(policy)))
        for segment in segments:
            accelerator.print(json.dumps(segment.old.tolist()))
        return

    optimizer = torch.optim.AdamW(
        [each for each in policy.parameters() if each.requires_grad], weight_decay=0
    )
    if args.previous:
        optimizer.load_state_dict(torch.load(args.previous / "optimizer.pt", "cpu", weights_only=True))
    metrics = train(policy, optimizer, segments, accelerator, args)
    accelerator.end_training()
    if accelerator.is_main_process:
        save_merged(policy, args.model, args.out / "model")
        policy.save_pretrained(args.out / "adapter", save_embedding_layers=False)
        torch.save(optimizer.state_dict(), args.out / "optimizer.pt")
        (args.out / "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
