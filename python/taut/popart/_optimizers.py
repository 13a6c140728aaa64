"""PopART's optimizers, each as one of Taut's with PopART's defaults and variants."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from .. import _optimizers as native
from .._arguments import flag, real, text, texts, wrong_type
from .._arrays import Array
from .._errors import InputError
from ._tensors import DataType

AdamMode = Enum("AdamMode", "Adam AdamNoBias AdaMax Lamb LambNoBias")
AdaptiveMode = Enum("AdaptiveMode", "AdaGrad RMSProp CenteredRMSProp AdaDelta")
SGDAccumulatorAndMomentum = Enum("SGDAccumulatorAndMomentum", "Combined Separate")
WeightDecayMode = Enum("WeightDecayMode", "Decay L2Regularization")


@dataclass(frozen=True)
class OptimizerValue:
    """A number, and whether `updateOptimizerFromHost` must leave it as it is."""

    value: float
    is_const: bool = True

    def val(self) -> float:
        return self.value

    def isConst(self) -> bool:
        return self.is_const


Given = Mapping[str, OptimizerValue | tuple[float, bool]]
Values = dict[str, OptimizerValue]


@dataclass
class ClipNormSettings:
    """Weights whose gradients are clipped by their joint norm. None stands for all."""

    weightIds: Sequence[str] | None
    maxNorm: float

    @staticmethod
    def clipWeights(weightIds: Sequence[str], maxNorm: float) -> "ClipNormSettings":
        return ClipNormSettings(weightIds, maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> "ClipNormSettings":
        return ClipNormSettings(None, maxNorm)


def _checked(key: str, name: str, given: object) -> OptimizerValue:
    if isinstance(given, OptimizerValue):
        given = (given.value, given.is_const)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise wrong_type(key, "a pair of a number and whether it is constant", given)
    number = float(flag(key, given[0])) if name == "nesterov" else real(key, given[0])
    is_const = flag(f"the second item of {key}", given[1])
    is_positive = name in ("eps", "velocityScaling", "lossScaling")
    if not math.isfinite(number) or number < 0 or (is_positive and number == 0):
        raise InputError(
            f"{key} must be {'above' if is_positive else 'at least'} 0, but is {number}"
        )
    if name == "learningRate" and number == 0 and is_const:
        raise InputError(f"{key} cannot be a constant 0")
    return OptimizerValue(number, is_const)


def _member(argument: str, value: Enum, kind: type[Enum]) -> str:
    if not isinstance(value, kind):
        raise wrong_type(argument, f"a {kind.__name__}", value)
    return value.name


def _has_momentum(values: Values) -> bool:
    return values["momentum"] != OptimizerValue(0)


class Optimizer(ABC):
    # PopART's name for each number, with Taut's name and PopART's default.
    _SETTINGS: ClassVar[dict[str, tuple[str, float]]]

    def __init__(
        self, params: Given | None, clip_norm_settings: Sequence[ClipNormSettings], *modes: object
    ) -> None:
        keys = {
            name if name == "nesterov" else f"default{name[0].upper()}{name[1:]}": name
            for name in self._SETTINGS
        }
        given = self._read(params or {}, {**keys, "lossScaling": "lossScaling"})
        self._loss_scaling = given.pop("lossScaling", OptimizerValue(1))
        defaults = {name: OptimizerValue(entry[1]) for name, entry in self._SETTINGS.items()}
        self._defaults = self._consistent(defaults | given)
        self._specific: dict[str, Values] = {}
        self._modes = modes
        self._clips = [
            (
                None if group.weightIds is None else tuple(texts("weightIds", group.weightIds)),
                real("maxNorm", group.maxNorm),
            )
            for group in clip_norm_settings
        ]
        if len(self._clips) > 1 and any(weights is None for weights, _ in self._clips):
            raise InputError("clipAllWeights cannot be combined with other clip groups")

    def insertSpecific(self, weightId: str, params: Given) -> None:
        """Other values for one weight, by keys such as "learningRate"."""
        given = self._read(params, {name: name for name in self._SETTINGS})
        self._specific[text("weightId", weightId)] = self._consistent(self._defaults | given)

    def hasSpecific(self, weightId: str) -> bool:
        return weightId in self._specific

    def getLossScalingVal(self) -> float:
        return self._loss_scaling.value

    def _read(self, params: Given, names: Mapping[str, str]) -> Values:
        if not isinstance(params, Mapping):
            raise wrong_type("an optimizer's settings", "a dict of (value, isConst)", params)
        for key in params:
            if key not in names:
                raise InputError(f'{type(self).__name__} has no key "{key}"; it has {list(names)}')
        return {names[key]: _checked(key, names[key], given) for key, given in params.items()}

    def _consistent(self, values: Values) -> Values:
        return values

    def _values_of(self, weight: str | None) -> Values:
        return self._defaults if weight is None else self._specific.get(weight, self._defaults)

    def _numbers(self, weight: str | None = None) -> dict[str, Any]:
        """By Taut's names, without the switches."""
        values = self._values_of(weight)
        numbers = {self._SETTINGS[name][0]: each.value for name, each in values.items()}
        numbers.pop("nesterov", None)
        # Taut forgets a momentum of exactly 0, but PopART keeps the state of one that may change.
        if numbers.get("momentum") == 0 and _has_momentum(values):
            numbers["momentum"] = sys.float_info.min
        return numbers

    def _group(self, weight: str | None = None) -> dict[str, Any]:
        """With the switches that may differ between weights."""
        return self._numbers(weight)

    @abstractmethod
    def _native(self) -> native.Optimizer: ...

    @abstractmethod
    def _initial_state(self, weight: str, value: Array) -> dict[str, Array]:
        """By prefix. `value` has the type of the state."""

    def _require_replaceable_by(self, other: "Optimizer") -> None:
        def fixed(optimizer: Optimizer) -> dict[str, object]:
            numbers = {"lossScaling": optimizer._loss_scaling}
            numbers |= optimizer._defaults
            for weight, values in optimizer._specific.items():
                numbers |= {f'{name} for "{weight}"': each for name, each in values.items()}
            return {
                "class and modes": optimizer._modes,
                "clip groups": optimizer._clips,
                "specific weights": sorted(optimizer._specific),
                **{
                    name: f"constant {each.value}"
                    if each.is_const or name.startswith("nesterov")
                    else "not constant"
                    for name, each in numbers.items()
                },
            }

        old, new = fixed(self), fixed(other)
        for name in old:
            if old[name] != new[name]:
                raise InputError(
                    f"the new optimizer must keep the {name}: {old[name]}, and not {new[name]}"
                )


def _zeros(like: Array, *prefixes: str) -> dict[str, Array]:
    return {prefix: np.zeros(like.shape, like.dtype) for prefix in prefixes}


class SGD(Optimizer):
    """The state is float32 at least, whatever types are asked for."""

    _SETTINGS: ClassVar = {
        "learningRate": ("lr", 0.1),
        "weightDecay": ("weight_decay", 0),
        "momentum": ("momentum", 0),
        "dampening": ("dampening", 0),
        "velocityScaling": ("velocity_scaling", 1),
        "nesterov": ("nesterov", 0),
    }

    def __init__(
        self,
        params: Given | None = None,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
    ) -> None:
        form = _member("accumulatorAndMomentum", accumulatorAndMomentum, SGDAccumulatorAndMomentum)
        self._is_combined = form == "Combined"
        super().__init__(params, clip_norm_settings, "SGD", form)

    def _consistent(self, values: Values) -> Values:
        if values["nesterov"].value and values["dampening"].value:
            raise InputError("nesterov cannot be combined with dampening")
        return values

    def _group(self, weight: str | None = None) -> dict[str, Any]:
        values = self._values_of(weight)
        looks_ahead = bool(values["nesterov"].value) and _has_momentum(values)
        return {**self._numbers(weight), "nesterov": looks_ahead}

    def _native(self) -> native.Optimizer:
        return native.SGD(
            **self._group(), always_dampen=True, combined_accumulator=self._is_combined
        )

    def _initial_state(self, weight: str, value: Array) -> dict[str, Array]:
        if not _has_momentum(self._values_of(weight)):
            return {}
        if not self._is_combined:
            return _zeros(value, "Accl1___")
        numbers = self._numbers(weight)
        decay = (1 - numbers["dampening"]) * numbers["weight_decay"] * numbers["velocity_scaling"]
        return {"Accl___": np.asarray(decay * value)}


class ConstSGD(SGD):
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
    ) -> None:
        params = {
            "defaultLearningRate": (learning_rate, True),
            "defaultWeightDecay": (weight_decay, True),
            "lossScaling": (loss_scaling, True),
        }
        super().__init__(params, clip_norm_settings)


class Adam(Optimizer):
    _SETTINGS: ClassVar = {
        "learningRate": ("lr", 0.1),
        "weightDecay": ("weight_decay", 0),
        "beta1": ("beta1", 0.9),
        "beta2": ("beta2", 0.999),
        "eps": ("eps", 1e-6),
        "maxWeightNorm": ("max_weight_norm", 10),
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
    ) -> None:
        self._mode = _member("mode", mode, AdamMode)
        self._decay = _member("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        self._is_scaled = flag("scaled_optimizer_state", scaled_optimizer_state)
        super().__init__(
            values, clip_norm_settings, "Adam", self._mode, self._decay, self._is_scaled
        )

    def _numbers(self, weight: str | None = None) -> dict[str, Any]:
        numbers = super()._numbers(weight)
        numbers["betas"] = (numbers.pop("beta1"), numbers.pop("beta2"))
        if not self._mode.startswith("Lamb"):
            del numbers["max_weight_norm"]
        return numbers

    def _native(self) -> native.Optimizer:
        settings = self._numbers()
        settings.update(decoupled_weight_decay=self._decay == "Decay", scaled_state=self._is_scaled)
        if self._mode == "AdaMax":
            return native.Adamax(**settings, eps_outside_max=True)
        kind = native.Lamb if self._mode.startswith("Lamb") else native.Adam
        return kind(**settings, bias_correction=not self._mode.endswith("NoBias"))

    def _initial_state(self, weight: str, value: Array) -> dict[str, Array]:
        steps = {} if self._mode.endswith("NoBias") else {"Step___": np.zeros((), np.float32)}
        return _zeros(value, "Accl1___", "Accl2___") | steps


class Adaptive(Optimizer):
    _SETTINGS: ClassVar = {
        "learningRate": ("lr", 0.01),
        "weightDecay": ("weight_decay", 0),
        "alpha": ("alpha", 0.99),
        "momentum": ("momentum", 0),
        "eps": ("eps", 1e-6),
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.FLOAT,
        rmsprop_tf_variant: bool = False,
    ) -> None:
        self._mode = _member("mode", mode, AdaptiveMode)
        self._decay = _member("weight_decay_mode", weight_decay_mode, WeightDecayMode)
        self._is_tensorflow = flag("rmsprop_tf_variant", rmsprop_tf_variant)
        if self._is_tensorflow and not self._mode.endswith("RMSProp"):
            raise InputError(f"rmsprop_tf_variant does not apply to {self._mode}")
        super().__init__(values, (), "Adaptive", self._mode, self._decay, self._is_tensorflow)

    def _numbers(self, weight: str | None = None) -> dict[str, Any]:
        numbers = super()._numbers(weight)
        alpha = numbers.pop("alpha")
        more = {"AdaGrad": {}, "AdaDelta": {"rho": alpha}}.get(self._mode, {"alpha": alpha})
        return numbers | more

    def _native(self) -> native.Optimizer:
        settings = self._numbers() | {"decoupled_weight_decay": self._decay == "Decay"}
        if self._mode.endswith("RMSProp"):
            is_centered = self._mode == "CenteredRMSProp"
            return native.RMSprop(**settings, centered=is_centered, tensorflow=self._is_tensorflow)
        return (native.Adagrad if self._mode == "AdaGrad" else native.Adadelta)(**settings)

    def _initial_state(self, weight: str, value: Array) -> dict[str, Array]:
        state = {"Accl1___": np.full_like(value, self._is_tensorflow)}
        if self._mode in ("CenteredRMSProp", "AdaDelta"):
            state |= _zeros(value, "Accl2___")
        return state | (_zeros(value, "Accl3___") if _has_momentum(self._values_of(weight)) else {})
