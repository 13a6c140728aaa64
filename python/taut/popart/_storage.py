"""Models in files and in bytes, with their initializers as arrays."""

import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto, numpy_helper

from .._arguments import Path as PathName
from .._arguments import wrong_type
from .._arrays import Array
from .._errors import Error, ModelError
from .._model import Model
from ._protos import nested, subgraphs

# Protobuf holds at most 2 GB in one message.
_MOST_INLINE_BYTES = 1 << 30
_ALIGNMENT = 64


@dataclass
class StoredModel:
    """`proto` has no initializers, not even among its inputs. The arrays are never written to."""

    proto: ModelProto
    tensors: dict[str, Array]
    has_external_data: bool = False


def load(source: PathName | bytes) -> StoredModel:
    if not isinstance(source, bytes | str | os.PathLike):
        raise wrong_type("the model", "the bytes of an ONNX file or a path", source)
    folder = None if isinstance(source, bytes) else Path(source).parent
    try:
        proto = ModelProto.FromString(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        if not proto.HasField("graph"):
            raise ModelError("the model has no graph")
        graph = proto.graph
        tensors = {tensor.name: _read(tensor, folder) for tensor in graph.initializer}
    except OSError as error:
        raise Error(f'cannot read "{error.filename}": {error.strerror}') from None
    except (DecodeError, ValueError) as error:
        raise ModelError(f"the model is not ONNX, or is damaged: {error}") from None
    is_external = any(each.data_location == TensorProto.EXTERNAL for each in graph.initializer)
    inputs = [value for value in graph.input if value.name not in tensors]
    del graph.initializer[:], graph.input[:]
    graph.input.extend(inputs)
    for inner in [each for node in nested(graph.node) for each in subgraphs(node)][::-1]:
        _make_initializers_constant(inner, folder)
    # A copy, since protobuf would hold on to the memory of what was deleted.
    return StoredModel(ModelProto.FromString(proto.SerializeToString()), tensors, is_external)


def _make_initializers_constant(graph: onnx.GraphProto, folder: Path | None) -> None:
    """Only the main graph has weights that the host can read and write."""
    for tensor in graph.initializer:
        value = numpy_helper.from_array(_read(tensor, folder))
        graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=value))
        for index in [i for i, each in enumerate(graph.input) if each.name == tensor.name]:
            del graph.input[index]
    del graph.initializer[:]


def _read(tensor: TensorProto, folder: Path | None) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", ""))
    # By its name alone, since in Hugging Face's cache the data is a link to another folder.
    if folder and (location.is_absolute() or ".." in location.parts):
        raise ModelError(
            f'the data of "{tensor.name}" lies outside the folder of the model: {location}'
        )
    path, offset = (folder or Path()) / location, int(entries.get("offset", 0))
    dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    if not 0 <= count * dtype.itemsize <= path.stat().st_size - offset:
        raise ModelError(f'the data of "{tensor.name}" does not fit in "{path}"')
    values = np.fromfile(path, dtype, count, offset=offset)
    return values.reshape(tuple(tensor.dims))


def write_external(name: str, value: Array, file: BinaryIO, location: str) -> TensorProto:
    """Appends the value to the file, and returns an initializer that refers to it."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = TensorProto(
        name=name,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(value.dtype),
        dims=value.shape,
        data_location=TensorProto.EXTERNAL,
    )
    for key, entry in {"location": location, "offset": file.tell(), "length": value.nbytes}.items():
        tensor.external_data.add(key=key, value=str(entry))
    file.write(value.tobytes())
    return tensor


def assemble(proto: ModelProto, tensors: Mapping[str, Array], *, external: bool = False) -> Model:
    """The model with these initializers."""
    whole = ModelProto()
    whole.CopyFrom(proto)
    # Earlier versions would want each initializer among the inputs.
    whole.ir_version = max(whole.ir_version, 4)
    initializers = whole.graph.initializer
    if not external and sum(value.nbytes for value in tensors.values()) <= _MOST_INLINE_BYTES:
        initializers.extend(numpy_helper.from_array(value, name) for name, value in tensors.items())
        return Model(whole.SerializeToString())
    # The Model maps both files, and so outlives their names.
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "data").open("wb") as file:
            initializers.extend(write_external(*entry, file, "data") for entry in tensors.items())
        Path(folder, "model.onnx").write_bytes(whole.SerializeToString())
        return Model(Path(folder, "model.onnx"))
