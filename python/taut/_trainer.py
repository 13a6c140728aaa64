"""Training a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from types import EllipsisType
from typing import Literal

from . import _native
from ._arguments import Path, choice, file_path, flag, int32, integer, real, text, texts, wrong_type
from ._arrays import Array, Batch, Shapes, as_arrays, plan
from ._data import DataSource, native_padding
from ._fit import (
    Batches,
    Callbacks,
    EarlyStopping,
    OnEpoch,
    OnStep,
    native_early_stopping,
    native_source,
)
from ._losses import Loss, native_loss
from ._model import ModelSource, native_model, signature
from ._optimizers import (
    Hyperparameters,
    Optimizer,
    native_optimizer,
    native_values,
    optimizer_class,
)
from ._options import set_common_options
from ._progress import EpochBars
from ._ranks import refusing_together, stopping_together
from ._recipe import (
    ClipGroups,
    Keep,
    LossScale,
    LRSchedule,
    Recompute,
    native_clip_groups,
    native_groups,
    native_keep,
    native_loss_scale,
    native_recompute,
    native_schedule,
)
from ._signals import exit_now, postponing_death
from ._tuning import LinearHead, LoRA, native_head, native_lora
from ._weights import Weights
from .experimental import CompilerOptions


class Trainer:
    """Trains a model, compiling a program for each set of input shapes it meets.

    All programs share the weights, the optimizer state and one arena. Calls release the GIL, and
    calls from several threads take turns; but a second `fit` at the same time is an `InputError`.
    So is writing weights that training has made infinite or NaN.

    The arguments whose default is `...` are the recipe. Those that are not given come from the
    checkpoint, if one is resumed.

    Args:
        model: A path, the bytes of an ONNX file or a `Model`. A checkpoint is resumed.
        loss: A loss to add, or the name of a scalar tensor that the model computes itself. By
            default "loss".
        optimizer: Such as `SGD`; by default `AdamW()`.
        fetch: Tensors that `step` returns beside the loss. The gradient of x is "Gradient___x".
        head: A new classifier on one of the model's tensors.
        lora: Trains thin adapters, and a new head, in place of the model's weights.
        train: Globs. If there are any, exactly the weights that they match are trained; with
            `lora`, these and the adapters.
        freeze: Globs of initializers that are not trained.
        stop_gradient: Globs of tensors that let no gradient pass. By default the checkpoint's.
        repair: Whether to undo what an exporter did to the parameters, such as splitting a tie.
        groups: Other optimizer settings by glob, such as `{"*.bias": {"weight_decay": 0}}`.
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
        threads: 0 takes every core that the process may use, or OMP_NUM_THREADS if that is set.
        seed: Keys dropout and the order of the samples. By default the checkpoint's, or 0.
        resume: If False, only the weights of a checkpoint are taken.
        max_trips: The most trips that a Loop may make, unless the model fixes their number.
        profile: Times each kernel, for the method of that name.
        experimental: Options of the compiler, which are open to change.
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
        train: Iterable[str] = (),
        freeze: Iterable[str] = (),
        stop_gradient: Iterable[str] = (),
        repair: bool | EllipsisType = ...,
        groups: Mapping[str, Hyperparameters] | EllipsisType | None = ...,
        lr_schedule: LRSchedule | EllipsisType = ...,
        accumulate: int | EllipsisType = ...,
        accumulation: Literal["mean", "sum", "running_mean"] | EllipsisType = ...,
        clip_norm: float | ClipGroups | EllipsisType | None = ...,
        clip_as_popart: bool | EllipsisType = ...,
        precision: Literal["f32", "bf16", "f16"] | EllipsisType = ...,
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
    ) -> None:
        source = native_model(model)
        resumes = flag("resume", resume)
        options = _native.resumed_options(source) if resumes else _native.TrainerOptions()
        options.resume = resumes
        if loss is not ...:
            options.loss = native_loss(loss)
        if optimizer is not ...:
            options.set_optimizer(*native_optimizer(optimizer))
        set_common_options(
            options,
            fetch=fetch,
            precision=precision,
            mode=mode,
            memory=memory,
            offload=offload,
            threads=threads,
            seed=seed,
            max_trips=max_trips,
            profile=profile,
            experimental=experimental,
        )
        if head is not None:
            options.head = native_head(head)
        if lora is not None:
            options.lora = native_lora(lora)
        options.train = texts("train", train)
        options.freeze = texts("freeze", freeze)
        options.stop_gradient = texts("stop_gradient", stop_gradient)
        if repair is not ...:
            options.repair = flag("repair", repair)
        if groups is not ...:
            options.groups = native_groups(groups or {})
        if lr_schedule is not ...:
            options.lr_schedule = native_schedule(lr_schedule)
        if accumulate is not ...:
            options.accumulate = int32("accumulate", accumulate, minimum=1)
        if accumulation is not ...:
            options.accumulation = choice("accumulation", accumulation, _native.Accumulation)
        if isinstance(clip_norm, Mapping):
            options.clip_norm, options.clip_groups = None, native_clip_groups(clip_norm)
        elif clip_norm is not ...:
            options.clip_norm = None if clip_norm is None else real("clip_norm", clip_norm)
            options.clip_groups = []
        if clip_as_popart is not ...:
            options.clip_as_popart = flag("clip_as_popart", clip_as_popart)
        if loss_scale is not ...:
            options.loss_scale = None if loss_scale is None else native_loss_scale(loss_scale)
        options.recompute = native_recompute(recompute)
        options.distributed = flag("distributed", distributed)
        options.shard_optimizer = flag("shard_optimizer", shard_optimizer)
        options.pipeline_stages = int32("pipeline_stages", pipeline_stages, minimum=1)
        options.pipeline_cuts = texts("pipeline_cuts", pipeline_cuts)
        self._native = _native.Trainer(source, options)
        self._weights = Weights(self._native)
        self._is_alone = self.replicas == pipeline_stages == 1 and not options.pipeline_cuts
        self._iterator: object = None
        saved = options.loss
        loss_name = repr(saved) if isinstance(saved, str) else type(saved).__name__
        self._recipe = (
            f"loss={loss_name if loss is ... else repr(loss)}, "
            f"optimizer={optimizer_class(options.optimizer_name).__name__}"
        )

    def __repr__(self) -> str:
        return (
            f"<Trainer of {signature(self.inputs)}: {self._recipe}, "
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
        """Those that are chosen by cost are known after the first plan or step."""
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

    def fit(
        self,
        data: DataSource | Batches,
        *,
        batch_size: int | EllipsisType | None = ...,
        epochs: int | EllipsisType = ...,
        epochs_are_total: bool | EllipsisType = ...,
        shuffle: bool | EllipsisType = ...,
        validation: DataSource | Batches | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: int = 0,
        buckets: int | EllipsisType = ...,
        padding: Mapping[str, float] | EllipsisType | None = ...,
        early_stopping: EarlyStopping | EllipsisType | None = ...,
        on_step: OnStep | None = None,
        on_epoch: OnEpoch | None = None,
        log: Path | None = None,
        report: Path | None = None,
        progress: bool = True,
    ) -> list[_native.EpochReport]:
        """Trains on a data set and reports on each epoch. Ctrl-C ends it between two steps.

        An argument whose default is `...` comes, if it is not given, from the checkpoint's run.

        Args:
            data: A dict of arrays, a path or a `Dataset`. Samples lie along axis 0, and a list of
                them may differ in length. Or any iterable of batches, such as a DataLoader, each a
                dict or a tuple in the order of `inputs`.
            batch_size: By default `accumulate` times the size that the model fixes, or times 32.
                Replicas divide each batch among them.
            epochs: The passes over the data; by default 1. After a `fit` that was cut short, here
                or before a checkpoint, this one goes on from there, and that one's epochs count.
            epochs_are_total: Counts the epochs of every earlier `fit`.
            shuffle: Whether each epoch takes the samples in a new order, as by default.
            validation: Data to evaluate after each epoch.
            checkpoint: Where to save at the end, on a signal or an error, and every
                `checkpoint_every` steps. Another run's file is never overwritten.
            buckets: Samples of different lengths are padded to at most this many; by default 4.
            padding: What to pad an array with. By default labels get a value that the loss
                ignores, and all else 0.
            early_stopping: Ends it once the loss has stopped falling.
            on_step: Called with a `Progress`. If it returns True, `fit` is cut short.
            on_epoch: Called with an `EpochReport`. If it returns True, that epoch was the last.
            log: A file to which a line of JSON is added for each step and each epoch.
            report: An HTML page to write at the end, with the memory and the loss curves, and if
                the trainer has `profile=True` the slowest ops.
            progress: Whether to draw a progress bar on standard error.
        """
        options = self._native.fit_options()
        if batch_size is not ...:
            options.batch_size = (
                None if batch_size is None else integer("batch_size", batch_size, minimum=1)
            )
        if epochs is not ...:
            options.epochs = integer("epochs", epochs, minimum=1)
        if shuffle is not ...:
            options.shuffle = flag("shuffle", shuffle)
        inputs = [info.name for info in self.inputs]
        optional = [info.name for info in self._native.optional_inputs()]
        source = native_source("data", data, inputs, optional, options.epochs)
        if isinstance(source, _native.BatchStream):
            source.continues = data is self._iterator
            if batch_size is ...:
                options.batch_size = None
        self._iterator = data if isinstance(data, Iterator) else None
        if validation is not None:
            held_out = native_source("validation", validation, inputs, optional, options.epochs)
            if isinstance(held_out, _native.Dataset):
                options.validation = held_out
            else:
                options.validation_stream = held_out
        if epochs_are_total is not ...:
            options.epochs_are_total = flag("epochs_are_total", epochs_are_total)
        if checkpoint is not None:
            options.checkpoint = file_path("checkpoint", checkpoint)
        options.checkpoint_every = integer("checkpoint_every", checkpoint_every, minimum=0)
        if buckets is not ...:
            options.buckets = integer("buckets", buckets)
        if padding is not ...:
            options.padding = native_padding(padding)
        if early_stopping is not ...:
            options.early_stopping = native_early_stopping(early_stopping)
        if log is not None:
            options.log = file_path("log", log)
        if report is not None:
            options.report = file_path("report", report)

        leads = self._is_alone or _native.world().rank == 0
        with ExitStack() as stack:
            stop: Callable[[int], None] = exit_now
            if checkpoint is not None:
                stack.enter_context(postponing_death(lambda number: stop(number)))
            bars = stack.enter_context(closing(EpochBars(options.epochs, progress and leads)))
            Callbacks(bars, on_step, on_epoch).connect(options)
            if not self._is_alone:
                stop = stack.enter_context(stopping_together(options, on_step is not None))
            return self._native.fit(source, options)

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
        """Writes what LoRA trains, a new head included, to a safetensors or npz file."""
        self._native.save_adapters(file_path("path", path))

    def load_adapters(self, path: Path) -> None:
        """Reads such a file, which must hold just the same names."""
        self._native.load_adapters(file_path("path", path))

    def export(self, path: Path) -> None:
        """Writes the model for inference: evaluation mode, adapters merged, no optimizer state."""
        self._native.export_model(file_path("path", path))

    def _arrays(
        self, argument: str, batch: Batch, call: Callable[[dict[str, Array]], object]
    ) -> dict[str, Array]:
        if self._is_alone:
            return as_arrays(argument, batch)
        with refusing_together(lambda: call({})):
            return as_arrays(argument, batch)
