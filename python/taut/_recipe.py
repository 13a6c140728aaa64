"""Schedules, loss scales and the other parts of a training recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import _native
from ._arguments import choice, integer, real, text, texts, wrong_type
from ._errors import InputError
from ._optimizers import Hyperparameters, native_values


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


def native_schedule(schedule: LRSchedule) -> _native.LRSchedule:
    if not isinstance(schedule, LRSchedule):
        raise wrong_type("lr_schedule", 'a schedule such as taut.LRSchedule("cosine")', schedule)
    return _native.LRSchedule(
        choice("decay", schedule.decay, _native.Decay),
        integer("warmup_steps", schedule.warmup_steps),
        None if schedule.total_steps is None else integer("total_steps", schedule.total_steps),
        real("final_factor", schedule.final_factor),
        integer("step_size", schedule.step_size),
        real("gamma", schedule.gamma),
    )


def native_loss_scale(
    rule: LossScale,
) -> float | _native.AutomaticLossScale | _native.HistogramLossScale:
    match rule:
        case "auto":
            return native_loss_scale(AutomaticLossScale())
        case str():
            raise InputError(f'the only loss_scale with a name is "auto", not {rule!r}')
        case AutomaticLossScale():
            return _native.AutomaticLossScale(
                real("initial", rule.initial), integer("growth_interval", rule.growth_interval)
            )
        case HistogramLossScale():
            return _native.HistogramLossScale(
                real("initial", rule.initial),
                integer("update_period", rule.update_period),
                real("bin_edge", rule.bin_edge),
                real("threshold", rule.threshold),
                texts("track", rule.track),
            )
    return real("loss_scale", rule)


def native_groups(groups: Mapping[str, Hyperparameters]) -> list[_native.ParameterGroup]:
    if not isinstance(groups, Mapping):
        raise wrong_type("groups", 'a dict such as {"*.bias": {"weight_decay": 0}}', groups)
    return [
        _native.ParameterGroup(text("a group's glob", glob), native_values(values))
        for glob, values in groups.items()
    ]


def native_clip_groups(groups: ClipGroups) -> list[_native.ClipGroup]:
    return [
        _native.ClipGroup(
            [globs] if isinstance(globs, str) else texts("a clip group", globs),
            real("a group's clip_norm", norm),
        )
        for globs, norm in groups.items()
    ]


def native_keep(keep: Mapping[str, Keep]) -> dict[str, _native.Keep]:
    def rule(how: Keep) -> _native.Keep:
        if not isinstance(how, str):
            return _native.Keep(_native.KeepKind.every, integer("a period in keep", how))
        if how not in ("all", "final", "sum"):
            raise InputError(f'keep takes "all", "final", "sum" or a period, not {how!r}')
        return _native.Keep(_native.KeepKind[how], 1)

    if not isinstance(keep, Mapping):
        raise wrong_type("keep", 'a dict such as {"loss": "final"}', keep)
    return {text("a result's name", name): rule(how) for name, how in keep.items()}


def native_recompute(recompute: Recompute) -> _native.Recompute:
    if not isinstance(recompute, Recompute):
        raise wrong_type("recompute", "a taut.Recompute", recompute)
    return _native.Recompute(
        choice("mode", recompute.mode, _native.RecomputeMode),
        texts("tensors", recompute.tensors),
        texts("keep", recompute.keep),
    )
