"""The part of a Builder that reads and writes the attributes of nodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from .._arguments import integer, text
from .._errors import InputError
from ._graph import HasGraph
from ._protos import attribute, remove_attributes

VIRTUAL_GRAPH = "__ipu_number"
PIPELINE_STAGE = "__pipeline_stage"
EXECUTION_PHASE = "__execution_phase"
RECOMPUTE = "__recompute_output_in_backward_pass"
SERIALIZE_MODE = "__serialize_matmul_mode"
SERIALIZE_FACTOR = "__serialize_matmul_factor"
_PARTIALS_TYPE = "__partials_type"

# A node, by one or more of its outputs.
Outputs = str | set[str]
Context = AbstractContextManager[None]


class RecomputeType(IntEnum):
    Undefined = 0
    Checkpoint = 1
    Recompute = 2


def untyped_attribute(name: str, value: Any) -> AttributeProto:
    """Its kind follows from the value."""
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, HasGraph):
        value = value._graph.to_proto()
    try:
        return onnx.helper.make_attribute(text("an attribute's name", name), value)
    except ValueError as error:
        raise InputError(f'the attribute "{name}" cannot be {value!r}: {error}') from None


class Annotations(HasGraph):
    def addNodeAttribute(
        self, attributeName: str, attributeValue: object, nodeOutputNames: Outputs
    ) -> None:
        if self.nodeHasAttribute(attributeName, nodeOutputNames):
            raise InputError(f'the node already has an attribute "{attributeName}"')
        self._set(attributeName, attributeValue, nodeOutputNames)

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return [each.name for each in self._graph.producer(nodeOutputNames).attribute]

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> None:
        self._get(attributeName, nodeOutputNames)
        remove_attributes(self._graph.producer(nodeOutputNames), attributeName)

    def getInt64NodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> int:
        return self._get(attributeName, nodeOutputNames, "INT").i

    def getInt64VectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Outputs
    ) -> list[int]:
        return list(self._get(attributeName, nodeOutputNames, "INTS").ints)

    def getFloatNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> float:
        return self._get(attributeName, nodeOutputNames, "FLOAT").f

    def getFloatVectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Outputs
    ) -> list[float]:
        return list(self._get(attributeName, nodeOutputNames, "FLOATS").floats)

    def getStringNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> str:
        return self._get(attributeName, nodeOutputNames, "STRING").s.decode()

    def getStringVectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Outputs
    ) -> list[str]:
        strings = self._get(attributeName, nodeOutputNames, "STRINGS").strings
        return [each.decode() for each in strings]

    def virtualGraph(self, nodeOutputNames: Outputs | int | None = None, value: int = 0) -> Context:
        """Of one node; or given only a number, of all that are added within `with`."""
        return self._annotate(VIRTUAL_GRAPH, nodeOutputNames, value)

    def pipelineStage(
        self, nodeOutputNames: Outputs | int | None = None, value: int = 0
    ) -> Context:
        return self._annotate(PIPELINE_STAGE, nodeOutputNames, value)

    def executionPhase(
        self, nodeOutputNames: Outputs | int | None = None, value: int = 0
    ) -> Context:
        return self._annotate(EXECUTION_PHASE, nodeOutputNames, value)

    def recomputeOutput(
        self,
        nodeOutputNames: Outputs | RecomputeType | None = None,
        value: RecomputeType = RecomputeType.Undefined,
    ) -> Context:
        return self._annotate(RECOMPUTE, nodeOutputNames, value)

    def hasVirtualGraph(self) -> bool:
        return VIRTUAL_GRAPH in self._graph.annotations

    def hasPipelineStage(self) -> bool:
        return PIPELINE_STAGE in self._graph.annotations

    def hasExecutionPhase(self) -> bool:
        return EXECUTION_PHASE in self._graph.annotations

    def getVirtualGraph(self, nodeOutputNames: Outputs | None = None) -> int:
        if nodeOutputNames is None:
            return self._current(VIRTUAL_GRAPH, "virtualGraph")
        return self.getInt64NodeAttribute(VIRTUAL_GRAPH, nodeOutputNames)

    def getPipelineStage(self) -> int:
        return self._current(PIPELINE_STAGE, "pipelineStage")

    def getExecutionPhase(self) -> int:
        return self._current(EXECUTION_PHASE, "executionPhase")

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Outputs, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        self._set(RECOMPUTE, integer("value", value), nodeOutputNames)

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Outputs) -> bool:
        mark = attribute(self._graph.producer(nodeOutputNames), RECOMPUTE)
        return bool(mark == RecomputeType.Recompute)

    def setSerializeMatMul(
        self, nodeOutputNames: Outputs, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        modes = ["none", "input_channels", "reducing_dim", "output_channels"]
        if mode not in modes:
            raise InputError(f"mode must be one of {modes}, but is {mode!r}")
        op = self._graph.producer(nodeOutputNames).op_type
        if op != "MatMul":
            raise InputError(f"only a MatMul can be serialized, not a {op}")
        self._set(SERIALIZE_FACTOR, integer("factor", factor, minimum=0), nodeOutputNames)
        self._set(SERIALIZE_MODE, mode, nodeOutputNames)

    # The rest only concerns the IPU.

    def setPartialsType(self, nodeOutputName: str, partialsType: str) -> None:
        self._set(_PARTIALS_TYPE, text("partialsType", partialsType), nodeOutputName)

    def getPartialsType(self, nodeOutputName: str) -> str:
        given = attribute(self._graph.producer(nodeOutputName), _PARTIALS_TYPE, b"FLOAT")
        return str(given.decode())

    def setAvailableMemoryProportion(
        self, nodeOutputName: Outputs, availableMemoryProportion: float
    ) -> None:
        self._graph.producer(nodeOutputName)

    def setEnableConvDithering(self, nodeOutputName: str, enableConvDithering: bool) -> None:
        self._graph.producer(nodeOutputName)

    def setInplacePreferences(self, nodeOutputName: str, prefs: Mapping[str, float]) -> None:
        self._graph.producer(nodeOutputName)

    def excludePatterns(self, nodeOutputName: str, patternNames: Sequence[str]) -> None:
        self._graph.producer(nodeOutputName)

    def schedulePriority(self, value: float) -> Context:
        return nullcontext()

    def outlineAttributes(self, attributes: Mapping[str, str]) -> Context:
        return nullcontext()

    def outputTensorLocation(self, nodeOutputNames: object = None, value: object = None) -> Context:
        return nullcontext()

    def _get(self, name: str, outputs: Outputs, kind: str | None = None) -> AttributeProto:
        each: AttributeProto
        for each in self._graph.producer(outputs).attribute:
            if each.name == name:
                found = AttributeProto.AttributeType.Name(each.type)
                if kind not in (None, found):
                    raise InputError(f'the attribute "{name}" is {found}, not {kind}')
                return each
        raise InputError(f'the node has no attribute "{name}"')

    def _set(self, name: str, value: object, outputs: Outputs) -> None:
        node, new = self._graph.producer(outputs), untyped_attribute(name, value)
        remove_attributes(node, name)
        node.attribute.append(new)

    def _annotate(self, name: str, outputs: Outputs | int | None, value: int) -> Context:
        if isinstance(outputs, str | set):
            self._set(name, integer("value", value), outputs)
            return nullcontext()
        number = value if outputs is None else outputs
        return self._annotating(name, integer("value", number))

    @contextmanager
    def _annotating(self, name: str, value: int) -> Iterator[None]:
        before = self._graph.annotations
        self._graph.annotations = {**before, name: value}
        try:
            yield
        finally:
            self._graph.annotations = before

    def _current(self, name: str, method: str) -> int:
        if name not in self._graph.annotations:
            raise InputError(f"this is not within `with builder.{method}(...)`")
        return self._graph.annotations[name]
