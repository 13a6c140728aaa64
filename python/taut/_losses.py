"""Losses that Taut adds to a model.

A loss names tensors of the model. A label or target name that the model lacks becomes a new
input, which each batch must then hold.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import _native
from ._arguments import budget, flag, int32, integer, real, reals, text, wrong_type
from ._errors import InputError


def _optional_flag(name: str, value: bool | None) -> bool | None:
    return None if value is None else flag(name, value)


@dataclass(frozen=True)
class CrossEntropy:
    """The mean softmax cross-entropy over the labels that are not ignored; 0 if all of them are.

    Attributes:
        logits: The tensor of the model that scores each class. If it comes from a softmax, the
            loss is taken of the logits before that.
        labels: Class indices, shaped like the logits without their class axis.
        ignore_index: A label that does not count.
        axis: The axis of the logits that holds the classes.
        class_weights: One for each class. The mean is then weighted by the labels' classes.
        label_smoothing: The share of each label that is spread evenly over all classes.
        shift: Scores each position against the next label, along the labels' last axis. With None,
            nothing is shifted, but a causal model whose labels repeat its input is refused.
    """

    logits: str
    labels: str = "labels"
    ignore_index: int = -100
    axis: int = -1
    _: KW_ONLY
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0
    shift: bool | None = None

    def _to_native(self) -> _native.CrossEntropy:
        return _native.CrossEntropy(
            text("logits", self.logits),
            text("labels", self.labels),
            integer("ignore_index", self.ignore_index),
            int32("axis", self.axis),
            reals("class_weights", self.class_weights),
            real("label_smoothing", self.label_smoothing),
            _optional_flag("shift", self.shift),
        )


@dataclass(frozen=True)
class MeanSquaredError:
    """The mean of (output - target)^2 over all elements. The two shapes must be equal."""

    output: str
    target: str = "target"

    def _to_native(self) -> _native.MeanSquaredError:
        return _native.MeanSquaredError(text("output", self.output), text("target", self.target))


@dataclass(frozen=True)
class L1:
    """The mean of |output - target| over all elements. The two shapes must be equal."""

    output: str
    target: str = "target"

    def _to_native(self) -> _native.L1:
        return _native.L1(text("output", self.output), text("target", self.target))


@dataclass(frozen=True)
class BinaryCrossEntropy:
    """The mean over all elements, for targets from 0 to 1 that are shaped like the logits.

    Attributes:
        class_weights: The weight of a positive target: one, or one for each class of the last axis.
        label_smoothing: Moves each target this share of the way to 0.5.
        from_logits: False for probabilities. Those of a final sigmoid are recognised in any case.
    """

    logits: str
    target: str = "target"
    _: KW_ONLY
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0
    from_logits: bool = True

    def _to_native(self) -> _native.BinaryCrossEntropy:
        return _native.BinaryCrossEntropy(
            text("logits", self.logits),
            text("target", self.target),
            reals("class_weights", self.class_weights),
            real("label_smoothing", self.label_smoothing),
            flag("from_logits", self.from_logits),
        )


@dataclass(frozen=True)
class CTC:
    """Connectionist temporal classification, as `torch.nn.functional.ctc_loss` defines it.

    Attributes:
        log_probs: The tensor of the model that scores each class: [time, batch, classes].
        targets: [batch, labels], padded with anything.
        input_lengths: The frames of each sample. With None, each has all.
        target_lengths: The labels of each sample. With None, the padding is negative.
        blank: The class that stands for no label.
        reduction: "mean" divides each sample's loss by its number of labels first.
        zero_infinity: A sample with too few frames counts as 0. Otherwise a step refuses it.
        from_logits: Unless it is False, the scores get a log-softmax, which leaves
            log-probabilities as they are. A final softmax is recognised in any case.
        batch_major: The scores are [batch, time, classes].
        memory: The most scratch, as for `taut.ctc.plan_loss`.
    """

    log_probs: str
    targets: str = "targets"
    input_lengths: str | None = "input_lengths"
    target_lengths: str | None = "target_lengths"
    blank: int = 0
    reduction: Literal["mean", "sum"] = "mean"
    zero_infinity: bool = False
    _: KW_ONLY
    from_logits: bool | None = None
    batch_major: bool = False
    memory: int | str | None = None

    def _to_native(self) -> _native.CTC:
        if self.reduction not in ("mean", "sum"):
            raise InputError(f'reduction must be "mean" or "sum", but is {self.reduction!r}')
        native = _native.CTC(
            text("log_probs", self.log_probs),
            text("targets", self.targets),
            text("input_lengths", self.input_lengths or ""),
            text("target_lengths", self.target_lengths or ""),
            integer("blank", self.blank),
            _native.LossReduction[self.reduction],
            flag("zero_infinity", self.zero_infinity),
            _optional_flag("from_logits", self.from_logits),
            flag("batch_major", self.batch_major),
        )
        native.memory = budget(self.memory)
        return native


Loss = str | CrossEntropy | MeanSquaredError | L1 | BinaryCrossEntropy | CTC
NativeLoss = (
    _native.CrossEntropy
    | _native.MeanSquaredError
    | _native.L1
    | _native.BinaryCrossEntropy
    | _native.CTC
)


def native_loss(loss: Loss) -> str | NativeLoss:
    if not isinstance(loss, Loss):
        raise wrong_type("loss", 'a tensor name or a loss such as CrossEntropy("logits")', loss)
    return loss if isinstance(loss, str) else loss._to_native()
