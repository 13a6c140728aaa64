"""PyTorch modules as models. PyTorch is imported only when one is converted."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from ._errors import UnsupportedError
from ._model import Model

if TYPE_CHECKING:
    import torch


def from_torch(
    module: "torch.nn.Module",
    example_inputs: "torch.Tensor | Sequence[object] | Mapping[str, object]",
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Sequence[int]] | None = None,
    exporter: Literal["dynamo", "torchscript"] | None = None,
) -> Model:
    """Exports a module so that it trains as it does in PyTorch.

    A trainer's `weights` then has the names of the module's `state_dict`. Tied weights stay tied,
    and parameters that require no gradient are frozen. Steps run in the mode that the module is in
    now, and evaluation and exports as after `module.eval()`. It needs the packages torch, onnx and
    onnxscript.

    The module is run several times. It keeps its parameters, buffers and mode, but a plain
    attribute that `forward` or `train` sets, such as a counter or a cache, may change.

    Args:
        module: The module, on the CPU.
        example_inputs: A tensor, or the arguments of `forward` in order or by name. Those that are
            not tensors are fixed at the value given.
        input_names: For the tensors among them. By default the names in `forward`.
        output_names: By default the keys of a dict, "output" for one tensor, and otherwise
            "output_0" and so on. Results that are not tensors, such as caches, are left out.
        dynamic_axes: The axes whose sizes may vary, by input name. By default the first of each
            input, and the second of one that holds integers or booleans.
        exporter: By default dynamo, and TorchScript if that fails.
    """
    try:
        from ._torch_export import export
    except ImportError as error:
        raise UnsupportedError(
            f"from_torch needs the packages torch, onnx and onnxscript: {error}"
        ) from error
    return export(module, example_inputs, input_names, output_names, dynamic_axes, exporter)
