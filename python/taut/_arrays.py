"""Turns whatever NumPy can read into arrays that the library reads in place."""

import sys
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


def _from_torch(tensor: Any) -> Any:
    """Not by DLPack, which lends a tensor's memory even where that does not hold its values."""
    # PyTorch may only note that a tensor is negated, conjugated or all zeros.
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor._is_zerotensor():
        tensor = tensor.clone()
    # NumPy has no bfloat16.
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()


def _shared(value: Any) -> Any:
    """A view of another library's array, if it offers one."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _from_torch(value)
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") else value


def _hides_elements(value: object) -> bool:
    """Whether it is or holds a masked array with something masked, which NumPy would unmask."""
    if isinstance(value, list | tuple):
        holds_only_numbers = set(map(type, value)) <= {bool, int, float}
        return not holds_only_numbers and any(map(_hides_elements, value))
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def as_array(name: str, value: ArrayLike) -> Array:
    """Copies only what is not already contiguous, aligned and in the machine's byte order."""
    if _hides_elements(value):
        raise InputError(
            f'"{name}" has masked elements, but a model reads every element\n'
            "  hint: say what stands in their place with .filled(value), such as -100 for labels "
            "that the loss should ignore."
        )
    try:
        array = np.asarray(value if isinstance(value, np.ndarray) else _shared(value), order="C")
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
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
