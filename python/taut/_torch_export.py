"""Runs PyTorch's exporters with the flags that keep a module trainable."""

import io
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import onnx
import torch
from onnx import external_data_helper

from ._arguments import texts, wrong_type
from ._errors import InputError, UnsupportedError
from ._model import Model
from ._torch_module import Flat, Trial, left_as_it_is
from ._torch_record import drop_tracebacks, name_open_axes, record_module, statistics_of

Axes = Mapping[str, Sequence[int]]


def chosen_names(argument: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    names = own if given is None else texts(argument, given)
    if len(set(names)) != len(own) or len(names) != len(own):
        raise InputError(f"{argument} must be {len(own)} different names, for {own}")
    return names


def chosen_axes(given: Axes | None, example: Mapping[str, torch.Tensor]) -> Axes:
    if given is None:
        return {
            name: range(min(x.ndim, 1 if x.is_floating_point() else 2))
            for name, x in example.items()
        }
    for name, axes in given.items():
        if not isinstance(axes, Iterable):
            raise wrong_type(f'dynamic_axes["{name}"]', "a list of axes", axes)
        if name not in example or not set(axes) <= set(range(example[name].ndim)):
            raise InputError(
                f'dynamic_axes: no input "{name}" has the axes {list(axes)}; '
                f"the inputs are {list(example)}"
            )
    return given


def with_two_samples(example: dict[str, torch.Tensor], axes: Axes) -> dict[str, torch.Tensor]:
    """Dynamo would take a batch of one for the only size there is, and BatchNorm refuses it."""
    batched = [name for name in example if 0 in axes.get(name, ())]
    if any(len(example[name]) != 1 for name in batched):
        return example
    return example | {name: torch.cat([example[name]] * 2) for name in batched}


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
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(io.StringIO()),
    ):
        # They warn of just the flags that training needs, and print whole graphs when they fail.
        path = os.path.join(folder, "model.onnx")
        names: dict[str, Any] = {"input_names": list(example), "output_names": outputs}
        program = torch.onnx.export(
            flat, tuple(example.values()), path, dynamo=dynamo, verbose=False, **names, **flags
        )
        if program and rename_namesakes(program, {*example, *outputs}):
            program.save(path, external_data=True)
        return onnx.load(path)


def as_model(model: onnx.ModelProto, module: torch.nn.Module) -> Model:
    if sum(x.nbytes for x in (*module.parameters(), *module.buffers())) < 2**30:
        return Model(model.SerializeToString())
    # Too large for one message. The files are mapped, and so outlive their folder.
    with tempfile.TemporaryDirectory() as folder:
        external_data_helper.convert_model_to_external_data(model, location="weights")
        onnx.save(model, os.path.join(folder, "model.onnx"))
        return Model(os.path.join(folder, "model.onnx"))


def first_line(error: BaseException) -> str:
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]:.300}"


def first_export(
    flat: Flat,
    example: dict[str, torch.Tensor],
    outputs: list[str],
    axes: Axes,
    exporters: Sequence[str],
) -> tuple[onnx.ModelProto, list[str]]:
    """The model from the first exporter that succeeds, and why any before it failed."""
    failures: list[str] = []
    for each in exporters:
        try:
            return run_exporter(flat, example, outputs, axes, dynamo=each == "dynamo"), failures
        except Exception as error:  # The exporters raise whatever tracing met.
            failures.append(f"{each}: {first_line(error)}")
            cause = error
    raise UnsupportedError("\n  ".join(["PyTorch cannot export the module:", *failures])) from cause


def export(
    module: torch.nn.Module,
    example_inputs: object,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Axes | None,
    exporter: str | None,
) -> Model:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise wrong_type("module", "a torch.nn.Module that is not scripted", module)
    if exporter not in (None, "dynamo", "torchscript"):
        raise InputError(f'exporter must be "dynamo", "torchscript" or None, but is {exporter!r}')
    flat = Flat(module, example_inputs)
    inputs = chosen_names("input_names", input_names, list(flat.example()))
    example = dict(zip(inputs, flat.example().values(), strict=True))
    axes = chosen_axes(dynamic_axes, example)
    example = with_two_samples(example, axes)
    trial = Trial(flat, list(example.values()))
    outputs = chosen_names("output_names", output_names, trial.output_names)
    if not outputs:
        raise InputError("the module returns no tensor")
    if clashes := {*inputs, *outputs} & set(module.state_dict()) or {*inputs} & {*outputs}:
        raise InputError(
            f"the names {sorted(clashes)} are used twice; set input_names or output_names"
        )

    exporters = [exporter] if exporter else ["dynamo", "torchscript"]
    model, failures = first_export(flat, example, outputs, axes, exporters)
    drop_tracebacks(model)
    name_open_axes(model)
    record_module(model, module, trial.learning)

    def warn(cause: object, message: str) -> None:
        if cause:
            warnings.warn(message, stacklevel=4)

    warn(
        failures,
        "the module was exported by TorchScript, which forgets detach() and padding_idx "
        f"and fixes Python's branches at the example, since {''.join(failures)}",
    )
    stale = sorted((trial.updated_buffers & set(module.state_dict())) - statistics_of(model))
    warn(stale, f"the module updates the buffers {stale} as it runs, but its export does not")
    warn(
        trial.lost,
        f"no exporter keeps {' or '.join(sorted(trial.lost))}, so gradients may differ; "
        "detach() is kept",
    )
    dropped = sorted({*inputs} - {x.name for x in model.graph.input})
    warn(dropped, f"the export does not read the inputs {dropped}")
    return as_model(model, module)
