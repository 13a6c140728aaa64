"""Turns whatever NumPy can read into arrays that the library reads in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import integer, text, wrong_type
from ._errors import InputError

Array = NDArray[Any]
Batch = Mapping[str, ArrayLike]
Shapes = Mapping[str, Sequence[int]]

_ELEMENT_TYPES = frozenset(
    np.dtype(name) for name in _native.DType.__members__ if name != "bfloat16"
)


def _shared(value: Any) -> Any:
    """A view of another library's array, if it offers one by DLPack."""
    if not hasattr(value, "__dlpack__"):
        return value
    # PyTorch lends no tensor that needs a gradient, and NumPy has no bfloat16.
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        value = value.float()
    return np.from_dlpack(value)


def as_array(name: str, value: ArrayLike) -> Array:
    """Copies only what is not already contiguous, aligned and in the machine's byte order."""
    try:
        array = np.asarray(value if isinstance(value, np.ndarray) else _shared(value), order="C")
    except (ValueError, BufferError, RuntimeError) as error:
        raise InputError(f'"{name}" is not an array: {error}') from None
    if array.dtype in _ELEMENT_TYPES and array.flags.aligned:
        return array

    # ml_dtypes has a bfloat16, which float32 holds exactly.
    dtype = np.dtype("float32") if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    if dtype not in _ELEMENT_TYPES:
        raise InputError(f'"{name}" must hold booleans, integers or floats, but holds {dtype}')
    return array.astype(dtype)


def as_arrays(argument: str, batch: Batch) -> dict[str, Array]:
    if not isinstance(batch, Mapping):
        raise wrong_type(argument, "a dict of arrays by name", batch)
    return {text("an array's name", name): as_array(name, value) for name, value in batch.items()}


def plan(compiler: _native.Trainer | _native.Predictor, batch: Batch | Shapes) -> _native.Plan:
    """Plans for shapes if every value is a flat tuple or list of integers, else for arrays."""
    if not isinstance(batch, Mapping):
        raise wrong_type("batch", "a dict of arrays or of shapes, by name", batch)
    shapes = {}
    for name, value in batch.items():
        if not isinstance(value, tuple | list) or not all(
            isinstance(size, int | np.integer) for size in value
        ):
            return compiler.plan_batch(as_arrays("batch", batch))
        sizes = [integer(f'each size of "{name}"', size, minimum=0) for size in value]
        shapes[text("an input's name", name)] = sizes
    return compiler.plan_shapes(shapes)
