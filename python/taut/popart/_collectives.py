"""The ops by which replicas combine their values."""

from dataclasses import dataclass
from enum import IntEnum

from onnx import NodeProto

from .._errors import InputError, UnsupportedError
from ._protos import attribute, is_graphcore
from ._tensors import TensorInfo

GROUP_ATTRIBUTE = "__collectiveCommGroup"
OPERATOR_ATTRIBUTE = "__collectiveOperator"


class CollectiveOperator(IntEnum):
    Add = 0
    Mean = 1
    Mul = 2
    Min = 3
    Max = 4
    LogicalAnd = 5
    LogicalOr = 6
    SquareAdd = 7
    Local = 8


class CommGroupType(IntEnum):
    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


@dataclass
class CommGroup:
    """Which replicas take part together: neighbours, or those that are evenly spaced."""

    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0


def is_collective(node: NodeProto) -> bool:
    return is_graphcore(node, "ReplicatedAllReduce", "ReplicatedReduceScatter")


def group_of(node: NodeProto, replica: int, replicas: int) -> range:
    kind, size = attribute(node, GROUP_ATTRIBUTE, (CommGroupType.All, 0))
    size = {CommGroupType.All: replicas, CommGroupType.Ungrouped: 1}.get(kind, size)
    if size < 1 or replicas % size:
        raise InputError(
            f'for "{node.output[0]}", {replicas} replicas do not form groups of {size}'
        )
    if kind == CommGroupType.Orthogonal:
        return range(replica % (replicas // size), replicas, replicas // size)
    first = replica - replica % size
    return range(first, first + size)


def result_info(node: NodeProto, x: TensorInfo, replicas: int | None) -> TensorInfo:
    if node.op_type == "ReplicatedAllReduce":
        return x
    if replicas is None:
        raise UnsupportedError("it depends on the replicas; call embedReplicationFactor first")
    return TensorInfo(x.dtype, [-(-x.nelms() // len(group_of(node, 0, replicas)))])
