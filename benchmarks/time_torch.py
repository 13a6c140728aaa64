"""PyTorch, with its fused optimizer, as a contender.

python time_torch.py NAME [compile | checkpoint]
"""

import sys
from collections.abc import Callable
from functools import partial

import torch

# An optimizer would import this later, and its memory would then count against PyTorch.
import torch._dynamo
from torch.utils.checkpoint import checkpoint

from models import MODELS
from real_models import GPT2
from sampling import Step, serve
from workloads import Batch


def set_up(name: str, way: str) -> Step:
    workload = GPT2 if name == GPT2.name else MODELS[name]
    model, batch = workload.model(), workload.batch()
    optimizer = workload.optimizer.build(model)
    forward = torch.compile(model) if way == "compile" else model
    if way == "checkpoint":
        for block in model.get_submodule("blocks").children():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    return training_step(forward, optimizer, batch)


def training_step(
    forward: Callable[..., torch.Tensor], optimizer: torch.optim.Optimizer, batch: Batch
) -> Step:
    def step() -> float:
        optimizer.zero_grad()
        loss = forward(**batch)
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())

    return step


if __name__ == "__main__":
    serve(lambda: set_up(sys.argv[1], "".join(sys.argv[2:])))
