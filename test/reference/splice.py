"""Reuse by hand: splices the keys and states of `transformers`' own cache, by a fixed plan."""

import copy
import random
from pathlib import Path

import torch
from logprobs import TOP, Reference
from transformers import DynamicCache

BLOCKS = {"A": 40, "B": 50, "C": 100, "D": 30, "E": 120, "b": 9, "d": 13, "F": 6}
OLD = "ABCDE"
# Each edit with its policy and the blocks that move. The C after E does not, as its state has not read E.
EDITS = [
    ("suffix", "AbCdEF", "CE"),
    ("suffix", "AEbCF", "E"),
    ("suffix", "ACBEF", "CBE"),
    ("paper", "AbCdEF", "CE"),
]
# The tokens that each policy recomputes at the start and the end of a span.
SEAMS = {"suffix": (8, 0), "paper": (0, 16)}


@torch.no_grad()
def feed(model, cache, tokens: list[int], position: int) -> torch.Tensor:
    for offset, token in enumerate(tokens):
        positions = torch.tensor([[position + offset]])
        output = model(torch.tensor([[token]]), position_ids=positions, past_key_values=cache)
    return output.logits[0, -1].log_softmax(-1)


def turn(keys: torch.Tensor, frequencies: torch.Tensor, shift: int) -> torch.Tensor:
    half = len(frequencies)
    angles = frequencies.double() * shift
    cos, sin = angles.cos().float(), angles.sin().float()
    x, y, rest = keys[..., :half], keys[..., half : 2 * half], keys[..., 2 * half :]
    return torch.cat([x * cos - y * sin, y * cos + x * sin, rest], -1)


def splice(model, blocks: dict[str, list[int]], policy: str, edited: str, moving: str) -> dict:
    old, starts, saved, position = DynamicCache(config=model.config), {}, {}, 0
    for name in OLD:
        starts[name] = position
        feed(model, old, blocks[name], position)
        position += len(blocks[name])
        saved[name] = copy.deepcopy(old)

    cache, position, moved = copy.deepcopy(saved["A"]), len(blocks["A"]), 0
    for name in edited[1:]:
        head, tail = SEAMS[policy] if name in moving else (0, len(blocks[name]))
        end = len(blocks[name]) - tail
        if head:
            feed(model, cache, blocks[name][:head], position)
        state = saved.get(name) if policy == "suffix" else None if moved else old
        for index, kind in enumerate(model.config.layer_types if end else []):
            if kind == "full_attention":
                layer, span = old.layers[index], slice(starts[name] + head, starts[name] + end)
                keys = turn(layer.keys[:, :, span], model.model.rotary_emb.inv_freq, position - starts[name])
                cache.update(keys, layer.values[:, :, span], index)
            elif state:
                cache.layers[index] = copy.deepcopy(state.layers[index])
        moved += end - head
        if tail:
            logprobs = feed(model, cache, blocks[name][end:], position + end)
        position += len(blocks[name])

    top = logprobs.topk(TOP)
    entries = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    listed = [{"token": token, "logprob": round(value, 4)} for token, value in entries]
    return {"policy": policy, "edited": edited, "movedTokens": moved, "top": listed}


def of_model(model, seed: str) -> dict:
    draw = random.Random(seed)
    # Distinct first and last tokens keep a match from running past its block.
    blocks = {
        name: [index, *(draw.randrange(20, 250) for _ in range(length - 2)), index]
        for index, (name, length) in enumerate(BLOCKS.items())
    }
    return {"blocks": blocks, "old": OLD, "edits": [splice(model, blocks, *edit) for edit in EDITS]}


def of_tiny(folder: Path) -> dict:
    return of_model(Reference.load(folder, torch.float32), folder.name)
