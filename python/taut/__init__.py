"""Taut trains ONNX models on the CPU."""

import typing as _typing

from . import _native
from . import backend as backend
from . import ctc as ctc
from . import experimental as experimental
from ._builder import Builder as Builder
from ._data import Dataset as Dataset
from ._data import load_tensors as load_tensors
from ._data import save_tensors as save_tensors
from ._errors import *  # noqa: F403
from ._fit import EarlyStopping as EarlyStopping
from ._fit import History as History
from ._generator import Generator as Generator
from ._losses import *  # noqa: F403
from ._model import Model as Model
from ._model import export as export
from ._model import inspect as inspect
from ._native import EncodedPair as EncodedPair
from ._native import EpochReport as EpochReport
from ._native import Generation as Generation
from ._native import InitializerInfo as InitializerInfo
from ._native import Inspection as Inspection
from ._native import Plan as Plan
from ._native import Profile as Profile
from ._native import Progress as Progress
from ._native import RenderedChat as RenderedChat
from ._native import TensorInfo as TensorInfo
from ._native import World as World
from ._native import world as world
from ._optimizers import *  # noqa: F403
from ._predictor import Predictor as Predictor
from ._recipe import *  # noqa: F403
from ._samples import Samples as Samples
from ._tokenizer import Tokenizer as Tokenizer
from ._torch import from_torch as from_torch
from ._trainer import Trainer as Trainer
from ._tuning import *  # noqa: F403

__version__ = _native.version()

# Type checkers follow the imports, but would take a computed list for an empty one.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
