"""A graph while it is built."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from .._arguments import integer, text, texts
from .._arrays import Array
from .._errors import InputError
from ._protos import GRAPHCORE, make_model
from ._tensors import TensorInfo, declaration
from ._types import TypeTable

DEFAULT_OPSET = 10


@dataclass
class SharedParts:
    """What the main graph and its subgraphs have in common. No name occurs in two of them."""

    opsets: dict[str, int]
    types: TypeTable = field(default_factory=TypeTable)
    initializers: dict[str, Array] = field(default_factory=dict)
    external: dict[str, TensorProto] = field(default_factory=dict)
    name_counts: Counter[str] = field(default_factory=Counter)
    # The model that was loaded, for all of it that is not its graph.
    loaded: onnx.ModelProto | None = None

    def all_opsets(self) -> dict[str, int]:
        return {"": DEFAULT_OPSET, GRAPHCORE: 1, **self.opsets}


class Graph:
    def __init__(self, shared: SharedParts, name: str, *, is_main: bool) -> None:
        self.shared = shared
        self.name = name
        self.is_main = is_main
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.outputs: list[str] = []
        self.scopes: list[str] = []
        # Each new node gets these attributes.
        self.annotations: dict[str, int] = {}
        self._producers: dict[str, NodeProto] = {}

    def fresh_name(self, stem: str) -> str:
        """`stem` in the present scope, and from its second use on with a number."""
        name = first = "/".join([*self.scopes, stem])
        while name in self.shared.types:
            self.shared.name_counts[first] += 1
            name = f"{first}/{self.shared.name_counts[first]}"
        return name

    def add_input(self, info: TensorInfo | None, stem: str) -> str:
        name = self.fresh_name(text("debugContext", stem) or "input")
        self.shared.types.add_input(name, info)
        self.inputs.append(declaration(name, info))
        return name

    def add_op(
        self,
        domain: str,
        op: str,
        args: Sequence[str],
        attributes: Sequence[AttributeProto],
        outputs: int,
        stem: str,
    ) -> list[str]:
        stem = text("debugContext", stem)
        count = integer("num_outputs", outputs, minimum=0)
        names = [self.fresh_name(f"{stem or op}:{i}") for i in range(count)]
        node = NodeProto(
            op_type=op, input=texts("args", args), output=names, attribute=attributes, domain=domain
        )
        if stem:
            node.name = names[0] if names else stem
        node.attribute.extend(onnx.helper.make_attribute(*a) for a in self.annotations.items())
        self.append(node)
        return names

    def append(self, node: NodeProto) -> None:
        self.shared.types.add_node(node, self.shared.all_opsets())
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.output, node))

    def producer(self, outputs: str | set[str]) -> NodeProto:
        """The node that has these among its outputs."""
        names = [outputs] if isinstance(outputs, str) else texts("nodeOutputNames", outputs)
        node = self._producers.get(names[0]) if names else None
        if node is None or not set(names).issubset(node.output):
            raise InputError(f"no node of this graph has the outputs {sorted(names)}")
        return node

    def to_proto(self) -> onnx.GraphProto:
        types = self.shared.types
        inner = [y for node in self.nodes for y in node.output if y not in self.outputs]
        return onnx.helper.make_graph(
            self.nodes,
            self.name,
            self.inputs,
            [declaration(name, types.find(name)) for name in self.outputs],
            value_info=[declaration(name, types[name]) for name in inner if types.find(name)],
        )

    def to_model(self) -> onnx.ModelProto:
        shared = self.shared
        model = make_model(self.to_proto(), shared.all_opsets())
        if shared.loaded:
            model.ir_version = max(model.ir_version, shared.loaded.ir_version)
            model.functions.extend(shared.loaded.functions)
            model.metadata_props.extend(shared.loaded.metadata_props)
        initializers: Mapping[str, Array] = shared.initializers if self.is_main else {}
        for name, value in initializers.items():
            tensor = shared.external.get(name) or numpy_helper.from_array(value, name)
            model.graph.initializer.append(tensor)
        return model


class HasGraph:
    """A builder, as the ops that take one for a subgraph see it."""

    _graph: Graph
