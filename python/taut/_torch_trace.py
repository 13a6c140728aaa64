"""Runs PyTorch's exporters with the flags that keep a module trainable."""

import io
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import onnx
import torch

from ._torch_gradients import Gradients, choose_ways
from ._torch_merge import CALL, Trace
from ._torch_module import Context, Flat, copies_of, left_as_it_is
from ._torch_record import drop_tracebacks, graphs_in, name_open_axes, take_out_state
from ._torch_spellings import Spellings
from ._torch_trial import Trial, training_hidden_from
from ._torch_watch import Escapes, place

Axes = Mapping[str, Sequence[int]]


def rename_namesakes(program: torch.onnx.ONNXProgram, names: set[str]) -> bool:
    """Dynamo names inputs and outputs last, even if a value inside is already called "pad"."""
    graph = program.model.graph
    inner = (y for node in graph.all_nodes() for y in node.outputs if y not in graph.outputs)
    namesakes = [y for y in inner if y.name in names]
    for y in namesakes:
        y.name = f"{y.name}.inner"
    return bool(namesakes)


def run_exporter(
    flat: Flat, example: dict[str, torch.Tensor], outputs: list[str], axes: Axes, dynamo: bool
) -> onnx.ModelProto:
    flags: dict[str, Any]
    if dynamo:
        shapes = tuple(dict.fromkeys(axes.get(name, ()), torch.export.Dim.AUTO) for name in example)
        flags = {"optimize": False, "dynamic_shapes": (shapes,)}
    else:
        flags = {
            "do_constant_folding": False,
            "keep_initializers_as_inputs": True,
            "training": torch.onnx.TrainingMode.PRESERVE,
            "dynamic_axes": {name: {i: f"{name}_{i}" for i in axes[name]} for name in axes},
        }
    with (
        tempfile.TemporaryDirectory() as folder,
        left_as_it_is(flat),
        torch.enable_grad(),
        # A distribution checks its arguments' values, which would stop dynamo.
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(io.StringIO()),
    ):
        # They warn of just the flags that training needs, and print whole graphs when they fail.
        path = os.path.join(folder, "model.onnx")
        names: dict[str, Any] = {"input_names": list(example), "output_names": outputs}
        program = torch.onnx.export(
            flat, copies_of(example.values()), path, dynamo=dynamo, verbose=False, **names, **flags
        )
        if program and rename_namesakes(program, {*example, *outputs}):
            program.save(path, external_data=True)
        return onnx.load(path)


def mark_detaches(model: onnx.ModelProto) -> None:
    """Writes the stand-ins that TorchScript was given for detach() as dynamo writes detach()."""
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        if node.op_type == "Min" and len(node.input) == 2 and node.input[0] == node.input[1]:
            node.op_type = "Identity"
            del node.input[1]
            node.metadata_props.add(key=CALL, value="[target=torch.ops.aten.detach.default]")


@dataclass
class Tracer:
    """Traces a module in the mode that it is in at the time."""

    flat: Flat
    example: dict[str, torch.Tensor]
    axes: Axes
    dynamo: bool
    # Where TorchScript has fixed what Python read from the data.
    fixed_reads: list[str] = field(default_factory=list)

    def run(self, *contexts: Context) -> None:
        with left_as_it_is(self.flat), torch.enable_grad():
            self.flat.outputs(copies_of(self.example.values()), *contexts)

    def respellings(self, trial: Trial) -> list[Context]:
        """Returns only the rewrites that apply, so that dynamo gets an ordinary module as is."""
        gradients = Gradients(choose_ways(trial.functions, self.run), not self.dynamo)
        spellings = Spellings(not self.dynamo)
        self.run(gradients.active, lambda: spellings)
        offers: list[tuple[Context, bool]] = [
            (gradients.active, gradients.is_needed),
            (lambda: spellings, spellings.is_needed),
        ]
        return [context for context, is_needed in offers if is_needed]

    def by_torchscript(self, outputs: list[str]) -> onnx.ModelProto:
        flat = self.flat
        inputs: list[torch.Tensor] = []

        def watch() -> Escapes:
            data = [*inputs, *flat.parameters(), *map(flat.inner.get_buffer, flat.updated)]
            return Escapes(data, on_data=lambda: self.fixed_reads.append(place()))

        with flat.register_forward_pre_hook(lambda _, xs: inputs.extend(xs)), flat.inside(watch):
            model = run_exporter(flat, self.example, outputs, self.axes, dynamo=False)
        mark_detaches(model)
        # The metadata of nodes and outputs came with this version.
        model.ir_version = max(model.ir_version, 10)
        return model

    def trace(self, trial: Trial, outputs: list[str]) -> onnx.ModelProto:
        """Returns a model without the state_dict, whose last outputs are the updated buffers."""
        flat = self.flat
        flat.updated = trial.updated
        outputs = outputs + [f"{name}:new" for name in trial.updated]
        hiding = [partial(training_hidden_from, trial.hidden)] if trial.hidden else []
        with flat.inside(*hiding), flat.inside(*self.respellings(trial)):
            if self.dynamo:
                model = run_exporter(flat, self.example, outputs, self.axes, dynamo=True)
            else:
                model = self.by_torchscript(outputs)
        take_out_state(model, flat.inner)
        drop_tracebacks(model)
        name_open_axes(model)
        # A copy, since a message never gives back the memory of what was removed from it.
        return onnx.load_from_string(model.SerializeToString())

    def fixed_axes(self, trial: Trial) -> set[int]:
        """Returns the dynamic axes whose size changes the trace, as a Python loop over one does."""
        names = list(trial.outputs)
        keys = Trace(self.trace(trial, names).graph).keys
        fixed = set()
        for axis in {axis for axes in self.axes.values() for axis in axes}:
            doubled = {
                name: x.repeat_interleave(2, axis) if axis in self.axes.get(name, ()) else x
                for name, x in self.example.items()
            }
            try:
                other = replace(self, example=doubled).trace(trial, names)
            except Exception:  # The module need not take that size.
                continue
            if Trace(other.graph).keys != keys:
                fixed.add(axis)
        return fixed
