"""Training a model."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from types import EllipsisType
from typing import Any, Literal, get_args

from . import _native
from ._arguments import Path, file_path, flag, text, warn_caller, wrong_type
from ._arrays import Array, Batch, Shapes, as_arrays, plan
from ._data import DataSource, native_dataset
from ._fit import Batches, Callbacks, EarlyStopping, History, OnEpoch, OnStep, native_source
from ._generator import Generating
from ._losses import Loss
from ._model import ModelSource, native_model, signature
from ._optimizers import Hyperparameters, Optimizer
from ._options import convert, options_json, type_name
from ._progress import EpochBars
from ._ranks import refusing_together, stopping_together
from ._recipe import ClipGroups, Keep, LossScale, LRSchedule, Recompute, native_keep, native_values
from ._samples import Samples, is_sample_file, read_held_out
from ._signals import exit_now, postponing_death
from ._tuning import LinearHead, LoRA
from ._weights import Weights
from .experimental import CompilerOptions


class Trainer(Generating):
    """Trains a model, compiling a program for each set of input shapes it meets.

    All programs share the weights, the optimizer state and one arena. Calls release the GIL, and
    calls from several threads run one at a time; but a second `fit` at the same time is an
    `InputError`. So is writing weights that training has made infinite or NaN.

    The arguments whose default is `...` are the recipe. Those that are not given come from the
    checkpoint, if one is resumed.

    Args:
        model: The path of a file or a folder, the bytes of an ONNX file or a `Model`. A checkpoint
            is resumed.
        loss: A loss to add, or the name of a scalar tensor that the model computes itself. By
            default "loss".
        optimizer: Such as `SGD`; by default `AdamW()`.
        fetch: Tensors that `step` returns beside the loss. The gradient of x is "Gradient___x".
        head: A new classifier on one of the model's tensors.
        lora: Trains thin adapters, and a new head, in place of the model's weights.
        adapters: A file from `save_adapters`, or PEFT's folder, to start from. Without `lora`, its
            own settings apply.
        train: Globs. If there are any, exactly the weights that they match are trained; with
            `lora`, these and the adapters.
        freeze: Globs of initializers that are not trained.
        stop_gradient: Globs of tensors that let no gradient pass. By default the checkpoint's.
        repair: Whether to undo what an exporter did to the parameters, such as splitting a tie.
        groups: Other optimizer settings by glob, such as `{"*.bias": {"weight_decay": 0}}`.
        optimizer_state: How the optimizer stores its state: "f32", or in less memory.
        lr_schedule: A factor on every learning rate.
        accumulate: `step` cuts its batch into this many micro-batches, and makes one update.
        accumulation: How their losses and gradients are combined.
        clip_norm: The largest norm of all gradients together, or a dict of those for globs.
        clip_as_popart: Clips what PopART does in place of the gradient.
        precision: What products and convolutions round their operands to.
        loss_scale: A number, "auto" or a rule. By default "auto" for f16, and none otherwise.
        mode: How `step` runs BatchNormalization and Dropout; by default, as the file states.
        memory: Bytes, or a size such as "512MiB"; by default what the machine has. The job is
            made to fit, or else `BudgetError` is raised.
        offload: A folder on a disk, for whatever does not fit. Nothing is left behind in it.
        recompute: Values that the backward pass computes again, whatever the budget.
        distributed: Whether to train together with the other ranks of `world()`. Each must then
            make the same calls in the same order. The next three imply it.
        shard_optimizer: Gives each rank only its share of the optimizer's state.
        pipeline_stages: So many ranks share one copy of the model, each with some of its layers.
        pipeline_cuts: The tensor with which each stage but the last ends; by default, by cost.
        threads: 0 takes OMP_NUM_THREADS, or else each physical core that the process may use.
        seed: Keys dropout and the order of the samples. By default the checkpoint's, or 0.
        resume: If False, only the weights of a checkpoint are taken.
        max_trips: The most trips that a Loop may make, unless the model fixes their number.
        profile: Times each kernel, so that `profile()` can report on them.
        experimental: Options of the compiler, which are open to change.
        device: "cuda" is experimental, and needs a build with TAUT_WITH_CUDA.
    """

    def __init__(
        self,
        model: ModelSource,
        loss: Loss | EllipsisType = ...,
        optimizer: Optimizer | EllipsisType = ...,
        *,
        fetch: Iterable[str] = (),
        head: LinearHead | None = None,
        lora: LoRA | None = None,
        adapters: Path | None = None,
        train: Iterable[str] = (),
        freeze: Iterable[str] = (),
        stop_gradient: Iterable[str] = (),
        repair: bool | EllipsisType = ...,
        groups: Mapping[str, Hyperparameters] | EllipsisType | None = ...,
        optimizer_state: Literal["f32", "bf16", "int8"] | EllipsisType = ...,
        lr_schedule: LRSchedule | EllipsisType = ...,
        accumulate: int | EllipsisType = ...,
        accumulation: Literal["mean", "sum", "running_mean"] | EllipsisType = ...,
        clip_norm: float | ClipGroups | EllipsisType | None = ...,
        clip_as_popart: bool | EllipsisType = ...,
        precision: Literal["f32", "bf16", "f16", "tf32"] | EllipsisType = ...,
        loss_scale: LossScale | EllipsisType | None = ...,
        mode: Literal["train", "eval"] | EllipsisType | None = ...,
        memory: int | str | None = None,
        offload: Path | None = None,
        recompute: Recompute = Recompute(),
        distributed: bool = False,
        shard_optimizer: bool = False,
        pipeline_stages: int = 1,
        pipeline_cuts: Iterable[str] = (),
        threads: int = 0,
        seed: int | None = None,
        resume: bool = True,
        max_trips: int | EllipsisType | None = ...,
        profile: bool = False,
        experimental: CompilerOptions = CompilerOptions(),
        device: Literal["cpu", "cuda"] = "cpu",
    ) -> None:
        source = native_model(model)
        given = options_json(_TRAINER_ARGUMENTS, locals(), "model")
        self._options = _native.resumed_options(source) if resume else _native.TrainerOptions()
        self._options.read(given)
        self._options.on_warning = warn_caller
        self._native = _native.Trainer(source, self._options)
        self._weights = Weights(self._native)
        self._is_alone = self.replicas == pipeline_stages == 1 and not self.pipeline_cuts
        self._iterator: object = None
        self._loss = loss

    def __repr__(self) -> str:
        def name(option: str, kinds: Any) -> str:
            value = json.loads(self._options.to_json())[option]
            if isinstance(value, str):
                return repr(value)
            return str(next(x for x in get_args(kinds) if type_name(x) == value["type"]).__name__)

        loss = name("loss", Loss) if self._loss is ... else repr(self._loss)
        return (
            f"<Trainer of {signature(self.inputs)}: loss={loss}, "
            f"optimizer={name('optimizer', Optimizer)}, "
            f"{len(self.parameters)} of {len(self.weights)} weights trained, "
            f"step_count={self.step_count}>"
        )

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

    @property
    def step_count(self) -> int:
        """The steps made so far: skipped ones too, and those before a checkpoint."""
        return self._native.step_count()

    @property
    def replica(self) -> int:
        """The number of this rank's copy of the model. Each copy's `step` takes its own batch."""
        return self._native.replica()

    @property
    def replicas(self) -> int:
        """The copies of the model: the ranks, divided by the stages of a pipeline."""
        return self._native.replicas()

    @property
    def pipeline_cuts(self) -> list[str]:
        """The tensors at which stages end. Cuts by cost are known after the first plan or step."""
        return self._native.pipeline_cuts()

    def hyperparameters(self, weight: str) -> dict[str, float]:
        """The optimizer's settings for one trained weight, before the schedule's factor."""
        return self._native.hyperparameters(text("weight", weight))

    def set_hyperparameters(
        self, group: str | None = None, **values: float | tuple[float, float]
    ) -> None:
        """Changes numbers such as `lr` for the steps to come.

        They are the optimizer's own, or those of one glob of `groups`. `loss_scale` sets that.
        Only a momentum that becomes or stops being 0 costs compiling.
        """
        glob = None if group is None else text("group", group)
        self._native.set_hyperparameters(native_values(values), glob)

    def profile(self) -> _native.Profile:
        """Where the time of the steps so far went."""
        return self._native.profile()

    def plan(self, batch: Batch | Shapes) -> _native.Plan:
        """What `step` needs for these arrays, or for shapes such as `{"x": (32, 784)}`."""
        return plan(self._native, batch)

    def step(self, batch: Batch) -> dict[str, Array]:
        """Makes one update. Returns "loss" and each fetched tensor, as they were before it.

        An index out of range or a loss that is not finite raises `InputError` and changes
        nothing. Arrays that are not inputs are ignored.

        With clipping or a loss scale, a step whose gradients are not finite changes no weight, and
        the result "skipped" says so. They also add "gradient_norm" and "loss_scale".
        """
        return self._native.step(self._arrays("batch", batch, self._native.step))

    def steps(
        self, batches: Iterable[Batch], keep: Mapping[str, Keep] | None = None
    ) -> dict[str, Array]:
        """Makes one step for each batch, in one call.

        `keep` says for each result what to return: that of "all" steps along a new first axis (the
        default), the "final" one, their "sum", or for a number n those of steps n, 2n and so on.
        """
        if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
            raise wrong_type("batches", "a list of batches", batches)
        arrays = [self._arrays("each batch", batch, self._native.step) for batch in batches]
        # Python sees Ctrl-C only while it runs.
        return self._native.steps(arrays, native_keep(keep or {}), lambda: None)

    def evaluate(self, batch: Batch) -> dict[str, Array]:
        """Runs in evaluation mode and changes nothing.

        Returns "loss", each fetched tensor that is not a gradient, and "accuracy" for a
        cross-entropy loss.
        """
        return self._native.evaluate(self._arrays("batch", batch, self._native.evaluate))

    def evaluate_on(self, data: DataSource, *, batch_size: int | None = None) -> dict[str, float]:
        """Evaluates a whole data set, which may be a file of rows.

        Returns "loss", and as they apply "accuracy", "f1", "perplexity" and "mae".
        """
        options = _native.FitOptions()
        options.read(json.dumps({"batch_size": convert("batch_size", batch_size, int | None)}))
        # Python sees Ctrl-C only while it runs.
        options.on_step = lambda _: None
        if is_sample_file(data):
            data = read_held_out(self._native, data)
        return self._native.evaluate_on(native_dataset("data", data), options)

    def fit(
        self,
        data: DataSource | Samples | Batches,
        *,
        batch_size: int | EllipsisType | None = ...,
        epochs: int | EllipsisType = ...,
        epochs_are_total: bool | EllipsisType = ...,
        shuffle: bool | EllipsisType = ...,
        validation: DataSource | Batches | None = None,
        validation_split: float | EllipsisType = ...,
        checkpoint: Path | None = None,
        checkpoint_every: int = 0,
        buckets: int | EllipsisType = ...,
        padding: Mapping[str, float] | EllipsisType | None = ...,
        cache_frozen: bool = True,
        early_stopping: EarlyStopping | EllipsisType | None = ...,
        on_step: OnStep | None = None,
        on_epoch: OnEpoch | None = None,
        log: Path | None = None,
        report: Path | None = None,
        progress: bool = True,
    ) -> History:
        """Trains on a data set and reports on each epoch. Ctrl-C ends it between two steps.

        An argument whose default is `...` comes, if it is not given, from the checkpoint's run.

        Args:
            data: A dict of arrays, a path or a `Dataset`. Samples lie along axis 0, and a list of
                them may differ in length. Or any iterable of batches, such as a DataLoader, each a
                dict or a tuple in the order of `inputs`. Or `Samples`, or a file of rows.
            batch_size: By default `accumulate` times the size that the model fixes, or times 32.
                Replicas divide each batch among them. Texts from rows have a smaller default.
            epochs: The passes over the data; by default 1. After a `fit` that was cut short, here
                or before a checkpoint, this one goes on from there, and that one's epochs count.
            epochs_are_total: Counts the epochs of every earlier `fit`.
            shuffle: Whether each epoch takes the samples in a new order, as by default.
            validation: Data to evaluate after each epoch.
            validation_split: The share of the data to hold out for that. The seed chooses it.
            checkpoint: Where to save at the end, on a signal or an error, and every
                `checkpoint_every` steps. Another run's file is never overwritten.
            buckets: Samples of different lengths are padded to at most this many; by default 4.
            padding: What to pad an array with. By default labels get a value that the loss
                ignores, and all else 0.
            cache_frozen: Whether a frozen first part of the model runs only once for each sample.
                Its results are kept in a temporary file.
            early_stopping: Ends it once the loss has stopped falling.
            on_step: Called with a `Progress`. If it returns True, `fit` is cut short.
            on_epoch: Called with an `EpochReport`. If it returns True, that epoch was the last.
            log: A file to which a line of JSON is added for each step and each epoch.
            report: An HTML page to write at the end, with the memory and the loss curves, and if
                the trainer has `profile=True` the slowest ops.
            progress: Whether to draw a progress bar on standard error.
        """
        options = self._native.fit_options()
        own = ("data", "validation", "on_step", "on_epoch", "progress")
        options.read(options_json(_FIT_ARGUMENTS, locals(), *own))
        inputs = [info.name for info in self.inputs]
        optional = [info.name for info in self._native.optional_inputs()]
        source: _native.Samples | _native.Dataset | _native.BatchStream
        if isinstance(data, Samples):
            source = data._native
        elif is_sample_file(data):
            source = self._native.read_samples([file_path("data", data)], _native.ReadOptions())
        else:
            source = native_source("data", data, inputs, optional, options.epochs)
        if isinstance(source, _native.BatchStream):
            source.continues = data is self._iterator
            if batch_size is ...:
                options.read('{"batch_size": null}')
        self._iterator = data if isinstance(data, Iterator) else None
        if is_sample_file(validation):
            validation = read_held_out(self._native, validation, source)
        if validation is not None:
            held_out = native_source("validation", validation, inputs, optional, options.epochs)
            if isinstance(held_out, _native.Dataset):
                options.validation = held_out
            else:
                options.validation_stream = held_out

        leads = self._is_alone or _native.world().rank == 0
        with ExitStack() as stack:
            stop: Callable[[int], None] = exit_now
            if checkpoint is not None:
                stack.enter_context(postponing_death(lambda number: stop(number)))
            bars = stack.enter_context(closing(EpochBars(options.epochs, progress and leads)))
            Callbacks(bars, on_step, on_epoch).connect(options)
            history = History()
            if not self._is_alone:
                stop = stack.enter_context(stopping_together(options, history, on_step is not None))
            history[:], history.stop_reason = self._native.fit(source, options)
            return history

    def save(self, path: Path) -> None:
        """Writes a checkpoint: an ONNX model from which a `Trainer` goes on exactly."""
        self._native.save(file_path("path", path))

    def save_weights(self, path: Path) -> None:
        """Writes all weights to a safetensors or npz file."""
        self._native.save_weights(file_path("path", path))

    def load_weights(self, path: Path, *, strict: bool = True) -> None:
        """Reads weights by name. If `strict`, a weight that the file lacks is an error."""
        self._native.load_weights(file_path("path", path), flag("strict", strict))

    def save_adapters(self, path: Path) -> None:
        """Writes what LoRA trains, a new head included, to a safetensors or npz file.

        A path that ends in "/" is written as PEFT's folder.
        """
        self._native.save_adapters(file_path("path", path))

    def load_adapters(self, path: Path) -> None:
        """Reads such a file, which must hold just the same names, or PEFT's folder."""
        self._native.load_adapters(file_path("path", path))

    def export(self, path: Path, *, outputs: Iterable[str] = ()) -> None:
        """Writes the model for inference: evaluation mode, adapters merged, no optimizer state.

        A path that ends in "/" is a folder in the layout of the model's own. If there are any
        `outputs`, the file holds only what these tensors need.
        """
        names = convert("outputs", outputs, Iterable[str])
        self._native.export_model(file_path("path", path), names)

    def _generate(
        self, prompt: _native.Prompt, options: _native.GenerationOptions
    ) -> _native.Generation:
        return _native.generate_with(self._native, prompt, options)

    def _arrays(
        self, argument: str, batch: Batch, call: Callable[[dict[str, Array]], object]
    ) -> dict[str, Array]:
        if self._is_alone:
            return as_arrays(argument, batch)
        with refusing_together(lambda: call({})):
            return as_arrays(argument, batch)


# These are read now, since a user may later replace a method by a wrapper that has no annotations.
_TRAINER_ARGUMENTS, _FIT_ARGUMENTS = Trainer.__init__.__annotations__, Trainer.fit.__annotations__
