"""ONNX models, and what can be said of them without compiling."""

import os
from collections.abc import Iterable

from . import _native
from ._arguments import Path, file_path, text, warn_caller, wrong_type
from ._options import convert


class Model:
    """An ONNX model, read from a file, a folder or bytes. It never changes.

    A folder holds ONNX files, among which a `variant` such as "q4" chooses, or the safetensors of
    a model of the Llama family.

    A file and its external data are copied to a private place on disk, so they may change or go
    afterwards. Weights enter memory only when they are used.
    """

    def __init__(self, source: Path | bytes, *, variant: str | None = None) -> None:
        if variant is None:
            self._native = native_model(source)
        else:
            self._native = _native.Model(file_path("source", source), text("variant", variant))

    @classmethod
    def _wrap(cls, native: _native.Model) -> "Model":
        model = cls.__new__(cls)
        model._native = native
        return model

    @property
    def inputs(self) -> list[_native.TensorInfo]:
        """The inputs that the caller must feed; initializers are not among them."""
        return self._native.inputs()

    @property
    def outputs(self) -> list[_native.TensorInfo]:
        """The outputs that the model declares."""
        return self._native.outputs()

    def save(self, path: Path) -> None:
        """Writes the model. A file that is already there is replaced once the new one is whole."""
        self._native.save(file_path("path", path))

    def to_bytes(self) -> bytes:
        """The model as the contents of an ONNX file."""
        return self._native.to_bytes()

    def __repr__(self) -> str:
        return f"<Model of {signature(self.inputs)} -> {signature(self.outputs)}>"


def signature(tensors: list[_native.TensorInfo]) -> str:
    """Such as "(x: f32[batch,784], labels: i64[...])"."""
    return f"({', '.join(f'{info.name}: {_native.describe_type(info)}' for info in tensors)})"


ModelSource = Model | Path | bytes


def native_model(model: ModelSource) -> _native.Model:
    if isinstance(model, Model):
        return model._native
    if isinstance(model, bytes):
        return _native.Model.from_bytes(model)
    if isinstance(model, str | os.PathLike):
        return _native.Model(os.fsdecode(model), "")
    raise wrong_type("model", "a path, the bytes of an ONNX file or a taut.Model", model)


def export(
    model: ModelSource, path: Path, *, adapters: Path | None = None, outputs: Iterable[str] = ()
) -> None:
    """Does what `Trainer.export` does without training, and merges `adapters` if there are any."""
    _native.export_model(
        native_model(model),
        file_path("path", path),
        None if adapters is None else file_path("adapters", adapters),
        convert("outputs", outputs, Iterable[str]),
        warn_caller,
    )


def inspect(model: ModelSource) -> _native.Inspection:
    """Describes a model without compiling it: inputs, outputs, parameters and unsupported ops."""
    return _native.inspect(native_model(model))
