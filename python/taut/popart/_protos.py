"""Searches and edits of ONNX nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto

GRAPHCORE = "ai.graphcore"
# Taut's importer gives a model with this producer PopART's rules for weights and for dropout.
PRODUCER = "taut.popart"


def is_graphcore(node: NodeProto, *ops: str) -> bool:
    return node.domain == GRAPHCORE and node.op_type in ops


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for each in node.attribute:
        if each.name == name:
            return onnx.helper.get_attribute_value(each)
    return default


def remove_attributes(node: NodeProto, *names: str) -> None:
    for index in reversed(range(len(node.attribute))):
        if node.attribute[index].name in names:
            del node.attribute[index]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def _own_names(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return names.union(*(node.output for node in graph.node))


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = _own_names(graph)
        inner = [name for each in graph.node for name in reads(each)]
        names += [name for name in (*inner, *(y.name for y in graph.output)) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        own = _own_names(graph)
        visible = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            rename_reads(inner, visible)
        for output in graph.output:
            output.name = visible.get(output.name, output.name)


def needed_nodes(nodes: Sequence[NodeProto], results: Iterable[str]) -> list[NodeProto]:
    """Those that the results come from, and those that have an effect."""
    wanted, needed = set(results), []
    for node in reversed(nodes):
        effects = ("Abort", "CopyVarUpdate", "PrintTensor")
        if wanted.intersection(node.output) or any(
            is_graphcore(each, *effects) for each in nested([node])
        ):
            wanted.update(reads(node))
            needed.append(node)
    return needed[::-1]


def opsets_of(model: ModelProto) -> dict[str, int]:
    """By domain, with "" for that of ONNX."""
    return {
        "" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import
    }


def make_model(
    graph: GraphProto, opsets: Mapping[str, int], functions: Iterable[onnx.FunctionProto] = ()
) -> ModelProto:
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    # Before IR version 4, ONNX's checker wants the initializers of subgraphs among their inputs.
    version = max(onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)
    return ModelProto(
        ir_version=version,
        producer_name=PRODUCER,
        opset_import=imports,
        graph=graph,
        functions=functions,
    )


def upgrade_opset_6(model: ModelProto) -> None:
    """Opset 7, where Taut starts, always does what these attributes had to ask for."""
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version == 6:
            opset.version = 7
            for node in nested(model.graph.node):
                remove_attributes(node, "broadcast", "is_test", "output_sequence")
