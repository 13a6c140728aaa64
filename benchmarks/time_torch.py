"""One sample of PyTorch eager, with its fused optimizer, on a workload.

python time_torch.py NAME
"""

import sys

# An optimizer would import this later, and its memory would then count against PyTorch.
import torch._dynamo  # noqa: F401

from sampling import Step, print_sample
from workloads import WORKLOADS


def set_up(name: str) -> Step:
    workload = WORKLOADS[name]
    model, batch = workload.model(), workload.batch()
    optimizer = workload.optimizer.build(model)

    def step() -> float:
        optimizer.zero_grad()
        loss = model(**batch)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


if __name__ == "__main__":
    print_sample(lambda: set_up(sys.argv[1]))
