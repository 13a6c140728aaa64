"""Running a model."""

from collections.abc import Iterable
from typing import Literal

from . import _native
from ._arguments import Path, warn_caller
from ._arrays import Array, Batch, Shapes, as_arrays, plan
from ._model import ModelSource, native_model, signature
from ._options import options_json
from .experimental import CompilerOptions


class Predictor:
    """Runs a model, compiling a program for each set of input shapes it meets.

    Calls release the GIL, and calls from several threads run one at a time.

    Args:
        model: The path of a file or a folder, the bytes of an ONNX file or a `Model`.
        adapters: A file from `Trainer.save_adapters`, or PEFT's folder, to merge into the model.
        outputs: Tensors to return in place of the model's outputs. Only their inputs are needed.
        fetch: Tensors to return beside the outputs.
        memory: Bytes, or a size such as "512MiB"; by default what the machine has. The job is
            made to fit, or else `BudgetError` is raised.
        offload: A folder on a disk, for whatever does not fit. Nothing is left behind in it.
        threads: 0 takes OMP_NUM_THREADS, or else each physical core that the process may use.
        precision: What products and convolutions round their operands to.
        mode: How BatchNormalization and Dropout run; None for as the file states.
        seed: Keys the random ops, together with the number of runs so far.
        max_trips: The most trips that a Loop may make, unless the model fixes their number.
        profile: Times each kernel, so that `profile()` can report on them.
        experimental: Options of the compiler, which are open to change.
        device: "cuda" is experimental, and needs a build with TAUT_WITH_CUDA.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        adapters: Path | None = None,
        outputs: Iterable[str] = (),
        fetch: Iterable[str] = (),
        memory: int | str | None = None,
        offload: Path | None = None,
        threads: int = 0,
        precision: Literal["f32", "bf16", "f16", "tf32"] = "f32",
        mode: Literal["train", "eval"] | None = "eval",
        seed: int | None = 0,
        max_trips: int | None = None,
        profile: bool = False,
        experimental: CompilerOptions = CompilerOptions(),
        device: Literal["cpu", "cuda"] = "cpu",
    ) -> None:
        options = _native.PredictorOptions()
        options.read(options_json(_ARGUMENTS, locals(), "model"))
        options.on_warning = warn_caller
        self._native = _native.Predictor(native_model(model), options)

    def __repr__(self) -> str:
        return f"<Predictor of {signature(self.inputs)}>"

    @property
    def inputs(self) -> list[_native.TensorInfo]:
        """What `run` must be given."""
        return self._native.inputs()

    @property
    def optional_inputs(self) -> list[_native.TensorInfo]:
        """What `run` may be given too: the inputs for which the model holds a default."""
        return self._native.optional_inputs()

    def profile(self) -> _native.Profile:
        """Where the time of the runs so far went."""
        return self._native.profile()

    def plan(self, batch: Batch | Shapes) -> _native.Plan:
        """What `run` needs for these arrays, or for shapes such as `{"x": (32, 784)}`."""
        return plan(self._native, batch)

    def run(self, inputs: Batch) -> dict[str, Array]:
        """The model's outputs and each fetched tensor. Arrays that are not inputs are ignored."""
        return self._native.run(as_arrays("inputs", inputs))


_ARGUMENTS = Predictor.__init__.__annotations__
