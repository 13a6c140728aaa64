"""`builder.aiOnnx`: a method for each op of an opset, made from ONNX's schema of it."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, SupportsInt, cast

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import AttributeProto, numpy_helper
from onnx.defs import OpSchema

from .._arguments import integer, real, text, wrong_type
from .._arrays import as_array
from .._errors import InputError
from ._graph import Graph, HasGraph
from ._tensors import data_type

OPSETS = range(6, onnx.defs.onnx_opset_version() + 1)

_KEYWORDS = ("And", "If", "Not", "Or", "Xor")
_ELEMENTS: dict[int, Callable[[str, Any], object]] = {
    AttributeProto.INT: lambda name, x: integer(name, int(x) if isinstance(x, bool) else x),
    AttributeProto.FLOAT: real,
    AttributeProto.STRING: text,
}
_LISTS: dict[int, int] = {
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.STRINGS: AttributeProto.STRING,
}


def make_attribute(name: str, kind: int, value: Any) -> list[AttributeProto]:
    """None at all for a value that is None or an empty list, which stand for the default."""
    if value is None:
        return []
    if kind in _LISTS:
        if isinstance(value, str) or not np.iterable(value):
            raise wrong_type(name, "a list", value)
        value = [_ELEMENTS[_LISTS[kind]](f"each item of {name}", item) for item in value]
        if not value:
            return []
    elif kind in _ELEMENTS:
        is_type = name in ("to", "dtype") and not isinstance(value, int)
        value = _ELEMENTS[kind](name, data_type(value) if is_type else value)
    elif kind == AttributeProto.TENSOR:
        value = numpy_helper.from_array(as_array(name, value))
    elif kind == AttributeProto.GRAPH:
        if not isinstance(value, HasGraph):
            raise wrong_type(name, "a builder from createSubgraphBuilder", value)
        value = value._graph.to_proto()
    return [onnx.helper.make_attribute(name, value)]


def required_attribute(name: str, kind: int, value: Any) -> list[AttributeProto]:
    if value is None:
        raise wrong_type(name, "given", value)
    return make_attribute(name, kind, value) or [AttributeProto(name=name, type=kind)]  # type: ignore[arg-type]


class AiOnnx:
    """The ops of one opset, as `lowercaseop(args, [num_outputs,] attributes..., debugContext)`.

    The required attributes come first, and both kinds are in alphabetical order.
    """

    version: int

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f'opset {self.version} of ONNX has no op "{name}"')

    def constant(
        self, value: ArrayLike, is_value_sparse: bool | str = False, debugContext: str = ""
    ) -> str:
        """Before opset 11, `debugContext` is the second argument."""
        if isinstance(is_value_sparse, str):
            debugContext = is_value_sparse
        elif is_value_sparse:
            raise InputError("a constant cannot be sparse")
        attributes = required_attribute("value", AttributeProto.TENSOR, value)
        return self._add("Constant", [], attributes, 1, debugContext)[0]

    def _add(
        self, op: str, args: list[str], attributes: list[AttributeProto], outputs: int, stem: str
    ) -> list[str]:
        chosen = self._graph.shared.opsets.setdefault("", self.version)
        if chosen != self.version:
            raise InputError(
                f"the model has opset {chosen} of ONNX, and so cannot take {op} from opset "
                f"{self.version}"
            )
        return self._graph.add_op("", op, args, attributes, outputs, stem)


def _attributes(schema: OpSchema) -> list[tuple[str, OpSchema.Attribute]]:
    return sorted(entry for entry in schema.attributes.items() if entry[0] != "num_outputs")


def _signature(schema: OpSchema) -> inspect.Signature:
    def parameter(name: str, default: object = Parameter.empty) -> Parameter:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)

    attributes = _attributes(schema)
    parameters = [parameter("self")]
    parameters += [parameter("args")] if schema.max_input else []
    parameters += [parameter("num_outputs")] if schema.min_output != schema.max_output else []
    parameters += [parameter(name) for name, each in attributes if each.required]
    # PopART has no auto_pad, so that one takes no place in the order.
    optional = [name for name, each in attributes if not each.required and name != "auto_pad"]
    parameters += [*(parameter(name, None) for name in optional), parameter("debugContext", "")]
    if "auto_pad" in schema.attributes:
        parameters.append(Parameter("auto_pad", Parameter.KEYWORD_ONLY, default=None))
    return inspect.Signature(parameters)


def _method(schema: OpSchema) -> Callable[..., str | list[str]]:
    signature = _signature(schema)

    def add(self: AiOnnx, *positional: Any, **named: Any) -> str | list[str]:
        try:
            given = signature.bind(self, *positional, **named).arguments
        except TypeError as error:
            raise TypeError(f"{add.__name__}: {error}") from None
        attributes = []
        for name, each in _attributes(schema):
            make = required_attribute if each.required else make_attribute
            attributes += make(name, int(cast(SupportsInt, each.type)), given.get(name))
        count = given.get("num_outputs", schema.max_output)
        # Split wants that number as an attribute too, unless it is given the sizes.
        if "num_outputs" in schema.attributes and len(given["args"]) == 1:
            attributes += make_attribute("num_outputs", AttributeProto.INT, count)
        stem = given.get("debugContext", "")
        names = self._add(schema.name, given.get("args", []), attributes, count, stem)
        return names if schema.max_output > 1 else names[0]

    add.__name__ = ("logical_" if schema.name in _KEYWORDS else "") + schema.name.lower()
    add.__doc__ = schema.doc
    add.__dict__["__signature__"] = signature
    return add


@functools.cache
def opset_class(version: int) -> type[AiOnnx]:
    schemas = onnx.defs.get_all_schemas_with_history()
    ops = {each.name for each in schemas if not each.domain and each.since_version <= version}
    methods = [_method(onnx.defs.get_schema(op, version)) for op in ops - {"Constant"}]
    members = {"version": version, **{method.__name__: method for method in methods}}
    return type(f"AiOnnx{version}", (AiOnnx,), members)
