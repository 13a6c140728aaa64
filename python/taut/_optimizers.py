"""Optimizers. Arguments, defaults and results are those of torch.optim."""

from dataclasses import dataclass

from . import _native
from ._arguments import real, wrong_type


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, optionally with momentum, as `torch.optim.SGD`."""

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def _to_native(self) -> _native.SGD:
        return _native.SGD(
            real("lr", self.lr),
            real("momentum", self.momentum),
            real("dampening", self.dampening),
            real("weight_decay", self.weight_decay),
            bool(self.nesterov),
        )


@dataclass(frozen=True)
class _AdamSettings:
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def _checked(self) -> tuple[float, list[float], float, float]:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, not {self.betas!r}")
        return (
            real("lr", self.lr),
            [real("each of betas", beta) for beta in self.betas],
            real("eps", self.eps),
            real("weight_decay", self.weight_decay),
        )


@dataclass(frozen=True)
class Adam(_AdamSettings):
    """As `torch.optim.Adam`: weight decay is added to the gradient, as an L2 penalty."""

    def _to_native(self) -> _native.Adam:
        return _native.Adam(*self._checked())


@dataclass(frozen=True)
class AdamW(_AdamSettings):
    """As `torch.optim.AdamW`: weight decay shrinks the weight directly."""

    weight_decay: float = 1e-2

    def _to_native(self) -> _native.AdamW:
        return _native.AdamW(*self._checked())


Optimizer = SGD | Adam | AdamW


def native_optimizer(optimizer: Optimizer) -> _native.SGD | _native.Adam | _native.AdamW:
    if not isinstance(optimizer, Optimizer):
        raise wrong_type("optimizer", "one of Taut's, such as taut.AdamW(lr=1e-4)", optimizer)
    return optimizer._to_native()
