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
from sampling import DEVICE, Step, serve
from workloads import Batch

# By default cuDNN would round a convolution's f32 operands to TF32, and would not tune itself.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
# This mode replays CUDA graphs.
COMPILE_MODE = "reduce-overhead" if DEVICE == "cuda" else None


def on_device(batch: Batch) -> Batch:
    return {name: x.to(DEVICE) for name, x in batch.items()}


def set_up(name: str, way: str) -> Step:
    workload = GPT2 if name == GPT2.name else MODELS[name]
    model, batch = workload.model().to(DEVICE), on_device(workload.batch())
    optimizer = workload.optimizer.build(model)
    forward = torch.compile(model, mode=COMPILE_MODE) if way == "compile" else model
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
