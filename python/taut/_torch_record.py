"""Gives an exported model the names of its module, and a record of what each tensor is."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import onnx
import torch
from onnx import helper, numpy_helper

from ._torch_module import Flat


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


def name_open_axes(model: onnx.ModelProto) -> None:
    """Dynamo leaves its own symbols, such as "s95". Each gets the name of its first place."""
    names: dict[str, str] = {}
    for x in model.graph.input:
        for axis, dim in enumerate(x.type.tensor_type.shape.dim):
            if dim.dim_param.isidentifier():
                names.setdefault(dim.dim_param, f"{x.name}_{axis}")
    for graph in graphs_in(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param:
                    dim.dim_param = re.sub(r"\w+", lambda s: names.get(s[0], s[0]), dim.dim_param)


def drop_tracebacks(model: onnx.ModelProto) -> None:
    """Removes stack traces, which hold local paths and would go into every checkpoint."""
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


def state_of(module: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors of the state_dict, and for each name the first one that its tensor has."""
    state = {
        k: x for k, x in module.state_dict(keep_vars=True).items() if isinstance(x, torch.Tensor)
    }
    first_names: dict[int, str] = {}
    return state, {name: first_names.setdefault(id(x), name) for name, x in state.items()}


def take_out_state(model: onnx.ModelProto, module: torch.nn.Module) -> None:
    """Makes the nodes read the state_dict by its names, and removes its tensors for now."""
    state, own = state_of(module)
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
    graph.initializer.extend(others)


def assign_last_outputs(model: onnx.ModelProto, buffers: Sequence[str]) -> None:
    """Makes the last outputs the new values of these buffers."""
    if not buffers:
        return
    domain, op, graph = "ai.graphcore", "CopyVarUpdate", model.graph
    for name, value in zip(buffers, graph.output[-len(buffers) :], strict=True):
        graph.node.append(
            helper.make_node(op, [name, value.name], [f"{name}:updated"], domain=domain)
        )
    del graph.output[-len(buffers) :]
    # With this definition, other runtimes can still open the file.
    body = [helper.make_node("Identity", ["value"], ["result"])]
    opsets = [each for each in model.opset_import if not each.domain]
    model.functions.append(
        helper.make_function(domain, op, ["variable", "value"], ["result"], body, opsets)
    )
    model.opset_import.add(domain=domain, version=1)


def record_module(
    model: onnx.ModelProto,
    module: torch.nn.Module,
    learning: Collection[int],
    updated: Collection[str],
) -> None:
    """Puts the state_dict in as initializers, and says what each one is.

    `learning` has the ids of the parameters that get a gradient.
    """
    state, own = state_of(module)
    graph = model.graph
    others = list(graph.initializer)
    del graph.initializer[:]
    firsts = dict.fromkeys(own.values())
    graph.initializer.extend(as_initializer(name, state[name]) for name in firsts)
    graph.initializer.extend(others)

    statistics = statistics_of(model) | set(updated)

    def role_of(name: str) -> str:
        if not isinstance(state[name], torch.nn.Parameter):
            return "statistic" if name in statistics else "buffer"
        return "parameter" if id(state[name]) in learning else "frozen"

    record = {
        "roles": {
            x.name: role_of(x.name) if x.name in state else "constant" for x in graph.initializer
        },
        "aliases": {name: first for name, first in own.items() if name != first},
    }
    model.metadata_props.add(key="taut.module", value=json.dumps(record))
