"""Taut trains ONNX models on the CPU."""

from . import _native, experimental
from ._builder import Builder
from ._data import Dataset, load_tensors, save_tensors
from ._errors import BudgetError, Error, InputError, ModelError, UnsupportedError
from ._losses import CrossEntropy, MeanSquaredError
from ._model import Model, inspect
from ._native import EpochReport, InitializerInfo, Inspection, Plan, TensorInfo
from ._optimizers import SGD, Adam, AdamW
from ._predictor import Predictor
from ._trainer import Trainer

__version__ = _native.version()

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "BudgetError",
    "Builder",
    "CrossEntropy",
    "Dataset",
    "EpochReport",
    "Error",
    "InitializerInfo",
    "InputError",
    "Inspection",
    "MeanSquaredError",
    "Model",
    "ModelError",
    "Plan",
    "Predictor",
    "TensorInfo",
    "Trainer",
    "UnsupportedError",
    "experimental",
    "inspect",
    "load_tensors",
    "save_tensors",
]
