"""Named arrays in files and in memory."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from . import _native
from ._arguments import Path, file_path, integer, real, text, texts, wrong_type
from ._arrays import Array, Batch, as_array, as_arrays
from ._errors import InputError


def _end_to_end(argument: str, arrays: Batch, *, joins_equal: bool) -> dict[str, Array]:
    """Like `as_arrays`, but joins a list of samples that differ in length, and adds its lengths.

    With `joins_equal`, also one whose samples happen not to differ, so that it too can be padded.
    """
    if not isinstance(arrays, Mapping):
        return as_arrays(argument, arrays)
    joined = dict(arrays)
    for name, samples in arrays.items():
        if not isinstance(samples, list | tuple) and getattr(samples, "dtype", None) != np.object_:
            continue
        lengths = [len(sample) if _has_axis(sample) else None for sample in cast(Any, samples)]
        if None in lengths or not any(lengths) or f"{name}.lengths" in arrays:
            continue
        if len(set(lengths)) == 1 and not joins_equal:
            continue
        parts = [as_array(name, sample) for sample in cast(Any, samples) if len(sample) > 0]
        if len({part.shape[1:] for part in parts}) > 1:
            raise InputError(f'the samples of "{name}" may differ only along their first axis')
        joined |= {name: np.concatenate(parts), f"{name}.lengths": np.array(lengths)}
    return as_arrays(argument, joined)


def _has_axis(sample: object) -> bool:
    return isinstance(sample, list | tuple) or getattr(sample, "ndim", 0) > 0


def load_tensors(path: Path) -> dict[str, Array]:
    """Reads an npy, npz or safetensors file. The array of "data/x.npy" is called "x"."""
    return _native.load_tensors(file_path("path", path))


def save_tensors(path: Path, tensors: Batch) -> None:
    """Writes an npy (one array), npz or safetensors file, as the extension says.

    A list of samples of different lengths is written as `Dataset` reads it.
    """
    _native.save_tensors(
        file_path("path", path), _end_to_end("tensors", tensors, joins_equal=False)
    )


class Dataset:
    """Named arrays whose samples lie along axis 0.

    Contiguous arrays are read where they are, and files as rows are asked for. A file's rows are
    as they were when it was opened, or reading them is an `InputError`.

    Samples may differ in length. Give a list of them; or in a file, an array "x" that holds them
    end to end, with "x.lengths" beside it. The set shows them padded to the longest: with 0,
    but "labels" with the -100 that losses ignore.
    """

    def __init__(self, arrays: Batch) -> None:
        self._native = _native.Dataset(_end_to_end("arrays", arrays, joins_equal=True))

    @classmethod
    def _wrap(cls, native: _native.Dataset) -> "Dataset":
        data = cls.__new__(cls)
        data._native = native
        return data

    @classmethod
    def open(cls, path: Path) -> "Dataset":
        """Opens an npy, npz or safetensors file, with its arrays named as by `load_tensors`."""
        return cls._wrap(_native.Dataset.open(file_path("path", path)))

    def merged(self, other: "DataSource") -> "Dataset":
        """The arrays of both sets. A name that is in both is an `InputError`."""
        return self._wrap(self._native.merged(native_dataset("other", other)))

    def selected(self, names: Iterable[str]) -> "Dataset":
        """Only these arrays."""
        return self._wrap(self._native.selected(texts("names", names)))

    def renamed(self, old: str, new: str) -> "Dataset":
        """The same arrays, one of them under a new name."""
        return self._wrap(self._native.renamed(text("old", old), text("new", new)))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each whole array."""
        return {name: tuple(shape) for name, shape in self._native.shapes().items()}

    def rows(
        self, indices: Iterable[int], *, padding: Mapping[str, float] | None = None
    ) -> dict[str, Array]:
        """These samples of every array, in this order. `padding` names other values to pad with."""
        at = [integer("each index", index) for index in indices]
        return self._native.rows(at, {name: real(name, x) for name, x in (padding or {}).items()})

    def load(self) -> dict[str, Array]:
        """Every array, whole."""
        return self._native.load()

    def __len__(self) -> int:
        """The number of samples. Raises `InputError` if the arrays disagree."""
        return self._native.size()

    def __repr__(self) -> str:
        return f"Dataset({self.shapes})"


DataSource = Dataset | Batch | Path


def native_dataset(argument: str, data: DataSource) -> _native.Dataset:
    if isinstance(data, Dataset):
        return data._native
    if isinstance(data, Mapping):
        return Dataset(data)._native
    if isinstance(data, str | os.PathLike):
        return Dataset.open(data)._native
    raise wrong_type(argument, "a dict of arrays by name, a path or a taut.Dataset", data)
