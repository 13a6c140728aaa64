"""The compiler's insides, for people who build tools. All of it is open to change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from . import _native
from ._arguments import integer, text
from ._model import ModelSource, native_model
from ._native import (
    Context,
    GradientScopes,
    Lineage,
    OpId,
    PartItem,
    ReservedPrefix,
    Schedule,
    ScheduleNode,
    SupportedOp,
    TensorId,
    backward_graph_name,
    edge_gradient_name,
    gradient_name,
    recomputed_name,
    reserved_prefixes,
    schedule,
    scoped,
    strip_prefixes,
    supported_ops,
)

__all__ = [
    "CompilerOptions",
    "Context",
    "GradientScopes",
    "Lineage",
    "OpId",
    "PartItem",
    "ReservedPrefix",
    "Schedule",
    "ScheduleNode",
    "Serialization",
    "SupportedOp",
    "TensorId",
    "backward_graph_name",
    "edge_gradient_name",
    "gradient_name",
    "lineage",
    "recomputed_name",
    "reserved_prefixes",
    "schedule",
    "scoped",
    "strip_prefixes",
    "supported_ops",
]


@dataclass(frozen=True)
class Serialization:
    """A product x w as `factor` smaller ones, of which the last may be short.

    `mode` cuts the rows of x, the axis that is summed over, or the columns of w.
    """

    factor: int
    mode: Literal["input_channels", "reducing_dim", "output_channels"] = "output_channels"


@dataclass(frozen=True, kw_only=True)
class CompilerOptions:
    """For `experimental=`. None of these changes a result, beyond rounding.

    Args:
        inline_calls: Optimise across the model's own functions, rather than keep them as calls.
        outline: Turn repeated sequences of kernels into called graphs.
        outline_threshold: What outlining must save; a product counts 1000 and another kernel 0.1.
        copies: When the operands and results of a call cross into and out of the called graph.
        share_buffers: Let a called graph work on its caller's memory, so that a copy moves nothing.
        serialize: By the name of a weight, how to cut the products whose right operand it is.
        pack_rows: When to skip the rows that cannot reach a result, such as padding.
    """

    inline_calls: bool = True
    outline: bool = True
    outline_threshold: float = 1
    copies: Literal["just_in_time", "on_enter_and_exit"] = "just_in_time"
    share_buffers: bool = True
    serialize: Mapping[str, Serialization] = field(default_factory=dict)
    pack_rows: Literal["if_faster", "always", "never"] = "if_faster"


def lineage(
    model: ModelSource, tensor: str, shapes: Mapping[str, Sequence[int]] | None = None
) -> Lineage:
    """A tensor's root weight, who shares that, and its gradient and state.

    Sizes that neither `shapes` nor the model gives are taken as 1.
    """
    sizes = {
        text("an input's name", name): [integer(f"a size of {name!r}", size, 0) for size in shape]
        for name, shape in (shapes or {}).items()
    }
    return _native.lineage(native_model(model), text("tensor", tensor), sizes)
