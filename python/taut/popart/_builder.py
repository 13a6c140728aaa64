"""Makes ONNX models, and knows the type of each tensor as it goes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike

from .. import _native
from .._arguments import Path as PathName
from .._arguments import file_path, integer, text, texts
from .._arrays import as_array
from .._errors import Error, InputError
from . import _storage
from ._annotations import Annotations, RecomputeType, untyped_attribute
from ._graph import Graph, SharedParts
from ._graphcore_ops import AiGraphcore
from ._hardware import InputSettings
from ._onnx_ops import OPSETS, AiOnnx, opset_class
from ._protos import GRAPHCORE, opsets_of
from ._tensors import TensorInfo, TypeName, declared_info
from ._types import TypeTable


class Builder(Annotations):
    """Tensors are named by string ids, which each method that adds one returns.

    Args:
        modelProtoOrFilename: A model to go on from, as bytes or a path.
        opsets: Versions by domain, such as `{"ai.onnx": 11}`. Without one for ONNX, the first of
            its ops decides: `aiOnnx` is opset 10, and `aiOnnxOpset11` and the like choose another.
    """

    def __init__(
        self,
        modelProtoOrFilename: PathName | bytes | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        versions = {
            "" if domain == "ai.onnx" else domain: integer(f"the opset of {domain}", version)
            for domain, version in (opsets or {}).items()
        }
        if versions.get("", OPSETS[0]) not in OPSETS or versions.get(GRAPHCORE, 1) != 1:
            raise InputError(
                f"ai.onnx has the opsets {OPSETS[0]} to {OPSETS[-1]} and ai.graphcore has opset 1, "
                f"so {opsets} is not possible"
            )
        self._graph = Graph(SharedParts(versions), "main", is_main=True)
        if modelProtoOrFilename is not None:
            self._load(_storage.load(modelProtoOrFilename))

    def _load(self, stored: _storage.StoredModel) -> None:
        graph, shared, proto = self._graph, self._graph.shared, stored.proto
        shared.opsets.update(opsets_of(proto))
        shared.types = TypeTable(proto.functions)
        shared.initializers, shared.loaded = stored.tensors, proto
        graph.name = proto.graph.name
        for name, array in stored.tensors.items():
            shared.types.add_initializer(name, array)
        for value in proto.graph.input:
            shared.types.add_input(value.name, declared_info(value))
            graph.inputs.append(value)
        for node in proto.graph.node:
            graph.append(node)
        graph.outputs = [value.name for value in proto.graph.output]

    @property
    def aiOnnx(self) -> AiOnnx:
        return opset_class(self._graph.shared.all_opsets()[""])(self._graph)

    @property
    def aiGraphcore(self) -> AiGraphcore:
        return AiGraphcore(self._graph)

    aiGraphcoreOpset1 = aiGraphcore

    def __getattr__(self, name: str) -> AiOnnx:
        """`aiOnnxOpset6` and on."""
        for version in OPSETS:
            if name == f"aiOnnxOpset{version}":
                return opset_class(version)(self._graph)
        raise AttributeError(f'a Builder has no attribute "{name}"')

    def addInputTensor(
        self,
        tensorInfo: TensorInfo | TypeName | None = None,
        *more: Sequence[int] | InputSettings | str,
        dataType: TypeName | None = None,
        shape: Sequence[int] | None = None,
        settings: InputSettings | None = None,
        debugContext: str = "",
    ) -> str:
        """Takes a TensorInfo, or a type and a shape; then optionally settings, and a name."""
        for argument in more:
            if isinstance(argument, str):
                debugContext = argument
            elif not isinstance(argument, InputSettings):
                shape = argument
        given = dataType if tensorInfo is None else tensorInfo
        if given is None:
            raise TypeError("addInputTensor takes a TensorInfo, or a type and a shape")
        info = given if isinstance(given, TensorInfo) else TensorInfo(given, shape)
        return self._graph.add_input(info, debugContext)

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        """For a subgraph, whose callers give it a type, or for an InputShapeInfo to do so."""
        return self._graph.add_input(None, debugContext)

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        """A subgraph sees all tensors of the graphs around it, so this only checks the id."""
        self._require(tensorId)

    def addInitializedInputTensor(self, initVal: ArrayLike, debugContext: str = "") -> str:
        """A weight. Even that of a subgraph belongs to the main graph."""
        name = self._graph.fresh_name(text("debugContext", debugContext) or "init_input")
        value = as_array(name, initVal).copy()
        self._graph.shared.initializers[name] = value
        self._graph.shared.types.add_initializer(name, value)
        return name

    def addOutputTensor(self, outputName: str) -> None:
        self._require(outputName)
        self._graph.outputs.append(outputName)

    def createSubgraphBuilder(self) -> "Builder":
        """For the graph of a call, a branch or a loop."""
        shared = self._graph.shared
        shared.name_counts["/graphs"] += 1
        builder = Builder()
        builder._graph = Graph(shared, f"subgraph_{shared.name_counts['/graphs']}", is_main=False)
        return builder

    def setGraphName(self, name: str) -> None:
        self._graph.name = text("name", name)

    @contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        """Within `with`, new ids start with "name/"."""
        self._graph.scopes.append(text("name", name))
        try:
            yield
        finally:
            self._graph.scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        return "/".join([*self._graph.scopes, name])

    def embedReplicationFactor(self, replicationFactor: int) -> None:
        """Tells the builder what the shape of a reduce-scatter depends on."""
        self._graph.shared.types.replicas = integer("replicationFactor", replicationFactor, 1)

    def reshape_const(
        self, aiOnnx: AiOnnx, args: Sequence[str], shape: Sequence[int], debugContext: str = ""
    ) -> str:
        sizes = aiOnnx.constant(np.array(shape, np.int64), debugContext and f"{debugContext}_const")
        return str(aiOnnx.reshape([*texts("args", args), sizes], debugContext=debugContext))

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        """The same tensors under new ids, which are kept for the backward pass."""
        with self.recomputeOutput(RecomputeType.Checkpoint):
            return [self.aiGraphcore.nop([x]) for x in texts("nodeOutputNames", nodeOutputNames)]

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: Mapping[str, object],
        numOutputs: int = 1,
        name: str = "",
    ) -> list[str]:
        """Adds any node. A session runs it only if Taut has the op, or the model a function."""
        domain = "" if domain == "ai.onnx" else text("domain", domain)
        if domain:
            self._graph.shared.opsets.setdefault(domain, integer("opVersion", opVersion))
        protos = [untyped_attribute(*entry) for entry in attributes.items()]
        return self._graph.add_op(domain, text("opName", opName), inputs, protos, numOutputs, name)

    def getTensorShape(self, id: str) -> list[int]:
        return self._graph.shared.types[id].shape()

    def getTensorDtypeString(self, id: str) -> str:
        return self._graph.shared.types[id].data_type_lcase()

    def isInitializer(self, id: str) -> bool:
        return id in self._graph.shared.initializers

    def getInputTensorIds(self) -> list[str]:
        """The initialized ones too."""
        weights = self._graph.shared.initializers if self._graph.is_main else {}
        return [*(value.name for value in self._graph.inputs), *weights]

    def getOutputTensorIds(self) -> list[str]:
        return list(self._graph.outputs)

    def getValueTensorIds(self) -> list[str]:
        return [name for node in self._graph.nodes for name in node.output]

    def getTrainableTensorIds(self) -> list[str]:
        weights = self._graph.shared.initializers
        return [name for name, value in weights.items() if value.dtype.kind == "f"]

    def getModelProto(self) -> bytes:
        return bytes(self._graph.to_model().SerializeToString())

    def saveModelProto(self, filename: PathName) -> None:
        with _writing(filename) as path:
            proto = onnx.load_model_from_string(self.getModelProto())
            # ONNX names external data from the model's folder.
            for entry in (x for tensor in proto.graph.initializer for x in tensor.external_data):
                if entry.key == "location":
                    entry.value = os.path.relpath(entry.value, path.parent)
            _native.save_bytes(str(path), proto.SerializeToString())

    def saveInitializersExternally(self, ids: Sequence[str], filename: PathName) -> None:
        """Appends their data to a file, to which the model then refers."""
        shared, names = self._graph.shared, texts("ids", ids)
        for name in names:
            if name not in shared.initializers or name in shared.external:
                raise InputError(f'"{name}" is no initializer, or is already saved externally')
        with _writing(filename) as path, path.open("ab") as file:
            for name in names:
                value = shared.initializers[name]
                shared.external[name] = _storage.write_external(name, value, file, str(path))

    def _require(self, name: str) -> None:
        if text("a tensor's id", name) not in self._graph.shared.types:
            raise InputError(f'the model has no tensor "{name}"')


@contextmanager
def _writing(filename: PathName) -> Iterator[Path]:
    try:
        yield Path(file_path("filename", filename)).absolute()
    except OSError as error:
        raise Error(f'cannot write "{filename}": {error.strerror}') from None
