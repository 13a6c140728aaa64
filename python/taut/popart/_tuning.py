"""The options and annotations that change how a program runs, but not its results."""

import glob
import tempfile
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from .._arguments import integer
from .._errors import BudgetError, UnsupportedError
from .._predictor import Predictor
from .._recipe import Recompute
from .._trainer import Trainer
from ..experimental import CompilerOptions, Serialization
from ._annotations import (
    PIPELINE_STAGE,
    RECOMPUTE,
    SERIALIZE_FACTOR,
    SERIALIZE_MODE,
    VIRTUAL_GRAPH,
    RecomputeType,
)
from ._options import (
    RecomputationType,
    SessionOptions,
    SubgraphCopyingStrategy,
    TensorLocationSettings,
    TensorStorage,
)
from ._program import Program
from ._protos import attribute, reads

Runner = TypeVar("Runner", bound=Trainer | Predictor)

_RECOMPUTE_MODES: dict[RecomputationType, Literal["marked", "norms", "standard", "all"]] = {
    RecomputationType.NoRecompute: "marked",
    RecomputationType.Standard: "standard",
    RecomputationType.NormOnly: "norms",
    RecomputationType.Pipeline: "all",
    RecomputationType.RecomputeAll: "all",
}


def stages_of(program: Program) -> list[int | None]:
    """For each node. Without a stage of its own, that is its virtual graph."""
    return [attribute(x, PIPELINE_STAGE, attribute(x, VIRTUAL_GRAPH)) for x in program.nodes]


def recompute_for(program: Program, options: SessionOptions) -> Recompute:
    def marked(mark: RecomputeType) -> set[str]:
        return {y for x in program.nodes if attribute(x, RECOMPUTE) == mark for y in x.output if y}

    def globs(names: set[str]) -> list[str]:
        return [glob.escape(own) for name in sorted(names) for own in program.graph.names_of(name)]

    mode = _RECOMPUTE_MODES[options.autoRecomputation]
    dropped, kept = marked(RecomputeType.Recompute), marked(RecomputeType.Checkpoint)
    if options.autoRecomputation == RecomputationType.Pipeline:
        staged = list(zip(program.nodes, stages_of(program), strict=True))
        made_in = {y: stage for node, stage in staged for y in node.output}
        kept |= {x for node, stage in staged for x in reads(node) if made_in.get(x, stage) != stage}
    if mode == "marked" and not dropped:
        return Recompute()
    return Recompute(mode, tensors=globs(dropped), keep=globs(kept - dropped))


def _serializations(program: Program) -> dict[str, Serialization]:
    views = ("Flatten", "Identity", "Nop", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
    sources = {node.output[0]: node.input[0] for node in program.nodes if node.op_type in views}
    by_weight = {}
    for node in program.nodes:
        mode = attribute(node, SERIALIZE_MODE, b"none").decode()
        factor = attribute(node, SERIALIZE_FACTOR, 0)
        if mode == "none" or factor < 2:
            continue
        path = [node.input[1]]
        while path[-1] in sources:
            path.append(sources[path[-1]])
        if path[-1] not in program.initializers:
            raise UnsupportedError(
                f'"{node.output[0]}" cannot be serialized, since its right operand is no weight'
            )
        # An anchored gradient is needed whole, and inference widens a 16-bit weight whole.
        is_widened = not program.is_training and program.types[path[-1]].dtype.itemsize < 4
        if not is_widened and not set(path).intersection(program.gradients):
            by_weight[path[-1]] = Serialization(factor, mode)
    return by_weight


def _is_off_chip(settings: TensorLocationSettings) -> bool:
    return settings.location.storage == TensorStorage.OffChip


def compile_within_budget(
    program: Program, options: SessionOptions, open_runner: Callable[..., Runner], turns: int
) -> Runner:
    """Slices of a batch and tensors off the chip become a budget that lacks their bytes."""
    is_early = options.subgraphCopyingStrategy == SubgraphCopyingStrategy.OnEnterAndExit
    settings: dict[str, Any] = {
        "memory": options.memory,
        "offload": options.offload,
        "threads": options.threads,
        "experimental": CompilerOptions(
            outline=options.enableOutlining,
            outline_threshold=options.outlineThreshold,
            copies="on_enter_and_exit" if is_early else "just_in_time",
            share_buffers=options.aliasZeroCopy,
            serialize=_serializations(program),
        ),
    }
    shapes = {name: [turns, *info.shape()[1:]] for name, info in program.graph.inputs.items()}
    runner = open_runner(**settings)
    plan = runner.plan(shapes)

    in_arena = (options.activationTensorLocationSettings, options.accumulatorTensorLocationSettings)
    off_chip = (
        plan.weight_bytes * _is_off_chip(options.weightTensorLocationSettings)
        + plan.state_bytes * _is_off_chip(options.optimizerStateTensorLocationSettings)
        + plan.arena_bytes * any(map(_is_off_chip, in_arena))
    )
    slices = max(integer("factor", options.batchSerializationSettings.factor), 1)
    saved = off_chip + plan.arena_bytes - plan.arena_bytes // slices
    if saved == 0:
        return runner
    if off_chip and options.offload is None:
        settings["offload"] = tempfile.gettempdir()
    try:
        runner = open_runner(**settings | {"memory": max(plan.total_bytes - saved, 0)})
        runner.plan(shapes)
    except BudgetError as error:
        runner = open_runner(**settings | {"memory": error.minimum_bytes})
        runner.plan(shapes)
    return runner
