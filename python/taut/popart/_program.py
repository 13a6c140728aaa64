"""What a session runs: the user's model, cut down to what is needed and laid out for a batch."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from .._arrays import Array
from .._errors import InputError, UnsupportedError
from .._model import inspect
from ._collectives import is_collective
from ._graphcore_ops import ReductionType
from ._options import SessionOptions
from ._protos import (
    GRAPHCORE,
    attribute,
    is_graphcore,
    make_model,
    needed_nodes,
    nested,
    opsets_of,
    reads,
    upgrade_opset_6,
)
from ._replicas import TURN, Copies, name_in_copy
from ._storage import StoredModel, assemble
from ._tensors import InputShapeInfo, TensorInfo, declaration, declared_info, reservedGradientPrefix
from ._types import TypeTable

GRADIENT = reservedGradientPrefix()


def _updates_statistics(node: onnx.NodeProto) -> bool:
    return node.op_type == "BatchNormalization" and (
        any(node.output[1:]) or bool(attribute(node, "training_mode"))
    )


class Program:
    """A batch is [accumulation, replicas] micro-batches, which run as [turns, copies].

    There is one copy of the graph, and the replicas take turns like further micro-batches; unless
    they combine values or each keep variables, which takes a copy for each.
    """

    def __init__(
        self,
        stored: StoredModel,
        anchors: Sequence[str],
        loss: str | None,
        shapes: InputShapeInfo,
        options: SessionOptions,
    ) -> None:
        self.accumulation = options.getAccumulationFactor()
        self.replicas = options.getGlobalReplicationFactor()
        self.is_mean = options.accumulationAndReplicationReductionType == ReductionType.Mean
        self.is_training = loss is not None
        source = onnx.ModelProto()
        source.CopyFrom(stored.proto)
        upgrade_opset_6(source)
        self._source = source
        self._opsets = {"": 10, **opsets_of(source), GRAPHCORE: 1}

        known = {x.name for x in source.graph.input}.union(
            stored.tensors, *(node.output for node in source.graph.node)
        )
        self.values = [name for name in anchors if name in known]
        self.gradients = [self._base_of(name, known) for name in anchors if name not in known]
        if loss is not None and loss not in known:
            raise InputError(f'the model has no tensor "{loss}" for the loss')
        results = [*self.values, *self.gradients, *([] if loss is None else [loss])]
        self.nodes = needed_nodes(source.graph.node, results)
        read = set(results).union(*map(reads, self.nodes))
        self.initializers = [name for name in stored.tensors if name in read]
        inputs = [x for x in source.graph.input if x.name in read]
        self.types = self._find_types(inputs, stored.tensors, shapes)
        self.inputs = {x.name: self.types[x.name] for x in inputs}
        self.anchors = {name: self.types[name] for name in self.values}
        self.anchors |= {GRADIENT + name: self._float_info(name) for name in self.gradients}
        self.parameters, self.variables = self._find_roles(stored.tensors, results)

        for name in set(self.gradients).intersection(self.variables):
            raise InputError(f'"{name}" is changed by a node, not trained, and so has no gradient')

        is_coupled = self.variables or any(map(is_collective, self.nodes))
        self.copies = self.replicas if is_coupled else 1
        self.turns = self.accumulation * self.replicas // self.copies
        self._lay_out(loss)

    def _base_of(self, anchor: str, known: set[str]) -> str:
        base = anchor.removeprefix(GRADIENT)
        if base not in known:
            raise InputError(
                f'the anchor "{anchor}" is neither a tensor of the main graph nor the gradient of '
                "one\n  hint: optimizer state is read with weightsToHost and readWeights."
            )
        if not self.is_training:
            raise InputError(f'the anchor "{anchor}" is a gradient, which takes a TrainingSession')
        return base

    def _float_info(self, name: str) -> TensorInfo:
        if self.types[name].dtype.kind != "f":
            raise InputError(f'"{name}" is {self.types[name]}, and so has no gradient')
        return self.types[name]

    def _find_types(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        tensors: Mapping[str, Array],
        shapes: InputShapeInfo,
    ) -> TypeTable:
        types = TypeTable(self._source.functions)
        types.replicas = self.replicas
        for x in inputs:
            info = shapes.get(x.name) if shapes.has(x.name) else declared_info(x)
            if info is None:
                raise InputError(
                    f'the input "{x.name}" has no fixed shape\n'
                    "  hint: give it in an InputShapeInfo."
                )
            types.add_input(x.name, info)
        for name in self.initializers:
            types.add_initializer(name, tensors[name])
        for node in self.nodes:
            types.add_node(node, self._opsets)
        return types

    def _find_roles(
        self, tensors: Mapping[str, Array], results: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """The weights that are trained, and the variables that nodes change."""
        assignments = [node for node in nested(self.nodes) if is_graphcore(node, "CopyVarUpdate")]
        if not self.is_training:
            self._assignments = [node for node in self.nodes if is_graphcore(node, "CopyVarUpdate")]
            if len(self._assignments) < len(assignments):
                raise UnsupportedError("in inference, copyvarupdate must be in the main graph")
            return [], list(dict.fromkeys(node.input[0] for node in assignments))
        # A role follows from how a tensor is read, so one element can stand for each.
        stand_ins = {name: np.zeros(1, tensors[name].dtype) for name in self.initializers}
        outputs = [declaration(name, self.types[name]) for name in results]
        found = inspect(assemble(self._model(self.nodes, [], outputs), stand_ins)).initializers
        roles = {each.name: each.role for each in found}
        changes = assignments or any(map(_updates_statistics, nested(self.nodes)))
        return (
            [name for name in self.initializers if roles[name] == "parameter"],
            [name for name in self.initializers if roles[name] == "statistic" and changes],
        )

    def _lay_out(self, loss: str | None) -> None:
        has_turns = self.is_training and self.turns > 1
        self.graph: Copies = Copies(
            self.types, self._opsets[""], self.copies, has_turns=has_turns, watched=self.gradients
        )
        graph = self.graph
        for name in self.inputs:
            graph.add_input(name)
        for name in self.initializers:
            if name in self.variables and not self.is_training:
                graph.add_input(name)  # A predictor has no state, so the host carries it.
            else:
                graph.add_initializer(name, is_shared=name not in self.variables)
        for node in self.nodes:
            graph.add_node(node)

        # For each anchor, what to fetch for each copy.
        self.fetches = {y: [graph.of_its_own(x) for x in graph.names_of(y)] for y in self.values}
        for name in self.gradients:
            self.fetches[GRADIENT + name] = [GRADIENT + x for x in graph.names_of(name)]
        if loss is None:
            self.assigned = {x.input[0]: graph.names_of(x.output[0]) for x in self._assignments}
        else:
            self.loss = self._add_loss(loss)
            # A trainer refuses a step that has no gradient at all.
            if not self.parameters:
                graph.effects.append(GRADIENT + self.loss)
        inputs = [declaration(name, info) for name, info in graph.inputs.items()]
        self.model = self._model(graph.nodes, inputs, [])

    def _add_loss(self, loss: str) -> str:
        info, graph = self.types[loss], self.graph
        if info.dtype.kind != "f" or info.nelms() != 1:
            raise InputError(
                f'the loss "{loss}" must be one floating-point number, but is {info}\n'
                "  hint: reduce it with aiGraphcore.identityloss."
            )
        # Adding to 0 hides that a loss is a mean over labels, by whose number a trainer would
        # weigh the turns. PopART weighs them alike.
        total = graph.total(
            "Add", [graph.constant(np.zeros((), info.dtype)), *graph.names_of(loss)]
        )
        return graph.op("Scale", [total], GRAPHCORE, scale=1 / self.copies if self.is_mean else 1.0)

    def _model(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
    ) -> onnx.ModelProto:
        graph = onnx.helper.make_graph(nodes, self._source.graph.name, inputs, outputs)
        return make_model(graph, self._opsets, self._source.functions)

    def copies_of(self, name: str) -> list[str]:
        """The initializers that hold a weight or a variable."""
        count = self.copies if name in self.variables else 1
        return [name_in_copy(name, copy) for copy in range(count)]

    def by_turn(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """From inputs with one axis over the micro-batches, to [turns, copies, ...]."""
        feeds = {
            name: x.reshape(self.turns, self.copies, *x.shape[1:]) for name, x in batch.items()
        }
        return feeds | {TURN: np.zeros(self.turns, np.int64)}

    def gather(self, anchor: str, results: Mapping[str, Array]) -> Array:
        """[accumulation, replicas, ...], from results that hold all turns."""
        shape = self.anchors[anchor].shape()
        parts = [results[name].reshape(self.turns, 1, *shape) for name in self.fetches[anchor]]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return joined.reshape(self.accumulation, self.replicas, *shape)
