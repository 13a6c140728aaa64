"""Taut trains ONNX models on the CPU."""

from . import _native, backend, ctc, experimental
from ._builder import Builder
from ._data import Dataset, load_tensors, save_tensors
from ._errors import BudgetError, Error, InputError, ModelError, UnsupportedError
from ._fit import EarlyStopping
from ._losses import CTC, L1, BinaryCrossEntropy, CrossEntropy, MeanSquaredError
from ._model import Model, inspect
from ._native import (
    EpochReport,
    InitializerInfo,
    Inspection,
    Plan,
    Profile,
    Progress,
    TensorInfo,
    World,
    world,
)
from ._optimizers import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lamb, RMSprop
from ._predictor import Predictor
from ._recipe import AutomaticLossScale, HistogramLossScale, LRSchedule, Recompute
from ._torch import from_torch
from ._trainer import Trainer
from ._tuning import LinearHead, LoRA

__version__ = _native.version()

__all__ = [
    "CTC",
    "L1",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "AutomaticLossScale",
    "BinaryCrossEntropy",
    "BudgetError",
    "Builder",
    "CrossEntropy",
    "Dataset",
    "EarlyStopping",
    "EpochReport",
    "Error",
    "HistogramLossScale",
    "InitializerInfo",
    "InputError",
    "Inspection",
    "LRSchedule",
    "Lamb",
    "LinearHead",
    "LoRA",
    "MeanSquaredError",
    "Model",
    "ModelError",
    "Plan",
    "Predictor",
    "Profile",
    "Progress",
    "RMSprop",
    "Recompute",
    "TensorInfo",
    "Trainer",
    "UnsupportedError",
    "World",
    "backend",
    "ctc",
    "experimental",
    "from_torch",
    "inspect",
    "load_tensors",
    "save_tensors",
    "world",
]
