"""What a masked array hides never reaches a model."""

import numpy as np
import pytest
from onnx import helper

import taut
from small_models import mlp, samples

X = samples(4)["x"]
MASKED = np.ma.masked_greater(X, 0.5)


def trainer():
    return taut.Trainer(mlp().SerializeToString(), taut.CrossEntropy("logits"))


USES = {
    "step": lambda x, _: trainer().step(samples(4) | {"x": x}),
    "fit": lambda x, _: trainer().fit(samples(4) | {"x": x}, progress=False),
    "run": lambda x, _: taut.Predictor(mlp().SerializeToString()).run({"x": x}),
    "parameter": lambda x, _: taut.Builder().parameter("x", x),
    "save": lambda x, folder: taut.save_tensors(folder / "x.npy", {"x": x}),
    "ragged": lambda x, _: taut.Dataset({"x": [x, x[:2]]}),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "x", [MASKED, list(MASKED), [list(row) for row in MASKED]], ids=["array", "rows", "elements"]
)
def test_masked_elements_are_refused(x, use, tmp_path):
    with pytest.raises(taut.InputError, match=r'(?s)"x" has masked elements.*filled'):
        USES[use](x, tmp_path)


def test_the_onnx_back_end_refuses_them_too():
    with pytest.raises(taut.InputError, match='"x" has masked elements'):
        taut.backend.run_node(helper.make_node("Relu", "x", "y"), [MASKED])


def test_a_mask_that_hides_nothing_is_no_obstacle():
    unmasked = samples(4) | {"x": np.ma.masked_invalid(X)}
    assert trainer().step(unmasked)["loss"] == trainer().step(samples(4))["loss"]
