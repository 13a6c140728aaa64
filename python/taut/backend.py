"""The standard ONNX backend interface, as in `onnx.backend.base`. It needs the onnx package.

Unlike a `Predictor` by default, it runs BatchNormalization and Dropout as the model states.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, Batch
from ._errors import Error, InputError, UnsupportedError
from ._model import Model, inspect
from ._predictor import Predictor

if TYPE_CHECKING:
    import onnx

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Inputs = Batch | Sequence[ArrayLike] | Array


def _by_name(names: Sequence[str], inputs: Inputs) -> Batch:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if len(arrays) != len(names):
        raise InputError(f"the model takes the inputs {list(names)}, but got {len(arrays)} arrays")
    return dict(zip(names, arrays, strict=True))


class BackendRep:
    """A model that is ready to run. The options are those of `Predictor`."""

    def __init__(self, model: "onnx.ModelProto", **options: Any) -> None:
        from onnx.backend.base import namedtupledict

        options.setdefault("mode", None)
        self._predictor = Predictor(model.SerializeToString(), **options)
        self._outputs = {y.name: y.type.tensor_type.elem_type for y in model.graph.output}
        self._names = [y.name for y in model.graph.output]
        self._results = namedtupledict("Outputs", self._names)

    def run(self, inputs: Inputs, **_: Any) -> tuple[Array, ...]:
        """Takes arrays in order or by name. The outputs can be indexed in both ways."""
        from onnx import TensorProto, helper

        results = self._predictor.run(_by_name([x.name for x in self._predictor.inputs], inputs))
        for name, code in self._outputs.items():
            if code == TensorProto.BFLOAT16:  # It comes as float32, since NumPy has none.
                results[name] = results[name].astype(helper.tensor_dtype_to_np_dtype(code))
        return self._results(*(results[name] for name in self._names))


def supports_device(device: str) -> bool:
    """Whether the device is the CPU."""
    return device.split(":")[0] == "CPU"


def is_compatible(model: "onnx.ModelProto", device: str = "CPU", **_: Any) -> bool:
    """Whether Taut has every op of the model, and the types of its inputs and outputs."""
    try:
        return (
            supports_device(device)
            and not inspect(Model(model.SerializeToString())).unsupported_ops
        )
    except Error:
        return False


def prepare(model: "onnx.ModelProto", device: str = "CPU", **options: Any) -> BackendRep:
    """Readies a model to run many times."""
    if not supports_device(device):
        raise UnsupportedError(f'the device must be "CPU", but is {device!r}')
    # ONNX's test runner passes a test's tolerances on to the backend.
    return BackendRep(model, **{k: v for k, v in options.items() if k not in ("rtol", "atol")})


def run_model(
    model: "onnx.ModelProto", inputs: Inputs, device: str = "CPU", **options: Any
) -> tuple[Array, ...]:
    """Runs a model once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: "onnx.NodeProto",
    inputs: Inputs,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    """Runs one node, by default in the newest opset. `outputs_info` is not needed."""
    from onnx import defs, helper

    given = _by_name([name for name in node.input if name], inputs)
    arrays = {name: np.asanyarray(x) for name, x in given.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid("", opset_version or defs.onnx_opset_version())],
    )
    return run_model(model, arrays, device, **options)
