"""Training a model."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from typing import Literal

from . import _native
from ._arguments import Path, budget, file_path, int32, integer, texts
from ._arrays import Array, Batch, Shapes, as_arrays, plan
from ._data import DataSource, native_dataset
from ._errors import InputError
from ._losses import Loss, native_loss
from ._model import ModelSource, native_model
from ._optimizers import AdamW, Optimizer, native_optimizer
from ._progress import EpochBars
from ._weights import Weights
from .experimental import CompilerOptions, _native_options


class Trainer:
    """Trains a model, compiling a program for each set of input shapes it meets.

    All programs share the weights, the optimizer state and one arena. Calls release the GIL, and
    calls from several threads take turns.

    Args:
        model: A path, the bytes of an ONNX file or a `Model`.
        loss: A loss to add, or the name of a scalar tensor that the model computes itself.
        optimizer: `SGD`, `Adam` or `AdamW`.
        fetch: Tensors that `step` returns beside the loss. The gradient of x is "Gradient___x".
        train: Globs. If there are any, exactly the weights that they match are trained.
        freeze: Globs of initializers that are not trained.
        mode: How `step` runs BatchNormalization and Dropout; by default, as the file states.
        memory: Bytes, or a size such as "512MiB". A plan that needs more raises `BudgetError`.
        threads: 0 takes every core that the process may use, or OMP_NUM_THREADS if that is set.
        seed: Keys the order of the samples in `fit`.
        max_trips: The most trips that a Loop may make, unless the model fixes their number.
        experimental: Options of the compiler, which are open to change.
    """

    def __init__(
        self,
        model: ModelSource,
        loss: Loss = "loss",
        optimizer: Optimizer = AdamW(),
        *,
        fetch: Iterable[str] = (),
        train: Iterable[str] = (),
        freeze: Iterable[str] = (),
        mode: Literal["train", "eval"] | None = None,
        memory: int | str | None = None,
        threads: int = 0,
        seed: int = 0,
        max_trips: int | None = None,
        experimental: CompilerOptions = CompilerOptions(),
    ) -> None:
        if mode not in (None, "train", "eval"):
            raise InputError(f'mode must be "train", "eval" or None, but is {mode!r}')
        options = _native.TrainerOptions()
        options.loss = native_loss(loss)
        options.optimizer = native_optimizer(optimizer)
        options.fetch = texts("fetch", fetch)
        options.train = texts("train", train)
        options.freeze = texts("freeze", freeze)
        options.mode = _native.Mode[mode or "as_exported"]
        options.memory = budget(memory)
        options.threads = int32("threads", threads, minimum=0)
        options.seed = integer("seed", seed, minimum=0, maximum=2**64 - 1)
        if max_trips is not None:
            options.max_trips = integer("max_trips", max_trips, minimum=0)
        options.experimental = _native_options(experimental)
        self._native = _native.Trainer(native_model(model), options)
        self._weights = Weights(self._native)

    @property
    def inputs(self) -> list[_native.TensorInfo]:
        """What a batch must hold: the model's inputs, then any that the loss adds."""
        return self._native.inputs()

    @property
    def parameters(self) -> list[str]:
        """The names of the trained initializers, in the file's order."""
        return self._native.parameters()

    @property
    def weights(self) -> Weights:
        """`weights[name]` reads a read-only copy of a weight, and assigning to it writes one."""
        return self._weights

    def plan(self, batch: Batch | Shapes) -> _native.Plan:
        """What `step` needs for these arrays, or for shapes such as `{"x": (32, 784)}`."""
        return plan(self._native, batch)

    def step(self, batch: Batch) -> dict[str, Array]:
        """Makes one update. Returns "loss" and each fetched tensor, as they were before it.

        An index out of range or a loss that is not finite raises `InputError` and changes
        nothing. Arrays that are not inputs are ignored.
        """
        return self._native.step(as_arrays("batch", batch))

    def evaluate(self, batch: Batch) -> dict[str, Array]:
        """Runs in evaluation mode and changes nothing.

        Returns "loss", each fetched tensor that is not a gradient, and "accuracy" for a
        cross-entropy loss.
        """
        return self._native.evaluate(as_arrays("batch", batch))

    def fit(
        self,
        data: DataSource,
        *,
        batch_size: int | None = None,
        epochs: int = 1,
        shuffle: bool = True,
        validation: DataSource | None = None,
        progress: bool = True,
    ) -> list[_native.EpochReport]:
        """Trains on a data set and reports on each epoch. Ctrl-C ends it between two steps.

        Args:
            data: A dict of arrays, a path or a `Dataset`. Samples lie along axis 0.
            batch_size: By default the size that the model fixes, or 32 if it fixes none.
            epochs: The number of passes over the data.
            shuffle: Whether each epoch takes the samples in a new order.
            validation: Data to evaluate after each epoch.
            progress: Whether to draw a progress bar on standard error.
        """
        options = _native.FitOptions()
        if batch_size is not None:
            options.batch_size = integer("batch_size", batch_size, minimum=1)
        options.epochs = integer("epochs", epochs, minimum=1)
        options.shuffle = bool(shuffle)
        if validation is not None:
            options.validation = native_dataset("validation", validation)
        options.on_warning = _warn_caller_of_fit

        with closing(EpochBars(epochs, visible=progress)) as bars:
            # Called even with no bar to draw, since Python sees Ctrl-C only while it runs.
            options.on_step = bars.show_step
            options.on_epoch = bars.show_epoch
            return self._native.fit(native_dataset("data", data), options)

    def export(self, path: Path) -> None:
        """Writes the model for inference: current weights, evaluation mode, no optimizer state."""
        self._native.export_model(file_path("path", path))


def _warn_caller_of_fit(message: str) -> None:
    warnings.warn(message, stacklevel=3)
