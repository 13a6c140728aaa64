"""Sessions, which run a model on what a step's I/O gives them."""

import copy
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from .._arguments import Path, file_path, integer, random_seed, text, wrong_type
from .._arrays import Array, as_array
from .._errors import InputError, UnsupportedError
from ._dataflow import AnchorReturnType, AnchorReturnTypeId, DataFlow, leading_shape
from ._engine import Engine, InferenceEngine
from ._hardware import DeviceInfo, Patterns
from ._optimizers import Optimizer
from ._options import SessionOptions, SyntheticDataMode, require_possible
from ._program import GRADIENT, Program
from ._stepio import IStepIO, PyWeightsIO, SyntheticIO, require_fit, writable
from ._storage import assemble, load
from ._tensors import InputShapeInfo, TensorInfo
from ._training_engine import MANIFEST, TrainingEngine
from ._tuning import stages_of


def _require(argument: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise wrong_type(argument, f"a {kind.__name__}", value)


class Session:
    """It keeps a host copy of the weights, apart from those that `run` uses. Only `weightsFromHost`
    and `weightsToHost` copy between the two.
    """

    _engine: Engine

    def __init__(
        self,
        fnModel: Path | bytes,
        dataFlow: DataFlow,
        loss: str | None,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None,
        userOptions: SessionOptions | None,
    ) -> None:
        options, shapes = userOptions or SessionOptions(), inputShapeInfo or InputShapeInfo()
        _require("dataFlow", dataFlow, DataFlow)
        _require("deviceInfo", deviceInfo, DeviceInfo)
        _require("inputShapeInfo", shapes, InputShapeInfo)
        _require("userOptions", options, SessionOptions)
        require_possible(options)
        self.dataFlow, self._options = dataFlow, copy.deepcopy(options)
        self._stored = load(fnModel)
        self._program = Program(self._stored, dataFlow.anchors(), loss, shapes, options)
        self.accumulationFactor = self._program.accumulation
        self.replicationFactor = self._program.replicas
        self._host = dict(self._stored.tensors)
        self._unsaved: set[str] = set()
        self._nanoseconds: int | None = None
        mode = options.syntheticDataMode
        self._synthetic = None if mode == SyntheticDataMode.Off else SyntheticIO(mode.name)

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Compiles the model, which `run` would otherwise do."""
        self._engine.prepare()

    def getInfo(self, tensorId: str) -> TensorInfo:
        """The type of a tensor in one micro-batch."""
        if tensorId in self._host:
            return TensorInfo(self._host[tensorId])
        types = self._program.types
        return types[tensorId if tensorId in types else tensorId.removeprefix(GRADIENT)]

    def initAnchorArrays(self) -> dict[str, Array]:
        """For each anchor, an array that holds what one `run` returns."""
        return {
            name: np.zeros([*self._leading(self.dataFlow.art(name)), *info.shape()], info.dtype)
            for name in self.dataFlow.anchors()
            for info in [self._program.anchors[name]]
        }

    def _leading(self, art: AnchorReturnType) -> list[int]:
        batches = self.dataFlow.batchesPerStep()
        return leading_shape(art, batches, self.accumulationFactor, self.replicationFactor)

    def run(self, stepio: IStepIO, debugName: str = "") -> None:
        """Runs `batchesPerStep` batches. In training, each ends with an update."""
        if not isinstance(stepio, IStepIO):
            raise wrong_type("stepio", "a PyStepIO or a PyStepIOCallback", stepio)
        io, program, flow = self._synthetic or stepio, self._program, self.dataFlow
        io._begin(
            {x: (info, self._leading(AnchorReturnType())) for x, info in program.inputs.items()},
            {y: (info, self._leading(flow.art(y))) for y, info in program.anchors.items()},
        )
        self.prepareDevice()
        start, count = time.perf_counter_ns(), program.accumulation * program.replicas
        reduced: dict[str, Array] = {}
        for batch in range(1, flow.batchesPerStep() + 1):
            inputs = {name: io._read(name, info, count) for name, info in program.inputs.items()}
            for name, values in self._engine.run(inputs).items():
                art = flow.art(name)
                if art.id() == AnchorReturnTypeId.Final:
                    reduced[name] = values[-1]
                elif art.id() == AnchorReturnTypeId.Sum:
                    reduced[name] = reduced.get(name, 0) + values.sum(axis=0)
                elif batch % art.rp() == 0:
                    io._write(name, program.anchors[name], values.reshape(count, *values.shape[2:]))
        for name, values in reduced.items():
            io._write(name, program.anchors[name], values)
        self._nanoseconds = time.perf_counter_ns() - start

    def weightsFromHost(self) -> None:
        """Optimizer state is copied along with the weights, in both directions."""
        self._engine.write(self._host)

    def weightsToHost(self) -> None:
        self._host.update(self._engine.read())

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fills the arrays from the host copy."""
        _require("weightsIo", weightsIo, PyWeightsIO)
        for name, array in weightsIo._arrays.items():
            require_fit(name, writable(name, array), self._weight_info(name))
            array[...] = self._host[name].reshape(array.shape)

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Changes the host copy."""
        _require("weightsIo", weightsIo, PyWeightsIO)
        self._write({name: as_array(name, array) for name, array in weightsIo._arrays.items()})

    def resetHostWeights(
        self,
        modelProtoOrFilename: Path | bytes,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Changes the host copy to the initializers of another model."""
        tensors = self._typed_as_state(load(modelProtoOrFilename).tensors)
        if ignoreWeightsInModelWithoutCorrespondingHostWeight:
            tensors = {name: value for name, value in tensors.items() if name in self._host}
        for name, value in tensors.items():
            if list(value.shape) != self._weight_info(name).shape():
                raise InputError(
                    f'"{name}" is {self._weight_info(name)}, but that model has {TensorInfo(value)}'
                )
        self._write(tensors)

    def _typed_as_state(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        return dict(tensors)

    def _write(self, tensors: Mapping[str, Array]) -> None:
        for name, array in tensors.items():
            require_fit(name, array, self._weight_info(name))
        for name, array in tensors.items():
            self._host[name] = np.array(array, self._host[name].dtype).reshape(
                self._host[name].shape
            )

    def _weight_info(self, name: str) -> TensorInfo:
        if name not in self._host:
            raise InputError(f'the session has no weight "{name}"; it has {list(self._host)}')
        return TensorInfo(self._host[name])

    def modelToHost(self, filename: Path) -> None:
        """Writes the model with the weights that `run` uses, and with the optimizer's state."""
        proto = copy.deepcopy(self._stored.proto)
        kept = [entry for entry in proto.metadata_props if entry.key != MANIFEST]
        del proto.metadata_props[:]
        proto.metadata_props.extend(kept)
        current = self._host | self._engine.read()
        tensors = {name: value for name, value in current.items() if name not in self._unsaved}
        model = assemble(proto, tensors, external=self._stored.has_external_data)
        model.save(file_path("filename", filename))

    def setRandomSeed(self, seedValue: int) -> None:
        self._engine.reseed(random_seed(seedValue))

    def getRNGState(self) -> list[int]:
        """`setRNGState` with this repeats the random numbers that follow."""
        return list(divmod(self._engine.branch_seed(), 2**32))

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        if len(rngValue) != 2:
            raise InputError("the state must be one that getRNGState has returned")
        high, low = (integer("each item of the state", x, 0, 2**32 - 1) for x in rngValue)
        self._engine.reseed(high * 2**32 + low)

    def getCycleCount(self, id: str = "") -> int:
        """The nanoseconds of the last run."""
        if not self._options.instrumentWithHardwareCycleCounter or self._nanoseconds is None:
            raise InputError("getCycleCount needs instrumentWithHardwareCycleCounter, and a run")
        return self._nanoseconds

    def compileAndExport(self, filename: Path) -> NoReturn:
        raise UnsupportedError(
            "Taut keeps no executable in a file\n  hint: keep the model, and compile it again."
        )

    loadExecutable = saveExecutable = compileAndExport

    def getSummaryReport(self, resetProfile: bool = True) -> NoReturn:
        raise UnsupportedError(
            "there is no Poplar report\n  hint: `taut plan` shows what memory a model needs."
        )

    getReport = getSerializedGraph = getSummaryReport


class InferenceSession(Session):
    """Runs a model, given as bytes or a path. Dropout is off, and batch norms change nothing."""

    def __init__(
        self,
        fnModel: Path | bytes,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        super().__init__(fnModel, dataFlow, None, deviceInfo, inputShapeInfo, userOptions)
        self._engine = InferenceEngine(self._program, self._options)
        self.weightsFromHost()

    def _write(self, tensors: Mapping[str, Array]) -> None:
        if self._options.constantWeights:
            raise InputError(
                "the weights cannot be changed, since the option constantWeights is on"
            )
        super()._write(tensors)


class TrainingSession(Session):
    """Trains a model, given as bytes or a path. One from `modelToHost` resumes its optimizer."""

    _engine: TrainingEngine

    def __init__(
        self,
        fnModel: Path | bytes,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        _require("optimizer", optimizer, Optimizer)
        super().__init__(
            fnModel, dataFlow, text("loss", loss), deviceInfo, inputShapeInfo, userOptions
        )
        is_continuous = self.accumulationFactor == 1 and dataFlow.batchesPerStep() > 1
        stages = set(stages_of(self._program)) - {None}
        if self._options.enablePipelining and is_continuous and len(stages) != 1:
            raise UnsupportedError(
                "without gradient accumulation, a pipeline trains on stale weights, which stages "
                "that run in turn do not have\n  hint: accumulate, or turn enablePipelining off."
            )
        self._engine = TrainingEngine(self._program, self._options, optimizer, self._host)
        state = self._engine.initial_state
        resumed = self._typed_as_state(
            {name: self._host[name] for name in state if name in self._host}
        )
        self._host |= state
        self._write(resumed)
        if self._options.disableOptimizerStateTensorStreams:
            self._unsaved = set(state)
        self.weightsFromHost()

    def _typed_as_state(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """A file may hold state in float16, or count steps in integers."""
        state = self._engine.initial_state
        return {x: y.astype(state[x].dtype) if x in state else y for x, y in tensors.items()}

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Takes its values that are not constant. All else about it must be as before."""
        _require("optimizer", optimizer, Optimizer)
        self._engine.update_optimizer(optimizer)
