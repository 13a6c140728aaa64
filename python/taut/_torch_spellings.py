"""Other spellings for the calls that the exporters fail on, or lose a part of."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ._torch_watch import Interceptor

SELU_LIMIT = 1.7580993408473766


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


def cross_entropy(
    x: torch.Tensor, target: torch.Tensor, label_smoothing: float, **options: Any
) -> torch.Tensor:
    """Dynamo leaves the smoothing out, and TorchScript refuses it."""
    axis, weight, reduction = min(x.ndim - 1, 1), options["weight"], options["reduction"]
    if options["size_average"] is not None or options["reduce"] is not None:
        reduction = nn._reduction.legacy_get_string(options["size_average"], options["reduce"])
    surprises = -x.log_softmax(axis)
    if weight is not None:
        surprises = surprises * weight.reshape(-1, *[1] * (x.ndim - axis - 1))
    spread = surprises.mean(axis)
    if target.is_floating_point():
        losses, shares = (surprises * target).sum(axis), torch.ones_like(spread)
    else:
        ignored = options["ignore_index"]
        losses = functional.cross_entropy(x, target, weight, ignore_index=ignored, reduction="none")
        counts = target != ignored
        spread = torch.where(counts, spread, 0)
        shares = counts.to(x.dtype) if weight is None else weight[target * counts] * counts
    losses = (1 - label_smoothing) * losses + label_smoothing * spread
    if reduction == "none":
        return losses
    return losses.sum() / shares.sum() if reduction == "mean" else losses.sum()


def randperm(count: int, **options: Any) -> torch.Tensor:
    return torch.rand([count]).argsort().to(options.get("dtype") or torch.int64)


def normal_(x: torch.Tensor, mean: float = 0, std: float = 1) -> torch.Tensor:
    return x.copy_(mean + std * torch.randn_like(x))


def normal(mean: float, std: float, size: Any, **options: Any) -> torch.Tensor:
    return mean + std * torch.randn(size, **options)


def drop(
    x: torch.Tensor, p: float, training: bool, inplace: bool, axes: int, keeps_moments: bool = False
) -> torch.Tensor:
    """Draws once for each index of the first `axes`. With `keeps_moments` it is alpha dropout."""
    if not training or p == 0:
        return x
    kept = (torch.rand([*x.shape[:axes], *[1] * (x.ndim - axes)]) >= p).to(x.dtype)
    if p == 1:
        y = x * 0
    elif keeps_moments:
        gain = ((SELU_LIMIT**2 * p + 1) * (1 - p)) ** -0.5
        y = gain * (x * kept + SELU_LIMIT * (kept - 1 + p))
    else:
        y = x * (kept / (1 - p))
    return x.copy_(y) if inplace else y


# TorchScript lacks these dropouts, and makes float64 of normal numbers with a fixed mean.
FOR_TORCHSCRIPT: dict[Any, Any] = {
    functional.dropout1d: lambda x, **options: drop(x, **options, axes=x.ndim - 1),
    functional.dropout2d: partial(drop, axes=2),
    functional.dropout3d: lambda x, **options: drop(x, **options, axes=x.ndim - 3),
    functional.alpha_dropout: lambda x, **o: drop(x, **o, axes=x.ndim, keeps_moments=True),
    functional.feature_alpha_dropout: partial(drop, axes=2, keeps_moments=True),
    torch.Tensor.normal_: normal_,
}


class Spellings(Interceptor):
    def __init__(self, for_torchscript: bool) -> None:
        self.for_torchscript, self.is_needed = for_torchscript, False

    def other_for(self, func: Any, args: Any, kwargs: Any) -> Any:
        if "generator" in kwargs or "out" in kwargs:
            return None
        if func is functional.instance_norm:
            is_tracking = kwargs["use_input_stats"] and kwargs["running_mean"] is not None
            return instance_norm if is_tracking else None
        if func is functional.cross_entropy:
            return cross_entropy if kwargs["label_smoothing"] else None
        if func is torch.Tensor.uniform_:
            return None if kwargs else uniform_
        if func is torch.normal:
            has_size = len(args) == 3 or "size" in kwargs
            return normal if has_size and self.for_torchscript else None
        others = {functional.rrelu: rrelu, torch.randperm: randperm}
        return (others | FOR_TORCHSCRIPT if self.for_torchscript else others).get(func)

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        other = self.other_for(func, args, kwargs)
        self.is_needed |= other is not None
        return (other or func)(*args, **kwargs)
