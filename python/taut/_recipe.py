"""Schedules, loss scales and the other parts of a training recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import _native
from ._optimizers import Hyperparameters
from ._options import convert

__all__ = ["AutomaticLossScale", "HistogramLossScale", "LRSchedule", "Recompute"]


@dataclass(frozen=True)
class LRSchedule:
    """A factor on every learning rate, by the number of steps made so far.

    Attributes:
        decay: What follows the warm-up.
        warmup_steps: The factor rises evenly, from 1 / warmup_steps to 1.
        total_steps: Linear and cosine decay reach `final_factor` after this many steps, the
            warm-up among them. By default that is at the end of `fit`.
        step_size: Step decay multiplies by `gamma` after every so many steps.
    """

    decay: Literal["constant", "linear", "cosine", "step"] = "constant"
    _: KW_ONLY
    warmup_steps: int = 0
    total_steps: int | None = None
    final_factor: float = 0.0
    step_size: int = 0
    gamma: float = 0.1


@dataclass(frozen=True)
class AutomaticLossScale:
    """Halved at each step that overflows, and doubled after `growth_interval` that do not."""

    _type = "auto"
    initial: float = 65536.0
    growth_interval: int = 2000


@dataclass(frozen=True)
class HistogramLossScale:
    """PopART's rule, which keeps the largest gradients just below the largest float16.

    After the first step, and then every `update_period` steps, the scale is halved if more than
    `threshold` of the tracked gradients' elements lay above `bin_edge` times 65504, and is doubled
    otherwise. `track` names the tensors whose gradients count; by default, the results of products
    and convolutions.
    """

    _type = "histogram"
    initial: float = 1.0
    update_period: int = 1
    bin_edge: float = 0.125
    threshold: float = 1e-7
    track: Sequence[str] = ()


@dataclass(frozen=True)
class Recompute:
    """Values that the backward pass computes again, whether or not a budget asks for that.

    Attributes:
        mode: "marked" takes only `tensors`; "norms" the results of norms and of the activations
            after them; "standard" all but about the square root of their number; "all" all.
        tensors: Globs of tensors that are computed again in any mode.
        keep: Globs of tensors that never are.
    """

    mode: Literal["marked", "norms", "standard", "all"] = "marked"
    _: KW_ONLY
    tensors: Sequence[str] = ()
    keep: Sequence[str] = ()


LossScale = float | Literal["auto"] | AutomaticLossScale | HistogramLossScale
ClipGroups = Mapping[str | tuple[str, ...], float]
Keep = Literal["all", "final", "sum"] | int


def native_values(values: Hyperparameters) -> dict[str, float]:
    settings = convert("the settings", values, Hyperparameters)
    if "betas" in settings:
        betas = convert("betas", settings.pop("betas"), tuple[float, float])
        settings["beta1"], settings["beta2"] = betas
    return {name: float(value) for name, value in settings.items()}


def native_keep(keep: Mapping[str, Keep]) -> dict[str, _native.Keep]:
    kinds = _native.KeepKind
    return {
        name: _native.Keep(kinds[how], 1)
        if isinstance(how, str)
        else _native.Keep(kinds.every, how)
        for name, how in convert("keep", keep, Mapping[str, Keep]).items()
    }
