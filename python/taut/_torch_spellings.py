"""Other spellings for the calls that the exporters fail on, or lose a part of."""

from typing import Any

import torch
from torch.nn import functional

from ._torch_watch import Interceptor


def uniform_(x: torch.Tensor, low: float = 0, high: float = 1) -> torch.Tensor:
    return x.copy_(low + (high - low) * torch.rand_like(x))


def rrelu(
    x: torch.Tensor, lower: float, upper: float, training: bool, inplace: bool
) -> torch.Tensor:
    slope = lower + (upper - lower) * torch.rand_like(x) if training else (lower + upper) / 2
    y = torch.where(x > 0, x, x * slope)
    return x.copy_(y) if inplace else y


def instance_norm(
    x: torch.Tensor, running_mean: torch.Tensor, running_var: torch.Tensor, **options: Any
) -> torch.Tensor:
    """The exporters leave the running statistics out while training."""
    positions, momentum = list(range(2, x.ndim)), options["momentum"]
    observed = x.detach().mean(positions), x.detach().var(positions)
    for statistic, of_samples in zip((running_mean, running_var), observed, strict=True):
        statistic.copy_((1 - momentum) * statistic + momentum * of_samples.mean(0))
    return functional.instance_norm(x, **options)


class Spellings(Interceptor):
    is_needed = False

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        other: Any = None
        if func is functional.rrelu:
            other = rrelu
        elif func is torch.Tensor.uniform_ and not kwargs:
            other = uniform_
        elif func is functional.instance_norm and kwargs["use_input_stats"]:
            other = None if kwargs["running_mean"] is None else instance_norm
        self.is_needed |= other is not None
        return (other or func)(*args, **kwargs)
