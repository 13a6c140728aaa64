"""The engine of a TrainingSession."""

import copy
import glob
import json
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._arrays import Array
from .._errors import InputError, UnsupportedError
from .._recipe import HistogramLossScale
from .._trainer import Trainer
from ._engine import Engine
from ._optimizers import Adam, Optimizer
from ._options import GradientTensorTrackingMethod, MeanReductionStrategy, SessionOptions
from ._program import GRADIENT, Program
from ._storage import assemble, load
from ._tuning import compile_within_budget, recompute_for

MANIFEST = "taut.checkpoint"
_STEP = "Step___"
_SCALE_FACTOR = "lossScaleUpdateFactor"
_PREVIOUS_SCALE = "PreviousLossScaling_FLOAT"


class TrainingEngine(Engine):
    def __init__(
        self,
        program: Program,
        options: SessionOptions,
        optimizer: Optimizer,
        weights: Mapping[str, Array],
    ) -> None:
        super().__init__(program, options)
        self._optimizer = copy.deepcopy(optimizer)
        self._adapts_scale = options.automaticLossScalingSettings.enabled
        self._has_scaled_state = isinstance(optimizer, Adam) and optimizer._is_scaled
        if self._adapts_scale and (optimizer._loss_scaling.is_const or self._has_scaled_state):
            raise InputError(
                "automatic loss scaling needs a lossScaling that is not constant, and no "
                "scaled_optimizer_state"
            )
        for name in (*optimizer._specific, *(x for ids, _ in optimizer._clips for x in ids or ())):
            if name not in weights:
                raise InputError(f'the optimizer names "{name}", but the model has no such weight')
        self.initial_state = self._make_state(weights)
        self._trainer: Trainer | None = None
        # The weights, each copy's variables and the state. The trainer's are newer if it has run.
        self._tensors: dict[str, Array] = {}
        # A trainer holds a 16-bit weight in f32, and the next one goes on from that.
        self._masters: dict[str, Array] = {}
        self._has_run = False

    def _make_state(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        state = {}
        for name in self._program.parameters:
            wide = weights[name].astype(
                np.promote_types(weights[name].dtype, np.float32), copy=False
            )
            for prefix, value in self._optimizer._initial_state(name, wide).items():
                state[prefix + name] = value
        if self._adapts_scale:
            state[_SCALE_FACTOR] = np.ones((), np.float32)
        if self._has_scaled_state:
            state[_PREVIOUS_SCALE] = np.array(self._optimizer.getLossScalingVal(), np.float32)
        return state

    def prepare(self) -> None:
        self._compiled()

    def _compiled(self) -> Trainer:
        if self._trainer is None:
            program, optimizer = self._program, self._optimizer
            fetch = [name for names in program.fetches.values() for name in names]
            specific = self._trained(optimizer._specific)
            opener = partial(
                Trainer,
                assemble(program.model, self._checkpoint()),
                program.loss,
                optimizer._native(),
                fetch=fetch + program.graph.effects,
                groups={glob.escape(name): optimizer._group(name) for name in specific},
                accumulate=program.turns,
                accumulation=self._accumulation(),
                recompute=recompute_for(program, self._options),
                seed=self.branch_seed(),
                **self._clipping(),
                loss_scale=self._loss_scale(),
            )
            self._trainer = compile_within_budget(program, self._options, opener, program.turns)
            for name, value in self._masters.items():
                self._trainer.weights[name] = value
        return self._trainer

    def _trained(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self._program.parameters]

    def _accumulation(self) -> Literal["sum", "mean", "running_mean"]:
        if not self._program.is_mean:
            return "sum"
        strategy = self._options.meanAccumulationAndReplicationReductionStrategy
        return "running_mean" if strategy == MeanReductionStrategy.Running else "mean"

    def _clipping(self) -> dict[str, Any]:
        groups = {}
        for ids, norm in self._optimizer._clips:
            if trained := self._trained(self._program.parameters if ids is None else ids):
                groups[tuple(map(glob.escape, trained))] = norm
        return {"clip_norm": groups, "clip_as_popart": True} if groups else {}

    def _loss_scale(self) -> float | HistogramLossScale | None:
        scale, rule = self._optimizer._loss_scaling, self._options.automaticLossScalingSettings
        if not rule.enabled:
            return None if scale.is_const and scale.value == 1 else scale.value
        named = GradientTensorTrackingMethod.GradientsOfUserSpecifiedTensors
        if rule.gradientTensorTrackingMethod == named and not rule.toTrackTensors:
            raise InputError("GradientsOfUserSpecifiedTensors needs some toTrackTensors")
        for name in rule.toTrackTensors or ():
            if name not in self._program.types:
                raise UnsupportedError(
                    f'"{name}" cannot be tracked, since the step does not use it'
                )
        return HistogramLossScale(
            scale.value * float(self._tensors[_SCALE_FACTOR]),
            rule.updatePeriod,
            rule.binEdgeLocation,
            rule.thresholdUpperCountProportion,
            [x for name in rule.toTrackTensors or () for x in self._program.graph.names_of(name)],
        )

    def _checkpoint(self) -> dict[str, Array]:
        """The initializers from which a trainer goes on."""
        tensors = dict(self._tensors)
        tensors.pop(_SCALE_FACTOR, None)
        previous = float(tensors.pop(_PREVIOUS_SCALE, 1))
        for weight in self._program.parameters:
            # The state already has its first values, so no step may count as the very first.
            tensors.setdefault(_STEP + weight, np.ones((), np.float32))
            if isinstance(self._optimizer, Adam) and previous != 1:
                # A trainer takes the state to have had the scale 1.
                power = 1 if self._optimizer._mode == "AdaMax" else 2
                for name, divisor in (("Accl1___", previous), ("Accl2___", previous**power)):
                    tensors[name + weight] = np.asarray(tensors[name + weight] / divisor)
        return tensors

    def run(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        program, trainer = self._program, self._compiled()
        results = trainer.step(program.by_turn(batch))
        self._batches += 1
        self._has_run = True
        anchors = {name: program.gather(name, results) for name in program.anchors}
        # PopART's gradients keep the loss scale, and are not yet divided for a mean.
        share = program.accumulation * program.replicas if program.is_mean else 1
        factor = share * float(results.get("loss_scale", 1))
        if factor != 1:
            anchors |= {GRADIENT + x: anchors[GRADIENT + x] * factor for x in program.gradients}
        # A weight is returned as each micro-batch leaves it, which is how the next one finds it.
        for name in set(program.values).intersection(trainer.weights):
            latest = np.stack([trainer.weights[own] for own in program.copies_of(name)])
            last = np.broadcast_to(latest, anchors[name][:1].shape)
            anchors[name] = np.concatenate([anchors[name][1:], last])
        return anchors

    def read(self) -> dict[str, Array]:
        self._catch_up()
        return {
            name: self._tensors[name] for name in (*self._program.initializers, *self.initial_state)
        }

    def _catch_up(self) -> None:
        if self._trainer is None or not self._has_run:
            return
        latest: dict[str, Any] = (
            self._saved(self._trainer) if self.initial_state else dict(self._trainer.weights)
        )
        for name, old in self._tensors.items():
            if name in latest:
                self._tensors[name] = np.asarray(latest[name], old.dtype)
                if name in self._trainer.weights and old.itemsize < latest[name].itemsize:
                    self._masters[name] = latest[name]
        self._has_run = False

    def _saved(self, trainer: Trainer) -> dict[str, Any]:
        """A trainer shows its optimizer's state only in a checkpoint."""
        with tempfile.TemporaryDirectory() as folder:
            trainer.save(Path(folder, "state.onnx"))
            stored = load(Path(folder, "state.onnx"))
        manifest = json.loads(
            next(x.value for x in stored.proto.metadata_props if x.key == MANIFEST)
        )
        scale = (manifest["loss_scale"] or {"scale": 1})["scale"]
        return {
            **stored.tensors,
            _SCALE_FACTOR: scale / self._optimizer.getLossScalingVal(),
            _PREVIOUS_SCALE: manifest["previous_loss_scale"],
        }

    def write(self, tensors: Mapping[str, Array]) -> None:
        program = self._program
        new = {
            own: tensors[name] for name in program.initializers for own in program.copies_of(name)
        }
        new |= {name: tensors[name] for name in self.initial_state}
        changed = {name for name, value in new.items() if self._tensors.get(name) is not value}
        if self._trainer is not None:
            if self._has_run:
                changed.update(self._trainer.weights, self.initial_state)
            if changed.issubset(self._trainer.weights):
                for name in changed:
                    self._trainer.weights[name] = new[name]
            else:
                self._trainer = None
        self._masters = {name: x for name, x in self._masters.items() if name not in changed}
        self._tensors, self._has_run = new, False

    def _suspend(self) -> None:
        self._catch_up()
        self._trainer = None

    def update_optimizer(self, optimizer: Optimizer) -> None:
        self._optimizer._require_replaceable_by(optimizer)
        trainer, numbers = self._compiled(), optimizer._numbers()
        if optimizer._loss_scaling != self._optimizer._loss_scaling:
            if self._adapts_scale:
                self._catch_up()
            factor = float(self._tensors.get(_SCALE_FACTOR, 1))
            numbers["loss_scale"] = optimizer.getLossScalingVal() * factor
        trainer.set_hyperparameters(**numbers)
        for name in self._trained(optimizer._specific):
            trainer.set_hyperparameters(glob.escape(name), **optimizer._numbers(name))
        self._optimizer = copy.deepcopy(optimizer)
