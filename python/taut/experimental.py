"""The compiler's insides, for people who build tools. All of it is open to change."""

from dataclasses import dataclass
from typing import Literal

from . import _native
from ._arguments import choice, real, wrong_type
from ._native import (
    Context,
    GradientScopes,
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
    "OpId",
    "PartItem",
    "ReservedPrefix",
    "Schedule",
    "ScheduleNode",
    "SupportedOp",
    "TensorId",
    "backward_graph_name",
    "edge_gradient_name",
    "gradient_name",
    "recomputed_name",
    "reserved_prefixes",
    "schedule",
    "scoped",
    "strip_prefixes",
    "supported_ops",
]


@dataclass(frozen=True, kw_only=True)
class CompilerOptions:
    """For `experimental=`. None of these changes a result, beyond rounding.

    Args:
        inline_calls: Optimise across the model's own functions, rather than keep them as calls.
        outline: Turn repeated sequences of kernels into called graphs.
        outline_threshold: What outlining must save; a product counts 1000 and another kernel 0.1.
        copies: When the operands and results of a call cross into and out of the called graph.
        share_buffers: Let a called graph work on its caller's memory, so that a copy moves nothing.
    """

    inline_calls: bool = True
    outline: bool = True
    outline_threshold: float = 1
    copies: Literal["just_in_time", "on_enter_and_exit"] = "just_in_time"
    share_buffers: bool = True


def _native_options(options: CompilerOptions) -> _native.CompilerOptions:
    if not isinstance(options, CompilerOptions):
        raise wrong_type("experimental", "a taut.experimental.CompilerOptions", options)
    return _native.CompilerOptions(
        bool(options.inline_calls),
        bool(options.outline),
        real("outline_threshold", options.outline_threshold),
        choice("copies", options.copies, _native.CopyStrategy),
        bool(options.share_buffers),
    )
