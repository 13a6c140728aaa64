"""PyTorch, with its fused optimizer, as a contender.

python time_torch.py NAME [compile]
"""

import sys

import torch

# An optimizer would import this later, and its memory would then count against PyTorch.
import torch._dynamo

from models import MODELS
from sampling import Step, serve


def set_up(name: str, compiles: bool) -> Step:
    workload = MODELS[name]
    model, batch = workload.model(), workload.batch()
    optimizer = workload.optimizer.build(model)
    forward = torch.compile(model) if compiles else model

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(**batch)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


if __name__ == "__main__":
    serve(lambda: set_up(sys.argv[1], sys.argv[2:] == ["compile"]))
