"""How a session's inputs, anchors and weights pass to and from the user's arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._arguments import wrong_type
from .._arrays import Array, as_array
from .._errors import InputError
from ._tensors import TensorInfo

# The type of a tensor, and the axes that its array has before the tensor's own.
Extent = tuple[TensorInfo, Sequence[int]]

_INTEGERS = {np.dtype("int32"), np.dtype("int64")}


def require_fit(name: str, array: Array, info: TensorInfo, leading: Sequence[int] = ()) -> None:
    """Only the number of elements counts, and int64 may stand for int32 or the reverse."""
    shape = [*leading, *info.shape()]
    if array.size != math.prod(shape):
        raise InputError(
            f'the array for "{name}" must have {math.prod(shape)} elements, as the shape {shape} '
            f"has, but has the shape {list(array.shape)}"
        )
    if array.dtype != info.dtype and {array.dtype, info.dtype} != _INTEGERS:
        raise InputError(f'the array for "{name}" must hold {info.dtype}, but holds {array.dtype}')


def writable(name: str, array: object) -> Array:
    if not isinstance(array, np.ndarray) or not (
        array.flags.writeable and array.flags.c_contiguous
    ):
        raise InputError(
            f'"{name}" is returned in place, and so needs a writable, contiguous array'
        )
    return array


class IStepIO(ABC):
    """Values pass in the order of batch, micro-batch and replica, along one first axis."""

    def __init__(self) -> None:
        self._checks = True

    def enableRuntimeAsserts(self, enable: bool) -> None:
        self._checks = bool(enable)

    @abstractmethod
    def _begin(self, inputs: Mapping[str, Extent], anchors: Mapping[str, Extent]) -> None: ...

    @abstractmethod
    def _read(self, name: str, info: TensorInfo, count: int) -> Array: ...

    @abstractmethod
    def _write(self, name: str, info: TensorInfo, values: Array) -> None: ...


class PyStepIO(IStepIO):
    """Arrays by id. They are not copied, and those of the outputs are filled in place.

    Without runtime asserts an array may hold any number of micro-batches. Each run goes on where
    the last one stopped, and starts again at the end.
    """

    def __init__(self, inputs: Mapping[str, ArrayLike], outputs: Mapping[str, Array]) -> None:
        super().__init__()
        for argument, arrays in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(arrays, Mapping):
                raise wrong_type(argument, "a dict of arrays by id", arrays)
        self._arrays: dict[str, dict[str, ArrayLike]] = {
            "inputs": dict(inputs),
            "outputs": dict(outputs),
        }
        self._rows: dict[tuple[str, str], Array] = {}
        self._positions: dict[tuple[str, str], int] = {}

    def _begin(self, inputs: Mapping[str, Extent], anchors: Mapping[str, Extent]) -> None:
        for side, extents in (("inputs", inputs), ("outputs", anchors)):
            given = self._arrays[side]
            for name, (info, leading) in extents.items():
                if name not in given:
                    raise InputError(
                        f'the {side} of the PyStepIO lack "{name}"; it has {list(given)}'
                    )
                array = (as_array if side == "inputs" else writable)(name, given[name])
                count = array.size // info.nelms() if info.nelms() else 1
                if self._checks or count == 0 or array.size != count * info.nelms():
                    require_fit(name, array, info, leading)
                self._rows[side, name] = array.reshape(count, *info.shape())
        if self._checks:
            self._positions.clear()

    def _next(self, side: str, name: str, count: int) -> slice | Array:
        first, total = self._positions.get((side, name), 0), len(self._rows[side, name])
        self._positions[side, name] = (first + count) % total
        if first + count <= total:
            return slice(first, first + count)
        return np.arange(first, first + count) % total

    def _read(self, name: str, info: TensorInfo, count: int) -> Array:
        return self._rows["inputs", name][self._next("inputs", name, count)]

    def _write(self, name: str, info: TensorInfo, values: Array) -> None:
        self._rows["outputs", name][self._next("outputs", name, len(values))] = values


class PyStepIOCallback(IStepIO):
    """Asks for one array at a time: for each micro-batch of each replica. Nothing is prefetched."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], ArrayLike],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback

    def _begin(self, inputs: Mapping[str, Extent], anchors: Mapping[str, Extent]) -> None:
        """Each array is checked when it comes."""

    def _read(self, name: str, info: TensorInfo, count: int) -> Array:
        rows = []
        for _ in range(count):
            array = self._checked(name, as_array(name, self._input(name, False)), info)
            rows.append(array.copy())
            self._input_complete(name)
        return np.stack(rows)

    def _write(self, name: str, info: TensorInfo, values: Array) -> None:
        for value in values:
            self._checked(name, writable(name, self._output(name)), info)[...] = value
            self._output_complete(name)

    def _checked(self, name: str, array: Array, info: TensorInfo) -> Array:
        if self._checks or array.size != info.nelms():
            require_fit(name, array, info)
        return array.reshape(info.shape())


class SyntheticIO(IStepIO):
    """Makes inputs up, and drops the anchors."""

    def __init__(self, mode: str) -> None:
        super().__init__()
        self._mode, self._random = mode, np.random.default_rng(0)

    def _begin(self, inputs: Mapping[str, Extent], anchors: Mapping[str, Extent]) -> None:
        """There are no arrays to check."""

    def _read(self, name: str, info: TensorInfo, count: int) -> Array:
        shape = (count, *info.shape())
        # Integers are mostly indices, for which 0 is the one safe value.
        if self._mode == "Zeros" or info.dtype.kind != "f":
            return np.zeros(shape, info.dtype)
        draw = self._random.standard_normal if self._mode == "RandomNormal" else self._random.random
        return draw(shape).astype(info.dtype)

    def _write(self, name: str, info: TensorInfo, values: Array) -> None:
        """Nothing leaves the session."""


class PyWeightsIO:
    """Arrays by id, for `readWeights` to fill in place or for `writeWeights` to read."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        if not isinstance(weights, Mapping):
            raise wrong_type("weights", "a dict of arrays by id", weights)
        self._arrays = dict(weights)
