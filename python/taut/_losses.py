"""Losses that Taut adds to a model.

A loss names tensors of the model. A label or target name that the model lacks becomes a new
input, which each batch must then hold.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

__all__ = ["CTC", "L1", "BinaryCrossEntropy", "CrossEntropy", "MeanSquaredError"]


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

    _type = "cross_entropy"
    logits: str
    labels: str = "labels"
    ignore_index: int = -100
    axis: int = -1
    _: KW_ONLY
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0
    shift: bool | None = None


@dataclass(frozen=True)
class MeanSquaredError:
    """The mean of (output - target)^2 over all elements. The two shapes must be equal."""

    _type = "mse"
    output: str
    target: str = "target"


@dataclass(frozen=True)
class L1:
    """The mean of |output - target| over all elements. The two shapes must be equal."""

    output: str
    target: str = "target"


@dataclass(frozen=True)
class BinaryCrossEntropy:
    """The mean over all elements, for targets from 0 to 1 that are shaped like the logits.

    Attributes:
        class_weights: The weight of a positive target: one, or one for each class of the last axis.
        label_smoothing: Moves each target this share of the way to 0.5.
        from_logits: False for probabilities. Those of a final sigmoid are recognised in any case.
    """

    _type = "binary_cross_entropy"
    logits: str
    target: str = "target"
    _: KW_ONLY
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0
    from_logits: bool = True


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


Loss = str | CrossEntropy | MeanSquaredError | L1 | BinaryCrossEntropy | CTC
