"""Greedy steps in float32, each with the log-probabilities that a bfloat16 run gives the same tokens."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOP = 20
PROMPT_TOKENS = 200
# Prefix lengths around the edges of the convolution window, of chunks and of pages.
PREFILL_LENGTHS = [1, 2, 3, 4, 17, 33, 63, 64, 65, 100, 127, 128, 129, 160, 192, 193]
DECODE_LENGTHS = [5, 58, 122, PROMPT_TOKENS]
DECODE_STEPS = 10
LONG_STEPS = 4

FACTS = " ".join(f"Box {box} holds {box * 7 % 23 + 2} apples." for box in range(1, 41))
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "You write short Python functions."},
        {"role": "user", "content": "Add two numbers."},
    ],
    [
        {"role": "user", "content": f"{FACTS} My name is Zoë."},
        {"role": "assistant", "content": "Noted."},
        {"role": "user", "content": "What is my name?"},
    ],
]


class Reference:
    def __init__(self, model: str | Path, device: str = "cpu"):
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.size = len(self.tokenizer)
        self.exact = self.load(model, torch.float32).to(device)
        self.rounded = self.load(model, torch.bfloat16).to(device)
        self.stop_ids = {self.tokenizer.eos_token_id, self.exact.config.eos_token_id}

    @staticmethod
    def load(model: str | Path, dtype: torch.dtype):
        loaded, report = AutoModelForCausalLM.from_pretrained(model, dtype=dtype, output_loading_info=True)
        assert not report["missing_keys"], report
        return loaded.eval()

    @staticmethod
    @torch.no_grad()
    def next_logprobs(model, ids: list[int]) -> torch.Tensor:
        output = model(torch.tensor([ids], device=model.device), use_cache=False, logits_to_keep=1)
        return output.logits[0, -1].float().log_softmax(-1)

    def greedy(self, prompt: list[int], count: int) -> list[dict]:
        """Up to `count` steps, ending before a stop token unless that is the first."""
        ids, steps = list(prompt), []
        while len(steps) < count:
            exact = self.next_logprobs(self.exact, ids)
            token = int(exact[: self.size].argmax())  # Padding is never drawn.
            if token in self.stop_ids and steps:
                break
            top = exact.topk(TOP).indices
            rounded = self.next_logprobs(self.rounded, ids)
            steps.append(
                {
                    "token": token,
                    "top": top.tolist(),
                    "float32": [round(value, 4) for value in exact[top].tolist()],
                    "bfloat16": [round(value, 4) for value in rounded[top].tolist()],
                }
            )
            ids.append(token)
        return steps


def of_tiny(folder: Path, device: str = "cpu", long_lengths: Sequence[int] = ()) -> dict:
    reference = Reference(folder, device)
    draw = random.Random(folder.name)
    prompt = [draw.randrange(reference.size) for _ in range(max([PROMPT_TOKENS, *long_lengths]))]

    def runs(lengths: Sequence[int], count: int) -> list[dict]:
        return [{"length": length, "steps": reference.greedy(prompt[:length], count)} for length in lengths]

    return {
        "prompt": prompt,
        "prefill": runs(PREFILL_LENGTHS, 1),
        "decode": runs(DECODE_LENGTHS, DECODE_STEPS),
        **({"long": runs(long_lengths, LONG_STEPS)} if long_lengths else {}),
    }


def of_real(model: str) -> dict:
    reference = Reference(model)
    chats = []
    for messages in CHATS:
        ids = reference.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        steps = reference.greedy(ids, 24)
        reply = reference.tokenizer.decode([step["token"] for step in steps])
        chats.append({"messages": messages, "promptIds": ids, "text": reply, "steps": steps})
    return {"model": model, "chats": chats}
