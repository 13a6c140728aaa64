"""Element types, shapes and the names of generated tensors."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from .._arguments import integer, text, wrong_type
from .._arrays import Array
from .._errors import InputError


class DataType(IntEnum):
    """The numbers are those of ONNX."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13


TypeName = DataType | DTypeLike


def data_type(name: TypeName) -> DataType:
    """From PopART's name, such as "FLOAT16", or from NumPy's."""
    if isinstance(name, DataType):
        return name
    if isinstance(name, str):
        spelled = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}.get(name.upper(), name.upper())
        if spelled in DataType.__members__:
            return DataType[spelled]
    try:
        return DataType(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)))
    except (TypeError, ValueError, KeyError):
        known = ", ".join(list(DataType.__members__)[1:])
        raise InputError(f"there is no element type {name!r}; there are {known}") from None


class TensorInfo:
    """An element type and a shape: `TensorInfo("FLOAT", [2, 3])`, or `TensorInfo(array)`."""

    def __init__(self, dataType: TypeName | Array, shape: Iterable[int] | None = None) -> None:
        if isinstance(dataType, np.ndarray | np.generic):
            dataType, shape = dataType.dtype, dataType.shape
        if shape is None:
            raise TypeError("TensorInfo takes a type and a shape, or an array")
        self._type = data_type(dataType)
        if self._type == DataType.UNDEFINED:
            raise InputError("a tensor's element type cannot be UNDEFINED")
        self._shape = tuple(integer("each size of a shape", size, minimum=0) for size in shape)

    def shape(self) -> list[int]:
        return list(self._shape)

    def nelms(self) -> int:
        return math.prod(self._shape)

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        """PopART's name for the element type, such as "FLOAT"."""
        return self._type.name

    def data_type_lcase(self) -> str:
        """NumPy's name for it, such as "float32"."""
        return self.dtype.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self._type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{self.data_type()} {self.shape()}"


def declaration(name: str, info: TensorInfo | None) -> onnx.ValueInfoProto:
    if info is None:
        return onnx.helper.make_empty_tensor_value_info(name)
    return onnx.helper.make_tensor_value_info(name, info.dataType(), info.shape())


def declared_info(value: onnx.ValueInfoProto) -> TensorInfo | None:
    """None unless the type and every size are fixed."""
    tensor = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    is_known = tensor.elem_type in set(DataType) - {DataType.UNDEFINED}
    if not is_known or not tensor.HasField("shape") or min(sizes, default=0) < 0:
        return None
    return TensorInfo(DataType(tensor.elem_type), sizes)


class InputShapeInfo:
    """The types of the inputs whose shapes the model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, tensorId: str, info: TensorInfo) -> None:
        if not isinstance(info, TensorInfo):
            raise wrong_type("info", "a TensorInfo", info)
        self._infos[text("tensorId", tensorId)] = info

    def has(self, tensorId: str) -> bool:
        return tensorId in self._infos

    def get(self, tensorId: str) -> TensorInfo:
        if not self.has(tensorId):
            raise InputError(f'the InputShapeInfo has no "{tensorId}"')
        return self._infos[tensorId]


def reservedGradientPrefix() -> str:
    return "Gradient___"


def reservedAcclPrefix() -> str:
    return "Accl___"


def reservedAccl1Prefix() -> str:
    return "Accl1___"


def reservedAccl2Prefix() -> str:
    return "Accl2___"


def reservedAccl3Prefix() -> str:
    return "Accl3___"


def reservedAccumPrefix() -> str:
    return "Accum___"


def reservedStepPrefix() -> str:
    return "Step___"
