"""The options of a session."""

import difflib
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .._arguments import Path, integer, wrong_type
from .._errors import InputError, UnsupportedError
from ._collectives import CommGroup
from ._graphcore_ops import ReductionType
from ._hardware import HARDWARE_OPTIONS, TileSet

GradientTensorTrackingMethod = Enum(
    "GradientTensorTrackingMethod",
    "AllNonViewChangingGradientTensors ConvAndMatmulGradients GradientsOfUserSpecifiedTensors",
)
MeanReductionStrategy = Enum("MeanReductionStrategy", "Running Post")
RecomputationType = Enum("RecomputationType", "NoRecompute Standard NormOnly Pipeline RecomputeAll")
ReplicatedTensorSharding = Enum("ReplicatedTensorSharding", "Off On")
SubgraphCopyingStrategy = Enum("SubgraphCopyingStrategy", "OnEnterAndExit JustInTime")
SyntheticDataMode = Enum("SyntheticDataMode", "Off Zeros RandomNormal RandomUniform")
TensorStorage = Enum("TensorStorage", "OnChip OffChip")


@dataclass
class TensorLocation:
    """Only `storage` matters: the replicas share one copy of everything, sharded or not."""

    storage: TensorStorage = TensorStorage.OnChip
    loadTileSet: TileSet = TileSet.Compute
    storageTileSet: TileSet = TileSet.Compute
    replicatedTensorSharding: ReplicatedTensorSharding = ReplicatedTensorSharding.Off
    shardingDomain: CommGroup = field(default_factory=CommGroup)


class TensorLocationSettings:
    def __init__(
        self,
        location: TensorLocation | TensorStorage = TensorStorage.OnChip,
        minElementsForOffChip: int = 2,
        minElementsForReplicatedTensorSharding: int = 8192,
    ) -> None:
        self.location = (
            location if isinstance(location, TensorLocation) else TensorLocation(location)
        )
        self.minElementsForOffChip = minElementsForOffChip
        self.minElementsForReplicatedTensorSharding = minElementsForReplicatedTensorSharding


@dataclass
class BatchSerializationSettings:
    """Only `factor` matters."""

    factor: int = 0
    concatOnVirtualGraphChange: bool = True
    concatOnExecutionPhaseChange: bool = True
    concatOnPipelineStageChange: bool = True


@dataclass(slots=True)
class AutomaticLossScalingSettings:
    enabled: bool = False
    toTrackTensors: list[str] | None = None
    binEdgeLocation: float = 0.125
    thresholdUpperCountProportion: float = 1e-7
    updatePeriod: int = 1
    gradientTensorTrackingMethod: GradientTensorTrackingMethod = (
        GradientTensorTrackingMethod.AllNonViewChangingGradientTensors
    )


# Options that must stay off, and why.
REFUSED_OPTIONS = {
    "customCodelets": "codelets run only on an IPU",
    "enableDistributedReplicatedGraphs": "for several hosts, use taut.Trainer(distributed=True)",
    "exportPoplarComputationGraph": "there is no Poplar graph",
    "exportPoplarVertexGraph": "there is no Poplar graph",
    "groupNormStridedChannelGrouping": "a group's channels are always neighbours",
}


@dataclass
class SessionOptions:
    """The fields are the options that mean something on a CPU; docs/popart.md lists the others."""

    enableGradientAccumulation: bool = False
    accumulationFactor: int = 1
    enableReplicatedGraphs: bool = False
    replicatedGraphCount: int = 1
    accumulationAndReplicationReductionType: ReductionType = ReductionType.Sum
    meanAccumulationAndReplicationReductionStrategy: MeanReductionStrategy = (
        MeanReductionStrategy.Post
    )
    enablePipelining: bool = False
    automaticLossScalingSettings: AutomaticLossScalingSettings = field(
        default_factory=AutomaticLossScalingSettings
    )
    autoRecomputation: RecomputationType = RecomputationType.NoRecompute
    enableOutlining: bool = True
    outlineThreshold: float = 1.0
    subgraphCopyingStrategy: SubgraphCopyingStrategy = SubgraphCopyingStrategy.JustInTime
    aliasZeroCopy: bool = True
    batchSerializationSettings: BatchSerializationSettings = field(
        default_factory=BatchSerializationSettings
    )
    weightTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    optimizerStateTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    activationTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    accumulatorTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    constantWeights: bool = True
    disableOptimizerStateTensorStreams: bool = False
    instrumentWithHardwareCycleCounter: bool = False
    syntheticDataMode: SyntheticDataMode = SyntheticDataMode.Off
    # Not PopART's, but those of taut.Trainer.
    memory: int | str | None = None
    offload: Path | None = None
    threads: int = 0

    def __post_init__(self) -> None:
        vars(self).update({name: make() for name, make in HARDWARE_OPTIONS.items()})
        vars(self).update(dict.fromkeys(REFUSED_OPTIONS, False), customCodelets=[])

    def __getattr__(self, name: str) -> Any:
        known = [*self.__dataclass_fields__, *HARDWARE_OPTIONS]
        hints = [f'; did you mean "{each}"?' for each in difflib.get_close_matches(name, known, 1)]
        raise AttributeError(f'SessionOptions has no option "{name}"{"".join(hints)}')

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__dataclass_fields__:
            getattr(self, name)
        elif isinstance(default := getattr(SessionOptions, name, None), Enum) and not isinstance(
            value, type(default)
        ):
            raise wrong_type(name, f"a {type(default).__name__}", value)
        super().__setattr__(name, value)

    def enableExplicitIR(self, enable: bool) -> None:
        self.explicitRecomputation = self.useHostCopyOps = self.enableExplicitMainLoops = enable

    def getAccumulationFactor(self) -> int:
        factor = integer("accumulationFactor", self.accumulationFactor, minimum=1)
        if factor > 1 and not self.enableGradientAccumulation:
            raise InputError(
                f"accumulationFactor is {factor}, but enableGradientAccumulation is off"
            )
        return factor

    def getGlobalReplicationFactor(self) -> int:
        count = integer("replicatedGraphCount", self.replicatedGraphCount, minimum=1)
        return count if self.enableReplicatedGraphs else 1


def require_possible(options: SessionOptions) -> None:
    for name, reason in REFUSED_OPTIONS.items():
        if getattr(options, name):
            raise UnsupportedError(f"the option {name} is not supported: {reason}")
    if options.accumulationAndReplicationReductionType == ReductionType.NoReduction:
        raise InputError("accumulationAndReplicationReductionType must be Sum or Mean")
