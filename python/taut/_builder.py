"""Making ONNX models."""

import numbers
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arguments import integer, real, text, texts, wrong_type
from ._arrays import Array, as_array
from ._errors import InputError
from ._model import Model

Attribute = int | float | str | Array | Sequence[int] | Sequence[float] | Sequence[str]


class Builder:
    """Makes an ONNX model. Each call returns the name of the tensor it adds.

    Values are copied. NumPy values keep their type; Python's floats become float32 and its
    integers int64.
    """

    def __init__(self, opset: int = 20) -> None:
        self._native = _native.Builder(integer("opset", opset))

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """An input. A string in `shape` names a size that may vary."""
        return self._native.input(text("name", name), _element_type(dtype), _dims(shape))

    def parameter(self, name: str, value: ArrayLike) -> str:
        """An initializer. Those of a floating-point type with at least one axis are trained."""
        return self._native.parameter(text("name", name), _tensor(name, value))

    def constant(self, value: ArrayLike) -> str:
        """A value that is never trained."""
        return self._native.constant(_tensor("value", value))

    def op(
        self, op_type: str, inputs: Iterable[str], *, name: str = "", **attributes: Attribute
    ) -> str:
        """A node with one output, which is called `name` if that is given.

        An optional input is left out with "". Outside the default domain, the type is "domain.Op".
        """
        return self.multi_op(op_type, inputs, [text("name", name)], **attributes)[0]

    def multi_op(
        self, op_type: str, inputs: Iterable[str], names: Iterable[str], **attributes: Attribute
    ) -> list[str]:
        """A node with several outputs. Each "" in `names` is replaced by a fresh name."""
        return self._native.multi_op(
            text("op_type", op_type),
            texts("inputs", inputs),
            {name: _attribute(name, value) for name, value in attributes.items()},
            texts("names", names),
        )

    def output(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        """Makes a tensor an output. ONNX requires its type and shape to be declared."""
        self._native.output(text("name", name), _element_type(dtype), _dims(shape))

    def build(self) -> Model:
        """The model as it stands."""
        return Model._wrap(self._native.build())


def _element_type(dtype: DTypeLike) -> _native.DType:
    known = _native.DType.__members__
    # Short codes are refused, since "i8" is int64 to NumPy and int8 in Taut's messages.
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in known:
        raise InputError(f'dtype must be one of {", ".join(known)}, but is "{name}"')
    return known[name]


def _dims(shape: Sequence[int | str]) -> list[int | str]:
    if not isinstance(shape, tuple | list):
        raise wrong_type("shape", "a list of sizes and names", shape)
    return [dim if isinstance(dim, str) else integer("each size", dim, minimum=0) for dim in shape]


def _tensor(name: str, value: ArrayLike) -> Array:
    array = as_array(name, value)
    if array.dtype == np.float64 and not hasattr(value, "dtype"):
        return array.astype(np.float32)
    return array.copy()


def _attribute(name: str, value: object) -> Attribute:
    match value:
        case str():
            return value
        case numbers.Integral():
            return integer(name, int(value))
        case numbers.Real():
            return float(value)
        case np.ndarray():
            return _tensor(name, value)
        case [*items] if all(isinstance(item, numbers.Integral) for item in items):
            return [integer(name, item) for item in items]
        case [*items] if all(isinstance(item, numbers.Real) for item in items):
            return [real(name, item) for item in items]
        case [*items]:
            return texts(name, items)
    raise wrong_type(name, "a number, a string, a list of either or an array", value)
