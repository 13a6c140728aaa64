"""Optimizers. Arguments, defaults and results are those of torch.optim.

The arguments that PyTorch lacks select PopART's variants; docs/optimizers.md has their formulas.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "RMSprop"]


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, optionally with momentum."""

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False
    velocity_scaling: float = 1.0
    always_dampen: bool = False
    combined_accumulator: bool = False


@dataclass(frozen=True)
class Adam:
    """Weight decay is added to the gradient, as an L2 penalty."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    bias_correction: bool = True
    scaled_state: bool = False


@dataclass(frozen=True)
class AdamW:
    """Weight decay shrinks the weight directly."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    bias_correction: bool = True
    scaled_state: bool = False


@dataclass(frozen=True)
class Adamax:
    """Adam with the largest recent gradient in place of their root mean square."""

    lr: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    eps_outside_max: bool = False
    scaled_state: bool = False


@dataclass(frozen=True)
class Lamb:
    """Adam, with each weight's step scaled to that weight's norm."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-6
    weight_decay: float = 0.0
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = True
    bias_correction: bool = True
    scaled_state: bool = False
    max_weight_norm: float = 10.0


@dataclass(frozen=True)
class Adagrad:
    """Divides by the root of the sum of all squared gradients so far."""

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    momentum: float = 0.0


@dataclass(frozen=True)
class RMSprop:
    """Divides by the root of a running mean of the squared gradients."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    tensorflow: bool = False


@dataclass(frozen=True)
class Adadelta:
    """RMSprop, times the root of a running mean of the squared steps."""

    lr: float = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    momentum: float = 0.0


Optimizer = SGD | Adam | AdamW | Adamax | Lamb | Adagrad | RMSprop | Adadelta
Hyperparameters = Mapping[str, float | bool | tuple[float, float]]
