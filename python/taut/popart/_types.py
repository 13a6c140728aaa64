"""The types of a graph's tensors, which Taut's importer finds one node at a time."""

import math
from collections.abc import Iterable, Mapping
from typing import cast

import onnx
from onnx import NodeProto, numpy_helper

from .. import _native
from .._arrays import Array
from .._errors import Error, InputError, UnsupportedError
from ._collectives import is_collective, result_info
from ._protos import attribute, make_model, reads, upgrade_opset_6
from ._tensors import TensorInfo, declaration


def _may_decide_a_shape(info: TensorInfo) -> bool:
    return info.nelms() <= (8 if info.dtype.kind == "f" else 4096)


class TypeTable:
    """A tensor's type may be unknown, and asking for it then raises the reason."""

    def __init__(self, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self.replicas: int | None = None
        self._functions = list(functions)
        self._types: dict[str, TensorInfo | Error] = {}
        # Tensors whose values follow from small constants and shapes.
        self._static: set[str] = set()
        # The nodes that are imported again with each reader, by output, with their place in order.
        self._recipes: dict[str, tuple[int, NodeProto]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._types

    def __getitem__(self, name: str) -> TensorInfo:
        if name not in self._types:
            raise InputError(f'the model has no tensor "{name}"')
        found = self._types[name]
        if isinstance(found, Error):
            raise type(found)(f'the type of "{name}" is not known: {found}')
        return found

    def find(self, name: str) -> TensorInfo | None:
        found = self._types.get(name)
        return found if isinstance(found, TensorInfo) else None

    def add_input(self, name: str, info: TensorInfo | None) -> None:
        self._types[name] = info or InputError(f'the input "{name}" has no fixed type and shape')

    def add_initializer(self, name: str, value: Array) -> None:
        try:
            info = self._types[name] = TensorInfo(value)
        except InputError as error:
            self._types[name] = error
            return
        if _may_decide_a_shape(info):
            node = onnx.helper.make_node(
                "Constant", [], [name], value=numpy_helper.from_array(value)
            )
            self._static.add(name)
            self._recipes[name] = (len(self._types), node)

    def add_node(self, node: NodeProto, opsets: Mapping[str, int]) -> None:
        """Raises if the node contradicts its inputs, but not if Taut merely lacks the op."""
        sources = reads(node)
        for name in sources:
            if name not in self._types:
                raise InputError(f'{node.op_type} reads "{name}", but the model has no such tensor')
        outputs = [name for name in node.output if name]
        found = self._infer(node, sources, opsets)
        if isinstance(found, Error):
            self._types.update(dict.fromkeys(outputs, found))
            return
        if node.op_type == "Constant":
            is_static = _may_decide_a_shape(found[outputs[0]])
        else:
            is_static = node.op_type in ("Shape", "Size") or self._static.issuperset(sources)
        for name in outputs:
            self._types[name] = found.get(name) or UnsupportedError(
                f'"{name}" is a sequence, or its size depends on data'
            )
            if is_static and not is_collective(node):
                self._static.add(name)
            if name in self._static or name not in found:
                self._recipes[name] = (len(self._types), node)

    def _infer(
        self, node: NodeProto, sources: list[str], opsets: Mapping[str, int]
    ) -> dict[str, TensorInfo] | Error:
        for name in sources:
            known = self._types[name]
            if isinstance(known, Error) and name not in self._recipes:
                return known
        try:
            if is_collective(node):
                return {node.output[0]: result_info(node, self[sources[0]], self.replicas)}
            value = attribute(node, "value") if node.op_type == "Constant" else None
            if value is not None and math.prod(value.dims) > 4096:
                dtype = onnx.helper.tensor_dtype_to_np_dtype(value.data_type)
                return {node.output[0]: TensorInfo(dtype, value.dims)}
            model = self._model_for(node, sources, opsets).SerializeToString()
            found = _native.tensor_types(_native.Model.from_bytes(model))
        except UnsupportedError as error:
            return error
        return {
            each.name: TensorInfo(each.dtype, cast(list[int], each.shape))
            for each in found
            if each.name in node.output and each.dtype != "bfloat16"
        }

    def _model_for(
        self, node: NodeProto, sources: list[str], opsets: Mapping[str, int]
    ) -> onnx.ModelProto:
        earlier: dict[int, tuple[int, NodeProto]] = {}
        pending, seen = list(sources), set(sources)
        while pending:
            if recipe := self._recipes.get(pending.pop()):
                earlier[id(recipe[1])] = recipe
                further = set(reads(recipe[1])) - seen
                seen |= further
                pending += further
        nodes = [each for _, each in sorted(earlier.values(), key=lambda recipe: recipe[0])]
        given = seen.difference(*(each.output for each in nodes))
        inputs = [declaration(name, self[name]) for name in sorted(given)]
        graph = onnx.helper.make_graph([*nodes, node], "types", inputs, [])
        model = make_model(graph, opsets, self._functions)
        upgrade_opset_6(model)
        return model
