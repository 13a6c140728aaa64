"""Changes that a Trainer makes to a pretrained model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

__all__ = ["LinearHead", "LoRA"]


@dataclass(frozen=True)
class LinearHead:
    """A new classifier on one tensor. It becomes the model's only output.

    Whatever it does not depend on is removed. Its weights are "head.weight" and "head.bias".

    Attributes:
        tensor: The features: [batch, features], [batch, positions, features] or an image.
        pooling: "mean" averages over the positions or the image, and "first" takes the first
            position. With "none", each position is classified.
        mask: [batch, positions], with 0 where a position does not count. It implies the mean. A
            name that the model lacks becomes a new input.
        output: The name of the scores.
    """

    tensor: str
    classes: int
    _: KW_ONLY
    pooling: Literal["none", "mean", "first"] = "none"
    mask: str | None = None
    output: str = "logits"


@dataclass(frozen=True)
class LoRA:
    """Freezes the model, and lets each target W act as W + alpha / rank * B A, with thin A and B.

    Attributes:
        alpha: By default the rank.
        targets: Globs for the names of weights or of their layers, or the end of a layer's name,
            such as "q_proj". By default the weights of all products and convolutions, but for
            embeddings.
        frozen: How the frozen weights of products and embeddings are held.
        dropout: The share of each adapter's inputs that a training step drops.
    """

    rank: int = 8
    alpha: float | None = None
    targets: Sequence[str] = ()
    _: KW_ONLY
    frozen: Literal["f32", "bf16", "int8", "int4"] = "f32"
    dropout: float = 0.0
