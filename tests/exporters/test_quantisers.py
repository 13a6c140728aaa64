"""Files from onnxruntime's quantisers."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import taut
from exported_models import exported, node
from small_models import run_onnxruntime
from text_models import noise

X = noise(32, 3, 6, 6)
FLOATS = ["conv.bias", "gain", "fc.bias"]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": X}])

    def get_next(self):
        return next(self.batches, None)


def static(source, path, **settings):
    products = ["Conv", "MatMul"]
    quantization.quantize_static(
        source, path, Calibration(), op_types_to_quantize=products, **settings
    )


QUANTISERS = {
    "dynamic": (quantization.quantize_dynamic, {"weight_type": quantization.QuantType.QUInt8}),
    "qdq": (static, {"quant_format": quantization.QuantFormat.QDQ}),
    "operators": (static, {"quant_format": quantization.QuantFormat.QOperator}),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", QUANTISERS)
def test_only_the_weights_that_are_still_floats_are_trained(kind, per_channel, tmp_path):
    nodes = [
        node("Conv", "x conv.weight conv.bias", "a", "conv"),
        *(node("Tanh", "a", "b"), node("Flatten", "b", "c"), node("Mul", "c gain", "d")),
        *(node("MatMul", "d fc.weight", "e", "fc"), node("Add", "e fc.bias", "y")),
    ]
    weights = {"conv.weight": 0.2 * noise(4, 3, 3, 3), "conv.bias": noise(4), "gain": noise(64)}
    weights |= {"fc.weight": 0.05 * noise(64, 2), "fc.bias": noise(2)}
    model = onnx.load_from_string(exported("", nodes, weights, ("n", 3, 6, 6)))
    onnx.save(onnx.shape_inference.infer_shapes(model), source := tmp_path / "float.onnx")
    quantise, settings = QUANTISERS[kind]
    quantise(source, path := tmp_path / "quantised.onnx", per_channel=per_channel, **settings)

    with pytest.warns(UserWarning, match="quantised weights are not trained"):
        trainer = taut.Trainer(path, taut.MeanSquaredError("y"), taut.Adam(lr=1e-2))
    left = {each.name for each in onnx.load(path).graph.initializer}
    assert set(trainer.parameters) == left & set(FLOATS)

    batch = {"x": X, "target": run_onnxruntime(path, {"x": X})["y"] + 0.2}
    losses = [trainer.step(batch)["loss"] for _ in range(30)]
    assert losses[-1] < 0.1 * losses[0]
    trainer.export(path)
    error = np.mean((run_onnxruntime(path, {"x": X})["y"] - batch["target"]) ** 2)
    assert error < 0.1 * losses[0]
