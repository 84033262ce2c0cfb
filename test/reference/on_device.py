"""Prints the log-probabilities of one checkpoint as JSON: on_device.py FOLDER DEVICE LONG_LENGTH..."""

import json
import sys
from pathlib import Path

import torch


def main(folder: str, device: str, *long_lengths: str) -> None:
    # As it is imported, `transformers` takes these packages' kernels in place of its plain reference.
    sys.modules["fla"] = sys.modules["causal_conv1d"] = None
    import logprobs

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    # cuDNN would compile attention anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    print(json.dumps(logprobs.of_tiny(Path(folder), device, [int(length) for length in long_lengths])))


if __name__ == "__main__":
    main(*sys.argv[1:])
