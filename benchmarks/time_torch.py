"""PyTorch, with its fused optimizer, as a contender.

python time_torch.py NAME [compile | checkpoint]
"""

import sys
from functools import partial

import torch

# An optimizer would import this later, and its memory would then count against PyTorch.
import torch._dynamo
from torch.utils.checkpoint import checkpoint

from models import MODELS
from real_models import GPT2
from sampling import Step, serve


def set_up(name: str, way: str) -> Step:
    workload = GPT2 if name == GPT2.name else MODELS[name]
    model, batch = workload.model(), workload.batch()
    optimizer = workload.optimizer.build(model)
    forward = torch.compile(model) if way == "compile" else model
    if way == "checkpoint":
        for block in model.get_submodule("blocks").children():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(**batch)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


if __name__ == "__main__":
    serve(lambda: set_up(sys.argv[1], "".join(sys.argv[2:])))
