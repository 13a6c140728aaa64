"""Runs PyTorch's exporters with the flags that keep a module trainable, and notes what they lose."""

import inspect
import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import external_data_helper, numpy_helper

from ._arguments import texts, wrong_type
from ._errors import InputError, UnsupportedError
from ._model import Model

Axes = Mapping[str, Sequence[int]]


class Flat(torch.nn.Module):
    """A module with one call's other arguments fixed, which takes and returns only tensors."""

    PREFIX = "inner."

    def __init__(self, inner: torch.nn.Module, example: object) -> None:
        super().__init__()
        self.inner, self.training = inner, inner.training
        if isinstance(example, torch.Tensor):
            example = [example]
        if not isinstance(example, Mapping | tuple | list):
            raise wrong_type("example_inputs", "a tensor, a tuple or a dict", example)
        given: dict[Any, Any] = dict(
            example if isinstance(example, Mapping) else enumerate(example)
        )
        self.keys = [key for key, x in given.items() if isinstance(x, torch.Tensor)]
        self.example = tuple(given[key].detach() for key in self.keys)
        self.fixed = {key: None if key in self.keys else x for key, x in given.items()}

    def input_names(self) -> list[str]:
        parameters = inspect.signature(self.inner.forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        by_position = dict(enumerate(names))
        return [k if isinstance(k, str) else by_position.get(k, f"input_{k}") for k in self.keys]

    def outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        given = self.fixed | dict(zip(self.keys, tensors, strict=True))
        in_order = [x for key, x in given.items() if isinstance(key, int)]
        by_name = {key: x for key, x in given.items() if isinstance(key, str)}
        return dict(tensors_in(self.inner(*in_order, **by_name), ""))

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs(tensors).values())


def tensors_in(result: object, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping):
        for key, part in result.items():
            yield from tensors_in(part, f"{name}_{key}" if name else str(key))
    elif isinstance(result, tuple | list):
        for i, part in enumerate(result):
            yield from tensors_in(part, f"{name or 'output'}_{i}")


@contextmanager
def left_as_it_is(module: torch.nn.Module) -> Iterator[set[str]]:
    """Undoes what running it does. Afterwards, the set has the float buffers that had changed."""
    saved = {name: (buffer, buffer.clone()) for name, buffer in module.named_buffers()}
    changed: set[str] = set()
    try:
        with torch.random.fork_rng(devices=[]):
            yield changed
    finally:
        for name, (buffer, value) in saved.items():
            now = module.get_buffer(name)
            if now.is_floating_point() and not torch.equal(now, value):
                changed.add(name)
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, buffer)
            buffer.detach().copy_(value)


def chosen_names(argument: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    names = own if given is None else texts(argument, given)
    if len(set(names)) != len(own) or len(names) != len(own):
        raise InputError(f"{argument} must be {len(own)} different names, for {own}")
    return names


def default_axes(example: Mapping[str, torch.Tensor]) -> Axes:
    return {
        name: range(min(x.ndim, 1 if x.is_floating_point() else 2)) for name, x in example.items()
    }


def with_two_samples(example: dict[str, torch.Tensor], axes: Axes) -> dict[str, torch.Tensor]:
    """Dynamo would take a batch of one for the only size there is."""
    batched = [name for name in example if 0 in axes.get(name, ())]
    if any(len(example[name]) != 1 for name in batched):
        return example
    return example | {name: torch.cat([example[name]] * 2) for name in batched}


def run_exporter(
    flat: Flat, example: dict[str, torch.Tensor], outputs: list[str], axes: Axes, dynamo: bool
) -> onnx.ModelProto:
    flags: dict[str, Any]
    if dynamo:
        example = with_two_samples(example, axes)
        shapes = tuple(dict.fromkeys(axes.get(name, ()), torch.export.Dim.AUTO) for name in example)
        flags = {"optimize": False, "dynamic_shapes": (shapes,)}
    else:
        flags = {
            "do_constant_folding": False,
            "keep_initializers_as_inputs": True,
            "training": torch.onnx.TrainingMode.PRESERVE,
            "dynamic_axes": {name: {i: f"{name}_{i}" for i in axes[name]} for name in axes},
        }
    with tempfile.TemporaryDirectory() as folder, left_as_it_is(flat), warnings.catch_warnings():
        # They warn of just the flags that training needs.
        warnings.simplefilter("ignore")
        path = os.path.join(folder, "model.onnx")
        names: dict[str, Any] = {"input_names": list(example), "output_names": outputs}
        torch.onnx.export(
            flat, tuple(example.values()), path, dynamo=dynamo, verbose=False, **names, **flags
        )
        return onnx.load(path)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def rename(model: onnx.ModelProto, names: Mapping[str, str]) -> None:
    for graph in graphs_in(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(name, name) for name in tensors]


def drop_tracebacks(model: onnx.ModelProto) -> None:
    """They hold paths of this computer, and would go into every checkpoint."""
    for graph in graphs_in(model.graph):
        for node in graph.node:
            for entry in [p for p in node.metadata_props if p.key.endswith("stack_trace")]:
                node.metadata_props.remove(entry)


def as_initializer(name: str, tensor: torch.Tensor) -> onnx.TensorProto:
    if tensor.dtype != torch.bfloat16:
        return numpy_helper.from_array(tensor.detach().numpy(), name)
    initializer = numpy_helper.from_array(tensor.detach().view(torch.int16).numpy(), name)
    initializer.data_type = onnx.TensorProto.BFLOAT16
    return initializer


def statistics_of(model: onnx.ModelProto) -> set[str]:
    norms = [node for node in model.graph.node if node.op_type == "BatchNormalization"]
    return {name for node in norms for name in node.input[3:]}


def record_module(model: onnx.ModelProto, module: torch.nn.Module) -> None:
    """Makes the initializers those of the state_dict, and says what each one is."""
    state = {
        k: x for k, x in module.state_dict(keep_vars=True).items() if isinstance(x, torch.Tensor)
    }
    first_names: dict[int, str] = {}
    own = {name: first_names.setdefault(id(x), name) for name, x in state.items()}

    graph = model.graph
    names = {x.name: x.name.removeprefix(Flat.PREFIX) for x in graph.initializer}
    names = {old: own.get(new, new) for old, new in names.items()}
    # An exporter names results after ops, and a parameter may be called "embedding" too.
    results = {name for each in graphs_in(graph) for node in each.node for name in node.output}
    taken = results & {*state, *names.values()}
    rename(model, names | {name: f"{name}:result" for name in taken})

    others = [x for x in graph.initializer if x.name not in state]
    inputs = [x for x in graph.input if x.name not in names.values()]
    del graph.initializer[:], graph.input[:]
    graph.input.extend(inputs)
    graph.initializer.extend(as_initializer(name, state[name]) for name in first_names.values())
    graph.initializer.extend(others)

    statistics = statistics_of(model)
    read = {name for each in graphs_in(graph) for node in each.node for name in node.input}

    def role_of(name: str) -> str:
        if not isinstance(state[name], torch.nn.Parameter):
            return "statistic" if name in statistics else "buffer"
        return "parameter" if state[name].requires_grad and name in read else "frozen"

    record = {
        "roles": {
            x.name: role_of(x.name) if x.name in state else "constant" for x in graph.initializer
        },
        "aliases": {name: first for name, first in own.items() if name != first},
    }
    model.metadata_props.add(key="taut.module", value=json.dumps(record))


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


def export(
    module: torch.nn.Module,
    example_inputs: object,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Axes | None,
    exporter: str | None,
) -> Model:
    if not isinstance(module, torch.nn.Module):
        raise wrong_type("module", "a torch.nn.Module", module)
    if exporter not in (None, "dynamo", "torchscript"):
        raise InputError(f'exporter must be "dynamo", "torchscript" or None, but is {exporter!r}')
    flat = Flat(module, example_inputs)
    inputs = chosen_names("input_names", input_names, flat.input_names())
    example = dict(zip(inputs, flat.example, strict=True))
    with left_as_it_is(module) as updated, torch.no_grad():
        outputs = chosen_names("output_names", output_names, list(flat.outputs(flat.example)))
    if not outputs:
        raise InputError("the module returns no tensor")
    if clashes := {*inputs, *outputs} & set(module.state_dict()) or {*inputs} & {*outputs}:
        raise InputError(
            f"the names {sorted(clashes)} are used twice; set input_names or output_names"
        )
    axes = default_axes(example) if dynamic_axes is None else dynamic_axes
    for name, own in axes.items():
        if name not in example or not set(own) <= set(range(example[name].ndim)):
            raise InputError(
                f'dynamic_axes: no input "{name}" has the axes {list(own)}; the inputs are {inputs}'
            )

    failures: list[str] = []
    for each in [exporter] if exporter else ["dynamo", "torchscript"]:
        try:
            model = run_exporter(flat, example, outputs, axes, dynamo=each == "dynamo")
        except Exception as error:  # The exporters raise whatever tracing met.
            failures.append(f"{each}: {first_line(error)}")
            cause = error
            continue
        if failures:
            warnings.warn(
                "the module was exported by TorchScript, which forgets detach() and padding_idx "
                f"and fixes Python's branches at the example, since {failures[0]}",
                stacklevel=3,
            )
        drop_tracebacks(model)
        record_module(model, module)
        if stale := sorted((updated & set(module.state_dict())) - statistics_of(model)):
            warnings.warn(
                f"the module updates the buffers {stale} as it runs, but its export does not",
                stacklevel=3,
            )
        return as_model(model, module)
    raise UnsupportedError("\n  ".join(["PyTorch cannot export the module:", *failures])) from cause
