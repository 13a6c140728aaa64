"""Makes one model of a module's two modes, or says why that cannot be done."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx
import torch
from onnx import external_data_helper
from torch.nn.modules.batchnorm import _BatchNorm

from ._arguments import texts, wrong_type
from ._errors import InputError, UnsupportedError
from ._model import Model
from ._torch_gradients import without_checkpoints
from ._torch_merge import Merger, mark_dropout_of_evaluation
from ._torch_module import Flat
from ._torch_record import assign_last_outputs, record_module
from ._torch_trace import Axes, Tracer
from ._torch_trial import Generators, Trial, evaluation_on_shared_weights, training_trial
from ._torch_watch import Refusal, in_evaluation, require_no_hooks


def chosen_names(argument: str, given: Sequence[str] | None, own: list[str]) -> list[str]:
    names = own if given is None else texts(argument, given)
    if len(set(names)) != len(own) or len(names) != len(own):
        raise InputError(f"{argument} must be {len(own)} different names, for {own}")
    return names


def chosen_axes(given: Axes | None, example: Mapping[str, torch.Tensor]) -> Axes:
    if given is None:
        return {
            name: range(min(x.ndim, 1 if x.is_floating_point() else 2))
            for name, x in example.items()
        }
    for name, axes in given.items():
        if not isinstance(axes, Iterable):
            raise wrong_type(f'dynamic_axes["{name}"]', "a list of axes", axes)
        if name not in example or not set(axes) <= set(range(example[name].ndim)):
            raise InputError(
                f'dynamic_axes: no input "{name}" has the axes {list(axes)}; '
                f"the inputs are {list(example)}"
            )
    return given


def with_two_samples(example: dict[str, torch.Tensor], axes: Axes) -> dict[str, torch.Tensor]:
    """Doubles a batch of one, which dynamo would take as a fixed size and BatchNorm refuses."""
    batched = [name for name in example if 0 in axes.get(name, ())]
    if any(len(example[name]) != 1 for name in batched):
        return example
    return example | {name: torch.cat([example[name]] * 2) for name in batched}


def as_model(model: onnx.ModelProto, module: torch.nn.Module) -> Model:
    if sum(x.nbytes for x in (*module.parameters(), *module.buffers())) < 2**30:
        return Model(model.SerializeToString())
    # Too large for one message. The files are mapped, and so outlive their folder.
    with tempfile.TemporaryDirectory() as folder:
        external_data_helper.convert_model_to_external_data(model, location="weights")
        onnx.save(model, os.path.join(folder, "model.onnx"))
        return Model(os.path.join(folder, "model.onnx"))


def first_line(error: BaseException) -> str:
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]:.300}"


def require_buffers_can_follow(
    module: torch.nn.Module, training: Trial | None, evaluation: Trial
) -> None:
    if evaluation.updated:
        raise Refusal(
            f"the module changes the buffers {evaluation.updated} in evaluation mode, which an "
            "export cannot do\n  hint: update them only if self.training; if they are filled "
            "once, run the module before from_torch."
        )
    state = module.state_dict()
    for name in training.updated if training else ():
        if name not in state or state[name].dtype == torch.bool:
            raise Refusal(
                f'the module updates the buffer "{name}", but Taut can update only numbers in the '
                "state_dict\n  hint: register it as a persistent buffer of floats or integers."
            )
    for name, each in module.named_modules():
        is_tracking = isinstance(each, _BatchNorm) and each.training and each.track_running_stats
        if is_tracking and each.momentum is None:
            raise Refusal(
                f'the BatchNorm "{name}" averages over all batches, which an export cannot do\n'
                "  hint: give it a momentum, such as 0.1."
            )


class Conversion:
    """Holds the module's trial runs, from which either exporter makes a model."""

    def __init__(self, flat: Flat, example: dict[str, torch.Tensor]) -> None:
        self.module, tensors = flat.inner, list(example.values())
        is_training = any(each.training for each in self.module.modules())
        self.evaluation, self.exempt = evaluation_on_shared_weights(flat, tensors)
        self.training = training_trial(flat, tensors, self.evaluation) if is_training else None
        require_buffers_can_follow(self.module, self.training, self.evaluation)
        self.first = self.training or self.evaluation
        if not self.first.outputs or not self.evaluation.outputs:
            raise InputError("the module returns no tensor")

    def traces(self, tracer: Tracer, outputs: list[str]) -> list[onnx.ModelProto]:
        """Returns the trace of training, if the module is in that mode, and that of evaluation."""
        models = [tracer.trace(self.training, outputs)] if self.training else []
        names = list(self.evaluation.outputs) if self.training else outputs
        with in_evaluation(self.module, self.exempt) as anew, tracer.flat.inside(anew):
            return [*models, tracer.trace(self.evaluation, names)]

    def for_fallback(self, tracer: Tracer) -> Tracer:
        """Marks as fixed the axes whose sizes TorchScript would bake in, yet declare dynamic."""
        fixed = tracer.fixed_axes(self.training) if self.training else set()
        with in_evaluation(self.module, self.exempt) as anew, tracer.flat.inside(anew):
            fixed |= tracer.fixed_axes(self.evaluation)
        axes = {name: sorted(set(open_axes) - fixed) for name, open_axes in tracer.axes.items()}
        return replace(tracer, axes=axes)

    def first_traces(
        self, tracer: Tracer, outputs: list[str], exporter: str | None
    ) -> list[onnx.ModelProto]:
        """Returns the traces from the first exporter that succeeds."""
        failures: list[str] = []
        for each in [exporter] if exporter else ["dynamo", "torchscript"]:
            tracer = replace(tracer, dynamo=each == "dynamo")
            try:
                models = self.traces(self.for_fallback(tracer) if failures else tracer, outputs)
                break
            except Refusal:
                raise
            except Exception as error:  # The exporters raise whatever tracing met.
                failures.append(f"{each}: {first_line(error)}")
                cause = error
        else:
            lines = ["PyTorch cannot export the module:", *failures]
            raise UnsupportedError("\n  ".join(lines)) from cause
        if tracer.fixed_reads and not exporter:
            raise Refusal(
                f"{tracer.fixed_reads[0]} reads a tensor's values in Python, so an export would "
                f"treat all data as it does the example\n  {failures[0]}\n"
                "  hint: choose with torch.where or torch.cond; if the outcome never varies, as "
                'in an assertion, pass exporter="torchscript".'
            )
        return models

    def model(self, traces: list[onnx.ModelProto]) -> onnx.ModelProto:
        model = traces[0]
        mark_dropout_of_evaluation(traces[-1])
        assign_last_outputs(model, self.first.updated)
        if self.training:
            Merger(model, traces[1]).finish(list(self.training.outputs))
        record_module(model, self.module, self.first.learning, self.first.updated)
        model.metadata_props.add(
            key="taut.traced_modes", value="train eval" if self.training else "eval"
        )
        return model


def export(
    module: torch.nn.Module,
    example_inputs: object,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Axes | None,
    exporter: str | None,
) -> Model:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise wrong_type("module", "a torch.nn.Module that is not scripted", module)
    if exporter not in (None, "dynamo", "torchscript"):
        raise InputError(f'exporter must be "dynamo", "torchscript" or None, but is {exporter!r}')
    flat = Flat(module, example_inputs)
    inputs = chosen_names("input_names", input_names, list(flat.example()))
    example = dict(zip(inputs, flat.example().values(), strict=True))
    axes = chosen_axes(dynamic_axes, example)
    example = with_two_samples(example, axes)
    require_no_hooks(module)
    with Generators(module).left_as_they_are(), without_checkpoints():
        conversion = Conversion(flat, example)
        outputs = chosen_names("output_names", output_names, list(conversion.first.outputs))
        if clashes := {*inputs, *outputs} & set(module.state_dict()) or {*inputs} & {*outputs}:
            raise InputError(
                f"the names {sorted(clashes)} are used twice; set input_names or output_names"
            )
        traces = conversion.first_traces(Tracer(flat, example, axes, True), outputs, exporter)
    model = conversion.model(traces)

    if places := sorted({code.co_qualname for code, _ in conversion.first.hidden}):
        warnings.warn(
            "some random choices cannot be traced, such as LayerDrop's and SpecAugment's, so "
            f"training leaves out those of {', '.join(places)}",
            stacklevel=3,
        )
    if dropped := sorted({*inputs} - {x.name for x in model.graph.input}):
        warnings.warn(f"the export does not read the inputs {dropped}", stacklevel=3)
    return as_model(model, module)
