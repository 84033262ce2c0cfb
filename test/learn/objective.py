"""Prints the trainer's loss and its gradient for each token in the JSON of argv[1]."""

import json
import runpy
import sys
from argparse import Namespace
from pathlib import Path

import torch

trainer = runpy.run_path(Path(__file__).parents[2] / "integrations/trainer/train.py")
tokens = json.loads(sys.argv[1])
column = {name: torch.tensor([float(token[name]) for token in tokens]) for name in tokens[0]}
new = column["new"].requires_grad_()
segment = trainer["Segment"](None, None, column["advantage"], column["sampled"], column["old"])
settings = Namespace(kl=0.01, clip_low=0.2, clip_high=0.28, importance_cap=2)
loss = trainer["objective"](new, column["reference"], segment, settings)["loss"]
loss.sum().backward()
print(json.dumps(list(zip(loss.tolist(), new.grad.tolist(), strict=True))))
