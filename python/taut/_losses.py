"""Losses that Taut adds to a model.

A loss names tensors of the model. A label or target name that the model lacks becomes a new
input, which each batch must then hold.
"""

from dataclasses import dataclass

from . import _native
from ._arguments import int32, integer, text, wrong_type


@dataclass(frozen=True)
class CrossEntropy:
    """The mean softmax cross-entropy over the labels that are not ignored; 0 if all of them are.

    Attributes:
        logits: The tensor of the model that scores each class.
        labels: Class indices, shaped like the logits without their class axis.
        ignore_index: A label that does not count.
        axis: The axis of the logits that holds the classes.
    """

    logits: str
    labels: str = "labels"
    ignore_index: int = -100
    axis: int = -1

    def _to_native(self) -> _native.CrossEntropy:
        return _native.CrossEntropy(
            text("logits", self.logits),
            text("labels", self.labels),
            integer("ignore_index", self.ignore_index),
            int32("axis", self.axis),
        )


@dataclass(frozen=True)
class MeanSquaredError:
    """The mean of (output - target)^2 over all elements. The two shapes must be equal."""

    output: str
    target: str = "target"

    def _to_native(self) -> _native.MeanSquaredError:
        return _native.MeanSquaredError(text("output", self.output), text("target", self.target))


Loss = str | CrossEntropy | MeanSquaredError


def native_loss(loss: Loss) -> str | _native.CrossEntropy | _native.MeanSquaredError:
    if not isinstance(loss, Loss):
        raise wrong_type("loss", 'a tensor name or a loss such as CrossEntropy("logits")', loss)
    return loss if isinstance(loss, str) else loss._to_native()
