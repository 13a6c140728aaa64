"""`builder.aiGraphcore`: the ops of the domain ai.graphcore."""

from collections.abc import Callable, Sequence
from enum import Enum, IntEnum
from typing import Any, Protocol

from onnx import AttributeProto

from .._arguments import texts, wrong_type
from .._errors import InputError
from ._collectives import GROUP_ATTRIBUTE, OPERATOR_ATTRIBUTE, CollectiveOperator, CommGroup
from ._graph import Graph, HasGraph
from ._onnx_ops import make_attribute, required_attribute
from ._protos import GRAPHCORE
from ._tensors import TypeName, data_type

Ids = Sequence[str]
Ints = Sequence[int]

_KINDS = {
    AttributeProto.FLOAT: "epsilon increment lambda modulus ratio scale scale0 scale1",
    AttributeProto.STRING: "mode reduction title",
    AttributeProto.GRAPH: "callback callee",
    AttributeProto.INTS: "axes dilations dimensions ends inDilations maxSequenceLengths outPads "
    f"pads shape sizes starts strides {GROUP_ATTRIBUTE}",
}
# Any other attribute is an integer.
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}


class ReductionType(Enum):
    Sum = "Sum"
    Mean = "Mean"
    NoReduction = "None"


class ScatterReduction(Enum):
    Sum = "sum"
    Max = "max"
    Min = "min"
    Mul = "mul"
    NoReduction = "none"


class InitType(IntEnum):
    NoInit = 0
    Zero = 1


def _spelled(reduction: object, kind: type[Enum] = ReductionType) -> object:
    if not isinstance(reduction, kind):
        raise wrong_type("reduction", f"a {kind.__name__}", reduction)
    return reduction.value


class _Method(Protocol):
    def __get__(self, ops: "AiGraphcore", owner: type, /) -> Callable[..., str]: ...


def _plain(op: str) -> _Method:
    """For an op with one output and no attribute."""

    def add(self: "AiGraphcore", args: Ids, debugContext: str = "") -> str:
        return self._one(op, args, debugContext)

    return add


class AiGraphcore:
    """Each method takes the ids of its inputs, and returns that of its output or a list of them."""

    version = 1

    atan2 = _plain("Atan2")
    bitwiseand = _plain("BitwiseAnd")
    bitwisenot = _plain("BitwiseNot")
    bitwiseor = _plain("BitwiseOr")
    bitwisexnor = _plain("BitwiseXnor")
    bitwisexor = _plain("BitwiseXor")
    detach = _plain("Detach")
    expm1 = _plain("Expm1")
    fmod = _plain("Fmod")
    gelu = _plain("Gelu")
    geluerf = _plain("GeluErf")
    log1p = _plain("Log1p")
    nearbyint = _plain("NearbyInt")
    nop = _plain("Nop")
    remainder = _plain("Remainder")
    round = _plain("Round")
    splineweighting = _plain("SplineWeighting")
    swish = _plain("Swish")

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _many(self, op: str, args: Ids, outputs: int, stem: str, **values: Any) -> list[str]:
        """An attribute that is None is left out."""
        attributes = [
            attribute
            for name, value in values.items()
            if value is not None
            for attribute in required_attribute(name, _KIND_OF.get(name, AttributeProto.INT), value)
        ]
        return self._graph.add_op(GRAPHCORE, op, args, attributes, outputs, stem)

    def _one(self, op: str, args: Ids, stem: str, **values: Any) -> str:
        return self._many(op, args, 1, stem, **values)[0]

    def identityloss(
        self, args: Ids, reduction: ReductionType = ReductionType.Mean, debugContext: str = ""
    ) -> str:
        return self._one("IdentityLoss", args, debugContext, reduction=_spelled(reduction))

    def l1loss(
        self,
        args: Ids,
        lambda_: float,
        reduction: ReductionType = ReductionType.Mean,
        debugContext: str = "",
    ) -> str:
        values = {"lambda": lambda_, "reduction": _spelled(reduction)}
        return self._one("L1", args, debugContext, **values)

    def nllloss(
        self,
        args: Ids,
        reduction: ReductionType = ReductionType.Mean,
        ignoreIndex: int | None = None,
        inputIsLogProbability: bool = False,
        debugContext: str = "",
    ) -> str:
        values = {"ignoreIndex": ignoreIndex, "inputIsLogProbability": inputIsLogProbability}
        return self._one("Nll", args, debugContext, reduction=_spelled(reduction), **values)

    def ctcloss(
        self,
        args: Ids,
        reduction: ReductionType = ReductionType.Mean,
        blank: int = 0,
        outDataType: TypeName = "UNDEFINED",
        zeroInfinity: bool = False,
        debugContext: str = "",
    ) -> str:
        values = {
            "blank": blank,
            "outDataType": data_type(outDataType),
            "zeroInfinity": zeroInfinity,
        }
        return self._one("Ctc", args, debugContext, reduction=_spelled(reduction), **values)

    def ctcbeamsearchdecoder(
        self,
        args: Ids,
        blank: int = 0,
        beam_width: int = 100,
        top_paths: int = 1,
        debugContext: str = "",
    ) -> list[str]:
        values = {"blank": blank, "beam_width": beam_width, "top_paths": top_paths}
        return self._many("CtcBeamSearchDecoder", args, 3, debugContext, **values)

    def call(
        self,
        args: Ids,
        num_outputs: int,
        callee: HasGraph,
        debugContext: str = "",
        *,
        debugName: str = "",
    ) -> list[str]:
        if isinstance(callee, HasGraph):
            has = len(callee._graph.inputs), len(callee._graph.outputs)
            if has != (len(texts("args", args)), num_outputs):
                raise InputError(
                    f'the call has {len(args)} inputs and {num_outputs} outputs, but the graph "'
                    f'{callee._graph.name}" has {has[0]} and {has[1]}'
                )
        return self._many("Call", args, num_outputs, debugContext or debugName, callee=callee)

    def packedDataBlock(
        self,
        args: Ids,
        maxSequenceLengths: Ints,
        resultSize: int,
        callbackBatchSize: int,
        callback: HasGraph,
        debugContext: str = "",
    ) -> str:
        sizes = {"resultSize": resultSize, "callbackBatchSize": callbackBatchSize}
        values = {"maxSequenceLengths": maxSequenceLengths, "callback": callback, **sizes}
        return self._one("PackedDataBlock", args, debugContext, **values)

    def scale(self, args: Ids, scale: float, debugContext: str = "") -> str:
        return self._one("Scale", args, debugContext, scale=scale)

    def scaledadd(
        self, args: Ids, scale0: float = 1.0, scale1: float = 1.0, debugContext: str = ""
    ) -> str:
        return self._one("ScaledAdd", args, debugContext, scale0=scale0, scale1=scale1)

    def incrementmod(
        self, args: Ids, increment: float, modulus: float, debugContext: str = ""
    ) -> str:
        return self._one("IncrementMod", args, debugContext, increment=increment, modulus=modulus)

    def multiconv(
        self,
        args: Sequence[Ids],
        dilations: Sequence[Ints] = (),
        inDilations: Sequence[Ints] = (),
        pads: Sequence[Ints] = (),
        outPads: Sequence[Ints] = (),
        strides: Sequence[Ints] = (),
        availableMemoryProportions: Sequence[float] = (),
        partialsTypes: Sequence[str] = (),
        planType: str | None = None,
        perConvReservedTiles: int | None = None,
        cycleBackOff: float | None = None,
        enableConvDithering: Sequence[int] = (),
        debugContext: str = "",
    ) -> list[str]:
        """Each list has an entry for each convolution. Those after `strides` concern the IPU."""
        convolutions = [texts("each item of args", each) for each in args]
        if not convolutions or any(len(each) not in (2, 3) for each in convolutions):
            raise InputError("multiconv takes lists of an input, a weight and optionally a bias")
        lists = {"dilations": dilations, "inDilations": inDilations, "strides": strides}
        attributes = make_attribute("numConvs", AttributeProto.INT, len(convolutions))
        for name, given in {**lists, "pads": pads, "outPads": outPads}.items():
            if len(given) not in (0, len(convolutions)):
                raise InputError(f"{name} has {len(given)} lists for {len(args)} convolutions")
            flat = [number for each in given for number in each]
            attributes += make_attribute(name, AttributeProto.INTS, flat)
        inputs = [name for each in convolutions for name in [*each, ""][:3]]
        return self._graph.add_op(
            GRAPHCORE, "MultiConv", inputs, attributes, len(convolutions), debugContext
        )

    def lstm(self, args: Ids, outputFullSequence: int = 1, debugContext: str = "") -> list[str]:
        return self._many("LSTM", args, 2, debugContext, output_full_sequence=outputFullSequence)

    def groupnormalization(
        self, args: Ids, num_groups: int, epsilon: float = 1e-5, debugContext: str = ""
    ) -> list[str]:
        values = {"num_groups": num_groups, "epsilon": epsilon}
        return self._many("GroupNormalization", args, 3, debugContext, **values)

    def normalize_image(self, args: Ids, scale: float, debugContext: str = "") -> str:
        return self._one("NormalizeImage", args, debugContext, scale=scale)

    def shapeddropout(
        self, args: Ids, shape: Ints, ratio: float = 0.5, debugContext: str = ""
    ) -> str:
        return self._one("ShapedDropout", args, debugContext, shape=shape, ratio=ratio)

    def init(
        self,
        shape: Ints,
        data_type: TypeName | int,
        init_type: InitType,
        batch_axis: int | str = -1,
        debugContext: str = "",
    ) -> str:
        """Zeros. `debugContext` may take the place of `batch_axis`, which has no effect."""
        stem = batch_axis if isinstance(batch_axis, str) else debugContext
        return self._one("Init", [], stem, shape=shape, dtype=data_type, init_type=init_type)

    def dynamicslice(
        self, args: Ids, axes: Ints, sizes: Ints, noOverlap: int = 0, debugContext: str = ""
    ) -> str:
        values = {"axes": axes, "sizes": sizes, "noOverlap": noOverlap}
        return self._one("DynamicSlice", args, debugContext, **values)

    def dynamicupdate(
        self, args: Ids, axes: Ints, sizes: Ints, noOverlap: int = 0, debugContext: str = ""
    ) -> str:
        values = {"axes": axes, "sizes": sizes, "noOverlap": noOverlap}
        return self._one("DynamicUpdate", args, debugContext, **values)

    def dynamicadd(self, args: Ids, axes: Ints, sizes: Ints, debugContext: str = "") -> str:
        return self._one("DynamicAdd", args, debugContext, axes=axes, sizes=sizes)

    def dynamiczero(self, args: Ids, axes: Ints, sizes: Ints, debugContext: str = "") -> str:
        return self._one("DynamicZero", args, debugContext, axes=axes, sizes=sizes)

    def sequenceslice(self, args: Ids, zeroUnused: int = 0, debugContext: str = "") -> str:
        return self._one("SequenceSlice", args, debugContext, zeroUnused=zeroUnused)

    def scatterreduce(
        self,
        args: Ids,
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        enable_index_broadcast: int = 1,
        debugContext: str = "",
    ) -> str:
        return self.groupedscatterreduce(args, axis_size, axis, reduction, 1, 1, debugContext)

    def groupedscatterreduce(
        self,
        args: Ids,
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        group_size: int = 1,
        enable_index_broadcast: int = 1,
        debugContext: str = "",
    ) -> str:
        values = {"axis_size": axis_size, "axis": axis, "group_size": group_size}
        how = _spelled(reduction, ScatterReduction)
        return self._one("ScatterReduce", args, debugContext, reduction=how, **values)

    def groupedgather(
        self, args: Ids, axis: int = 0, group_size: int = 1, debugContext: str = ""
    ) -> str:
        return self._one("GroupedGather", args, debugContext, axis=axis, group_size=group_size)

    def reducemedian(
        self, args: Ids, axes: Ints | None = None, keepdims: int = 1, debugContext: str = ""
    ) -> list[str]:
        return self._many("ReduceMedian", args, 2, debugContext, axes=axes, keepdims=keepdims)

    def sort(
        self,
        args: Ids,
        axis: int = -1,
        descending: int = 0,
        stable: int = 0,
        debugContext: str = "",
    ) -> list[str]:
        values = {"axis": axis, "descending": descending, "stable": stable}
        return self._many("Sort", args, 2, debugContext, **values)

    def bucketize(self, args: Ids, right: int = 0, debugContext: str = "") -> str:
        return self._one("Bucketize", args, debugContext, right=right)

    def splinebasis(self, args: Ids, degree: int = 1, debugContext: str = "") -> list[str]:
        return self._many("SplineBasis", args, 2, debugContext, degree=degree)

    def slice(
        self, args: Ids, ends: Ints, starts: Ints, axes: Ints = (), debugContext: str = ""
    ) -> str:
        chosen = list(axes) or None
        return self._one("Slice", args, debugContext, ends=ends, starts=starts, axes=chosen)

    def reshape(self, args: str | Ids, shape: Ints, debugContext: str = "") -> str:
        inputs = [args] if isinstance(args, str) else args
        return self._one("Reshape", inputs, debugContext, shape=shape)

    def reverse(self, args: Ids, dimensions: Ints, debugContext: str = "") -> str:
        return self._one("Reverse", args, debugContext, dimensions=dimensions)

    def subsample(self, args: Ids, strides: Ints, debugContext: str = "") -> str:
        return self._one("Subsample", args, debugContext, strides=strides)

    def depthtospace(
        self, args: Ids, blocksize: int, mode: str = "DCR", debugContext: str = ""
    ) -> str:
        return self._one("DepthToSpace", args, debugContext, blocksize=blocksize, mode=mode)

    def printtensor(
        self, args: Ids, print_gradient: int = 1, debugContext: str = "", title: str = ""
    ) -> str:
        values = {"print_gradient": print_gradient, "title": title}
        return self._one("PrintTensor", args, debugContext, **values)

    def abort(self, args: Ids = (), debugContext: str = "") -> None:
        """Stops the run, or with an input only if that is not zero."""
        self._many("Abort", args, 0, debugContext)

    def copyvarupdate(self, args: Ids, debugContext: str = "") -> str:
        names = texts("args", args)
        if len(names) != 2 or names[0] not in self._graph.shared.initializers:
            raise InputError("copyvarupdate takes an initialized tensor and its new value")
        return self._one("CopyVarUpdate", names, debugContext)

    def replicatedallreduce(
        self,
        args: Ids,
        collectiveOperator: CollectiveOperator | None = None,
        commGroup: CommGroup | None = None,
        debugContext: str = "",
    ) -> str:
        values = _collective(args, collectiveOperator, commGroup)
        return self._one("ReplicatedAllReduce", args, debugContext, **values)

    def replicatedreducescatter(
        self,
        args: Ids,
        collectiveOperator: CollectiveOperator | None = None,
        commGroup: CommGroup | None = None,
        debugContext: str = "",
    ) -> str:
        values = _collective(args, collectiveOperator, commGroup)
        return self._one("ReplicatedReduceScatter", args, debugContext, **values)


def _collective(
    args: Ids, operator: CollectiveOperator | None, group: CommGroup | None
) -> dict[str, object]:
    if len(texts("args", args)) != 1:
        raise InputError(f"a collective takes one input, not {len(args)}")
    numbers = None if group is None else [group.type, group.replicaGroupSize]
    return {OPERATOR_ATTRIBUTE: operator, GROUP_ATTRIBUTE: numbers}
