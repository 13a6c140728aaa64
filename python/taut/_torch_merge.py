"""Merges the traces of a module's two modes into one flat graph.

Nodes that correspond become one. Where such a node reads different tensors in the two modes, a
switch chooses between them. Any pairing that keeps the order of both traces gives a right graph,
and a good one gives few switches. src/import/preparation/evaluation_mode.hpp reads the result.
"""

import hashlib
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import product, takewhile

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ._torch_record import graphs_in, rename

FLAG = "taut.training"
MODE = "taut.mode"
CALL = "pkg.torch.onnx.fx_node"


def metadata(node: onnx.NodeProto, key: str) -> str:
    return next((entry.value for entry in node.metadata_props if entry.key == key), "")


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each for a in node.attribute if a.HasField("g") for each in graphs_in(a.g)]


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs_of(node):
        yield from (name for inner in graph.node for name in inner.input)
        yield from (y.name for y in graph.output)


def digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def mark_dropout_of_evaluation(model: onnx.ModelProto) -> None:
    """In a trace of evaluation mode, a Dropout that is on belongs to the model."""
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    is_true: dict[str, bool] = {}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute[0].t.data_type == onnx.TensorProto.BOOL:
            is_true[node.output[0]] = bool(numpy_helper.to_array(node.attribute[0].t).all())
        elif node.op_type in ("Cast", "Identity"):
            is_true[node.output[0]] = is_true.get(node.input[0], False)
        elif node.op_type == "Dropout" and len(node.input) > 2 and is_true.get(node.input[2]):
            node.metadata_props.add(key=MODE, value="both")


class Trace:
    """A main graph, as it computes in evaluation mode."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.types = {x.name: x.type for x in (*graph.input, *graph.value_info, *graph.output)}
        # The tensors that are only another name for one.
        self.sources: dict[str, str] = {}
        # What follows from weights and constants alone is known by how it is computed.
        self.digests = {
            x.name: digest(x.data_type, list(x.dims), numpy_helper.to_array(x).tobytes())
            for x in graph.initializer
        }
        # The other nodes, and for each what a node must share with it to be merged with it.
        self.nodes: list[onnx.NodeProto] = []
        self.keys: list[Hashable] = []
        self.varying = {x.name for x in graph.input}
        for node in graph.node:
            self.add(node)

    def source(self, name: str) -> str:
        return self.sources.get(name, name)

    def kind(self, name: str) -> Hashable:
        if self.source(name) not in self.varying:
            return self.digests.get(self.source(name), self.source(name))
        known = self.types.get(self.source(name))
        return known.tensor_type.elem_type if known else None

    def add(self, node: onnx.NodeProto) -> None:
        is_detach = "aten.detach" in metadata(node, CALL)
        is_off = node.op_type == "Dropout" and not metadata(node, MODE)
        if is_off or (node.op_type == "Identity" and not is_detach):
            self.sources[node.output[0]] = self.source(node.input[0])
            self.varying.update(filter(None, node.output[1:]))
            return
        # Evaluation switches a BatchNormalization by itself.
        is_norm = node.op_type == "BatchNormalization"
        attributes = [a for a in node.attribute if not is_norm or a.name == "epsilon"]
        settings = sorted(a.SerializeToString() for a in attributes if not a.HasField("g"))
        op = node.domain, node.op_type, is_detach, is_norm or [bool(y) for y in node.output]
        key = digest(op, settings, [self.kind(name) for name in node.input])
        draws = node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))
        has_graphs = bool(subgraphs_of(node))
        if draws or has_graphs or any(self.source(x) in self.varying for x in node.input):
            self.varying.update(filter(None, node.output))
            self.nodes.append(node)
            scopes = metadata(node, "pkg.torch.onnx.name_scopes")
            module = scopes.rpartition(",")[0] or node.name.rpartition("/")[0]
            self.keys.append((key, module))
        else:
            self.digests |= {name: digest(key, i) for i, name in enumerate(node.output) if name}


def pairs_of(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    # Most modules run the same nodes in both modes, and the matcher can take quadratic time.
    start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))
    blocks = SequenceMatcher(None, a[start:], b[start:], autojunk=False).get_matching_blocks()
    yield from ((i, i) for i in range(start))
    for i, j, size in blocks:
        yield from ((start + i + k, start + j + k) for k in range(size))


def in_order(
    roots: Iterable[onnx.NodeProto], others: Iterable[onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """Returns the roots in their order, each after the nodes that it needs."""
    pending = list(roots)
    waiting = {y: node for node in (*pending, *others) for y in node.output if y}
    pending.reverse()
    ordered = []
    while pending:
        node = pending[-1]
        if needed := [waiting[x] for x in reads_of(node) if x in waiting]:
            pending += reversed(needed)
            continue
        pending.pop()
        if [waiting.pop(y) for y in node.output if y in waiting]:
            ordered.append(node)
    return ordered


def set_apart(model: onnx.ModelProto) -> None:
    """Renames all that the trace of evaluation defines, but its inputs."""
    graphs = list(graphs_in(model.graph))
    names = [y for graph in graphs for node in graph.node for y in node.output if y]
    names += [x.name for graph in graphs for x in graph.initializer]
    names += [x.name for graph in graphs[1:] for x in graph.input]
    rename(model, {name: f"{name}:eval" for name in names})
    for node in (node for graph in graphs for node in graph.node if node.name):
        node.name += ":eval"


class Merger:
    """Adds the trace of evaluation to the model of training."""

    def __init__(self, model: onnx.ModelProto, evaluation: onnx.ModelProto) -> None:
        set_apart(evaluation)
        self.model, self.evaluation = model, evaluation
        self.ours, self.theirs = Trace(model.graph), Trace(evaluation.graph)
        self.switches: dict[tuple[str, str], onnx.NodeProto] = {}
        # The tensors of evaluation that the model has too, and their names there.
        by_digest = {value: name for name, value in self.ours.digests.items()}
        self.shared: dict[str, str] = {
            name: by_digest[value]
            for name, value in self.theirs.digests.items()
            if value in by_digest
        }
        for i, j in pairs_of(self.ours.keys, self.theirs.keys):
            # The keys say nothing of the graphs inside a node.
            if not subgraphs_of(self.ours.nodes[i]):
                self.join(self.ours.nodes[i], self.theirs.nodes[j])

    def in_model(self, name: str) -> str:
        source = self.theirs.source(name)
        return self.shared.get(source, source)

    def is_same(self, ours: str, theirs: str) -> bool:
        if self.ours.source(ours) not in self.ours.varying:
            return self.ours.kind(ours) == self.theirs.kind(theirs)
        return self.ours.source(ours) == self.in_model(theirs)

    def join(self, ours: onnx.NodeProto, theirs: onnx.NodeProto) -> None:
        ours.input[:] = map(self.either, list(ours.input), theirs.input)
        self.shared |= zip(theirs.output, ours.output, strict=False)

    def either(self, ours: str, theirs: str) -> str:
        """Returns a tensor that is `ours` in training, and `theirs` in evaluation."""
        if self.is_same(ours, theirs):
            return ours
        pair = ours, self.in_model(theirs)
        if pair not in self.switches:
            name = f"{ours}:switch_{len(self.switches)}"
            branches = {
                branch: helper.make_graph(
                    [helper.make_node("Identity", [x], [f"{name}:{branch}"])],
                    f"{name}:{branch}",
                    [],
                    [onnx.ValueInfoProto(name=f"{name}:{branch}")],
                )
                for branch, x in zip(("then_branch", "else_branch"), pair, strict=True)
            }
            self.switches[pair] = helper.make_node("If", [FLAG], [name], name, **branches)
        return str(self.switches[pair].output[0])

    def pair_outputs(self, own_names: Sequence[str]) -> dict[int, int]:
        """Maps outputs of evaluation to the model's outputs. Matching by position comes last."""
        ours, theirs = self.model.graph.output[: len(own_names)], self.evaluation.graph.output
        names = [y.name.removesuffix(":eval") for y in theirs]
        tests = (
            lambda i, j: own_names[i] == names[j] and not is_positional(names[j]),
            lambda i, j: is_positional(names[j]) and self.is_same(ours[i].name, theirs[j].name),
            lambda i, j: own_names[i] == names[j],
            lambda i, j: is_positional(names[j]) and sizes_of(ours[i]) == sizes_of(theirs[j]),
        )
        pairs: dict[int, int] = {}
        for test, i, j in product(tests, range(len(ours)), range(len(theirs))):
            is_alike = ours[i].type.tensor_type.elem_type == theirs[j].type.tensor_type.elem_type
            if is_alike and j not in pairs and i not in pairs.values() and test(i, j):
                pairs[j] = i
        return pairs

    def merge_outputs(self, own_names: Sequence[str]) -> list[onnx.NodeProto]:
        """Returns the nodes that give the outputs which only evaluation has."""
        outputs, pairs = self.model.graph.output, self.pair_outputs(own_names)
        for i in set(range(len(own_names))) - set(pairs.values()):
            outputs[i].metadata_props.add(key=MODE, value="train")
        taken = {*self.ours.varying, *self.ours.digests, *self.ours.sources}
        nodes = []
        for j, theirs in enumerate(self.evaluation.graph.output):
            if j in pairs:
                ours = outputs[pairs[j]]
                ours.name = self.either(ours.name, theirs.name)
                widen_to_fit(ours, theirs)
                continue
            name = theirs.name.removesuffix(":eval")
            while name in taken:
                name += "_eval"
            nodes.append(helper.make_node("Identity", [self.in_model(theirs.name)], [name]))
            outputs.add(name=name, type=theirs.type).metadata_props.add(key=MODE, value="eval")
        return nodes

    def switch_names(self) -> dict[str, str]:
        """A switch takes the name of the tensor of training, which is the one that users know."""
        outputs, shared = {y.name for y in self.model.graph.output}, set(self.shared.values())
        results = {y for node in self.model.graph.node for y in node.output}
        names: dict[str, str] = {}
        switches = [(ours, node.output[0]) for (ours, _), node in self.switches.items()]
        for ours, switch in sorted(switches, key=lambda pair: pair[1] not in outputs):
            is_free = ours in results and ours not in shared and ours not in outputs
            if ours not in names and (switch in outputs or is_free):
                names |= {ours: f"{ours}:train", switch: ours}
        return names

    def finish(self, own_names: Sequence[str]) -> None:
        graph, other = self.model.graph, self.evaluation.graph
        last = self.merge_outputs(own_names)
        extra = [node for node in other.node if not self.shared.keys() >= set(node.output)]
        for node in extra:
            for each in (node, *(inner for g in subgraphs_of(node) for inner in g.node)):
                each.input[:] = map(self.in_model, list(each.input))
        flag = helper.make_node(
            "Constant", [], [FLAG], value=numpy_helper.from_array(np.array(True))
        )
        outputs = {y.name for y in graph.output}
        last += [node for node in self.switches.values() if node.output[0] in outputs]
        nodes = in_order([*graph.node, *last], [flag, *extra, *self.switches.values()])
        names = self.switch_names()
        del graph.node[:]
        graph.node.extend(nodes)

        reads = {x for node in nodes for x in reads_of(node)}
        graph.initializer.extend(x for x in other.initializer if x.name in reads)
        inputs = {x.name for x in graph.input}
        graph.input.extend(x for x in other.input if x.name not in inputs)
        if self.switches:
            # Behind a switch, the sizes that were declared may hold for training alone.
            results = {y for node in nodes for y in node.output}
            declared = [x for x in graph.value_info if x.name not in results]
            del graph.value_info[:]
            graph.value_info.extend(declared)
        rename(self.model, names)

        functions = {(f.domain, f.name, f.overload) for f in self.model.functions}
        self.model.functions.extend(
            f for f in self.evaluation.functions if (f.domain, f.name, f.overload) not in functions
        )
        domains = {opset.domain for opset in self.model.opset_import}
        self.model.opset_import.extend(
            opset for opset in self.evaluation.opset_import if opset.domain not in domains
        )


def is_positional(name: str) -> bool:
    return re.fullmatch(r"output(_\d+)*", name) is not None


def sizes_of(value: onnx.ValueInfoProto) -> list[int]:
    """Returns the declared sizes, with 0 for those that may vary."""
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def widen_to_fit(ours: onnx.ValueInfoProto, theirs: onnx.ValueInfoProto) -> None:
    """Makes the declaration fit both modes, or else evaluation, which is what gets exported."""
    dims, others = ours.type.tensor_type.shape.dim, theirs.type.tensor_type.shape.dim
    if len(dims) != len(others):
        ours.type.CopyFrom(theirs.type)
        return
    for dim, other in zip(dims, others, strict=True):
        if dim != other:
            dim.Clear()
