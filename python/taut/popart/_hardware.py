"""Devices and settings that only concern the IPU. They are accepted, and change nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

AccumulateOuterFragmentSchedule = Enum(
    "AccumulateOuterFragmentSchedule",
    "Scheduler Serial OverlapCycleOptimized OverlapMemoryOptimized",
)
DeviceConnectionType = Enum("DeviceConnectionType", "Always OnDemand Never")
DeviceSelectionCriterion = Enum("DeviceSelectionCriterion", "First Random")
DeviceType = Enum("DeviceType", "IpuModel Cpu Ipu OfflineIpu Sim")
ExchangeStrategy = Enum("ExchangeStrategy", "JustInTime OverlapInnerLoop OverlapLoops OverlapStep")
ExecutionPhaseIOSchedule = Enum("ExecutionPhaseIOSchedule", "Preload OnDemand")
ExecutionPhaseSchedule = Enum("ExecutionPhaseSchedule", "Interleaving Batch BatchClusteredIO")
Instrumentation = Enum("Instrumentation", "Outer Inner")
MergeVarUpdateType = Enum("MergeVarUpdateType", "Off All AutoTight AutoLoose")
PatternsLevel = Enum("PatternsLevel", "NoPatterns Minimal Default All")
SyncPattern = Enum("SyncPattern", "Full SinglePipeline ReplicaAndLadder")
TileSet = Enum("TileSet", "Compute IO")
VirtualGraphMode = Enum("VirtualGraphMode", "Off Manual Auto ExecutionPhases")


@dataclass
class InputSettings:
    tileSet: TileSet = TileSet.Compute
    exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime


@dataclass
class ExecutionPhaseSettings:
    phases: int = 0
    stages: int = 2
    weightIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    activationIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    optimizerStateIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.OnDemand
    accumulatorIOSchedule: ExecutionPhaseIOSchedule = ExecutionPhaseIOSchedule.Preload
    schedule: ExecutionPhaseSchedule = ExecutionPhaseSchedule.Interleaving


@dataclass
class AccumulateOuterFragmentSettings:
    schedule: AccumulateOuterFragmentSchedule = AccumulateOuterFragmentSchedule.Serial
    excludedVirtualGraphs: list[int] = field(default_factory=list)


def _fixed(value: object, names: str) -> dict[str, Callable[[], object]]:
    return dict.fromkeys(names.split(), lambda: value)


# For each of these session options, what makes its default.
HARDWARE_OPTIONS: dict[str, Callable[[], object]] = {
    **_fixed(
        False,
        "decomposeGradSum disableGradAccumulationTensorStreams enableEngineCaching "
        "enableExplicitMainLoops enableFloatingPointChecks enableLoadAndOffloadRNGState "
        "enableNonStableSoftmax enableStableNorm enableStochasticRounding explicitRecomputation "
        "groupHostSync opxAliasChecking opxModifyChecking rearrangeStreamsOnHost useHostCopyOps",
    ),
    **_fixed(
        True,
        "compileEngine delayVarUpdates enableFullyConnectedPass enableMergeExchange "
        "enableOutliningCopyCostPruning enablePrefetchDatastreams enableSupportedDataTypeCasting "
        "enableVariablesCaching rearrangeAnchorsOnHost strictOpVersions",
    ),
    **_fixed("", "kahnTieBreaker logDir partialsTypeMatMuls"),
    **_fixed(0, "numIOTiles"),
    **_fixed(1, "defaultBufferingDepth defaultPrefetchBufferingDepth"),
    **_fixed(10**9, "swapLimitScheduler timeLimitScheduler"),
    **_fixed(10**6, "mergeVarUpdateMemThreshold"),
    **_fixed(10**4, "outlineSequenceBreakCost"),
    **_fixed("session_cache", "cachePath"),
    **_fixed(MergeVarUpdateType.Off, "mergeVarUpdate"),
    **_fixed(VirtualGraphMode.Off, "virtualGraphMode"),
    **{
        f"{kind}Options": dict
        for kind in ("convolution", "engine", "gcl", "lstm", "matmul", "report")
    },
    "accumulateOuterFragmentSettings": AccumulateOuterFragmentSettings,
    "bufferingDepthMap": dict,
    "executionPhaseSettings": ExecutionPhaseSettings,
    "hardwareInstrumentations": set,
    "prefetchBufferingDepthMap": dict,
    "tensorLocationSettingsOverride": dict,
    "virtualGraphSplitRatios": list,
}


class Patterns:
    """Taut chooses its own rewrites. Any attribute can be set, and reads as it was set."""

    def __init__(self, level: PatternsLevel | Sequence[str] = PatternsLevel.Default) -> None:
        self._by_default = level in (PatternsLevel.Default, PatternsLevel.All)
        if not isinstance(level, PatternsLevel):
            vars(self).update(dict.fromkeys(level, True))

    def __getattr__(self, name: str) -> bool:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._by_default

    def enablePattern(self, name: str, enable: bool) -> Self:
        setattr(self, name, enable)
        return self

    def isPatternEnabled(self, name: str) -> bool:
        return bool(getattr(self, name))

    def enableRuntimeAsserts(self, enable: bool) -> Self:
        return self


class DeviceInfo:
    """The CPU."""

    type = DeviceType.Cpu
    id = 0

    def __init__(self, numIpus: int = 1) -> None:
        self.numIpus = numIpus
        self.isAttached = True

    def attach(self) -> bool:
        self.isAttached = True
        return True

    def detach(self) -> None:
        self.isAttached = False

    def __enter__(self) -> Self:
        self.attach()
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()


class DeviceManager:
    """Whatever is asked for, it gives the CPU."""

    def createCpuDevice(self) -> DeviceInfo:
        return DeviceInfo()

    def createIpuModelDevice(self, options: Mapping[str, Any] | None = None) -> DeviceInfo:
        return DeviceInfo(int((options or {}).get("numIPUs", 1)))

    createSimDevice = createOfflineIPUDevice = createIpuModelDevice

    def acquireAvailableDevice(
        self, numIpus: int = 1, *more: object, **named: object
    ) -> DeviceInfo:
        return DeviceInfo(numIpus)

    tryAcquireAvailableDevice = acquireAvailableDevice

    def acquireDeviceById(self, id: int, *more: object, **named: object) -> DeviceInfo:
        return DeviceInfo()

    def enumerateDevices(self, *more: object, **named: object) -> list[DeviceInfo]:
        return [DeviceInfo()]

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """The CPU never has to be waited for."""
