"""Named arrays in files and in memory."""

import os
from collections.abc import Iterable, Mapping

from . import _native
from ._arguments import Path, file_path, integer, text, texts, wrong_type
from ._arrays import Array, Batch, as_arrays


def load_tensors(path: Path) -> dict[str, Array]:
    """Reads an npy, npz or safetensors file. The array of "data/x.npy" is called "x"."""
    return _native.load_tensors(file_path("path", path))


def save_tensors(path: Path, tensors: Batch) -> None:
    """Writes an npy (one array), npz or safetensors file, as the extension says."""
    _native.save_tensors(file_path("path", path), as_arrays("tensors", tensors))


class Dataset:
    """Named arrays whose samples lie along axis 0.

    Contiguous arrays are read where they are, and files as rows are asked for, never whole.
    """

    def __init__(self, arrays: Batch) -> None:
        self._native = _native.Dataset(as_arrays("arrays", arrays))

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

    def rows(self, indices: Iterable[int]) -> dict[str, Array]:
        """These samples of every array, in this order."""
        return self._native.rows([integer("each index", index) for index in indices])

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
