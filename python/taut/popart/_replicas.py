"""A graph with several copies of a model's nodes, each under its own names."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from .._arrays import Array
from .._errors import UnsupportedError
from ._collectives import OPERATOR_ATTRIBUTE, CollectiveOperator, group_of, is_collective
from ._protos import GRAPHCORE, attribute, is_graphcore, remove_attributes, rename_reads
from ._tensors import TensorInfo
from ._types import TypeTable

# An input of zeros, with one for each turn.
TURN = "@turn"

_COMBINING_OPS = {
    CollectiveOperator.Add: "Add",
    CollectiveOperator.Mean: "Add",
    CollectiveOperator.Mul: "Mul",
    CollectiveOperator.Min: "Min",
    CollectiveOperator.Max: "Max",
    CollectiveOperator.LogicalAnd: "And",
    CollectiveOperator.LogicalOr: "Or",
}


def name_in_copy(name: str, copy: int) -> str:
    return f"{name}@{copy}" if copy and name else name


class Copies:
    """One run of the graph is a turn. Each input has the shape [1, copies, ...], so that a trainer
    can cut one turn from all, whatever the tensor's own axes mean.
    """

    def __init__(
        self, types: TypeTable, opset: int, count: int, *, has_turns: bool, watched: Iterable[str]
    ) -> None:
        self.nodes: list[NodeProto] = []
        self.inputs: dict[str, TensorInfo] = {}
        # Results that are fetched only so that their nodes run.
        self.effects: list[str] = []
        self._types, self._opset, self._count = types, opset, count
        self._watched = set(watched)
        self._names: list[dict[str, str]] = [{} for _ in range(count)]
        self._turn = None
        if has_turns:
            self.inputs[TURN] = TensorInfo("INT64", [1])
            self._turn = self._with_axes("Squeeze", TURN, [0])

    def names_of(self, name: str) -> list[str]:
        """What each copy calls a tensor."""
        return [names[name] for names in self._names]

    def add_input(self, name: str) -> None:
        info = self._types[name]
        self.inputs[name] = TensorInfo(info.dtype, [1, self._count, *info.shape()])
        for copy in range(self._count):
            own = self.op("Slice", [name], GRAPHCORE, starts=[copy], ends=[copy + 1], axes=[1])
            self._define(name, copy, self._with_axes("Squeeze", own, [0, 1]))

    def add_initializer(self, name: str, *, is_shared: bool) -> None:
        for copy in range(self._count):
            self._define(name, copy, name if is_shared else name_in_copy(name, copy))

    def add_node(self, node: NodeProto) -> None:
        for copy, names in enumerate(self._names):
            if is_collective(node):
                self._define(node.output[0], copy, self._combine(node, copy))
                continue
            own = NodeProto()
            own.CopyFrom(node)
            rename_reads(own, names)
            own.output[:] = [name_in_copy(name, copy) for name in node.output]
            if is_graphcore(node, "Abort"):
                own.name = node.name or " ".join(node.input) or "abort"
                own.output[:] = [f"@{len(self.nodes)}"]
            if is_graphcore(node, "PrintTensor") and not attribute(node, "title"):
                remove_attributes(own, "title")
                own.attribute.append(onnx.helper.make_attribute("title", node.input[0]))
            if is_graphcore(node, "Abort", "PrintTensor"):
                self.effects.append(own.output[0])
            self.nodes.append(own)
            for name in filter(None, node.output):
                self._define(name, copy, name_in_copy(name, copy))

    def of_its_own(self, x: str) -> str:
        """x as a new tensor, which a trainer takes to differ from turn to turn. It then returns
        the value and the gradient of each turn, even for a weight.
        """
        if self._turn is None:
            return self.op("Identity", [x])
        return self.op("Gather", [self._with_axes("Unsqueeze", x, [0]), self._turn])

    def total(self, op: str, terms: Sequence[str]) -> str:
        return reduce(lambda left, right: self.op(op, [left, right]), terms)

    def op(self, op: str, inputs: Sequence[str], domain: str = "", **attributes: Any) -> str:
        output = f"@{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [output], domain=domain, **attributes))
        return output

    def constant(self, value: Array) -> str:
        return self.op("Constant", [], value=numpy_helper.from_array(value))

    def _define(self, name: str, copy: int, own: str) -> None:
        self._names[copy][name] = self.of_its_own(own) if name in self._watched else own

    def _with_axes(self, op: str, x: str, axes: list[int]) -> str:
        if self._opset < 13:
            return self.op(op, [x], axes=axes)
        return self.op(op, [x, self.constant(np.array(axes, np.int64))])

    def _combine(self, node: NodeProto, copy: int) -> str:
        group = group_of(node, copy, self._count)
        terms = [self._names[member][node.input[0]] for member in group]
        operator = CollectiveOperator(attribute(node, OPERATOR_ATTRIBUTE, 0))
        if operator == CollectiveOperator.Local:
            result = terms[group.index(copy)]
        elif operator in _COMBINING_OPS:
            result = self.total(_COMBINING_OPS[operator], terms)
        else:
            raise UnsupportedError(f'"{node.output[0]}" cannot be reduced by {operator.name}')
        if operator == CollectiveOperator.Mean:
            result = self.op("Scale", [result], GRAPHCORE, scale=1 / len(group))
        if node.op_type == "ReplicatedAllReduce":
            return result
        whole, size = self._types[node.input[0]], self._types[node.output[0]].nelms()
        padding = self.constant(np.zeros(size * len(group) - whole.nelms(), whole.dtype))
        flat = self.op("Reshape", [result], GRAPHCORE, shape=[-1])
        padded, first = self.op("Concat", [flat, padding], axis=0), size * group.index(copy)
        return self.op("Slice", [padded], GRAPHCORE, starts=[first], ends=[first + size])
