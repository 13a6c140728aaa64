"""NonZero, Compress, Unique and NonMaxSuppression: where they work, and where they are refused."""

import numpy as np
import onnx
import pytest

import taut
from small_models import run_onnxruntime
from text_models import build, check_training, f32, noise

WEIGHTS = {"w": noise(4, 4), "zero": f32(0), "most": np.array([3]), "overlap": f32([0.1])}
ACTIVATIONS = "h = MatMul(x, w) \n r = Relu(h) \n"
CHOOSERS = {
    "NonZero": "chosen = NonZero(r)",
    "Unique": "s = Sign(r) \n chosen = Unique<axis=0>(s)",
    "Compress": """m = ReduceMin<keepdims=0>(h, last)  c = Greater(m, bar)
                   chosen = Compress<axis=0>(h, c)""",
    "NonMaxSuppression": """boxes = Unsqueeze(h, first) \n t = Transpose<perm=[0,2,1]>(boxes)
                            chosen = NonMaxSuppression(boxes, t, most, overlap)""",
}


def model_of(op, ending):
    weights = WEIGHTS | {"last": np.array([1]), "first": np.array([0]), "bar": f32(-0.5)}
    body = f"{ACTIVATIONS} {CHOOSERS[op]} \n {ending}"
    model = onnx.load_from_string(build(body, {"x": noise(9, 4)}, {}, weights))
    model.graph.output.add(name="y")
    next(node for node in model.graph.node if node.op_type == op).name = "the chooser"
    return model.SerializeToString()


@pytest.mark.parametrize("op", CHOOSERS)
@pytest.mark.parametrize(
    "ending", ["y = Identity(chosen)", "z = Transpose(chosen) y = Cast<to=1>(z)"]
)
def test_at_the_end_of_a_graph_one_program_serves_all_data(op, ending):
    model = model_of(op, ending)
    predictor = taut.Predictor(model)
    predictor.plan({"x": (9, 4)})  # It would ask for a batch if values decided a shape.
    shapes = set()
    for x in (noise(9, 4), -3 * noise(4, 9).T, np.zeros((9, 4), np.float32), np.abs(noise(9, 4))):
        expected = run_onnxruntime(model, {"x": x})["y"]
        np.testing.assert_allclose(predictor.run({"x": x})["y"], expected, 1e-5, 1e-6, strict=True)
        shapes.add(expected.shape)
    assert len(shapes) > 1 or op == "NonMaxSuppression"


@pytest.mark.parametrize("op", CHOOSERS)
def test_elsewhere_the_node_is_named(op):
    with pytest.raises(taut.UnsupportedError, match=f'{op} node "the chooser"'):
        taut.Predictor(model_of(op, "y = Neg(chosen)")).run({"x": noise(9, 4)})


def test_a_mask_of_inputs_picks_rows_to_train_on():
    body = """is_padding = Equal(labels, padding)  counts = Not(is_padding)
              places = NonZero(counts)  rows = Transpose(places)  y = GatherND(w, rows)"""
    w = noise(5, 3)
    for labels in ([1, -100, 2, -100, 0], [-100, 3, 3, 3, 3]):
        counts = np.array(labels) != -100
        dy, gradient = noise(counts.sum(), 3), np.zeros_like(w)
        gradient[counts] = dy
        weights, inputs = {"w": w, "padding": np.array(-100)}, {"labels": np.array(labels)}
        check_training(body, weights, inputs=inputs, y=w[counts], dy=dy, gradients={"w": gradient})


def test_each_new_mask_gets_its_own_shape():
    inputs = {"x": noise(4), "keep": np.ones(4, bool)}
    body = "e = Exp(x) \n kept = Compress(e, keep) \n y = ReduceMean<keepdims=0>(kept)"
    predictor = taut.Predictor(build(body, inputs, {"y": f32(0)}))
    for keep in np.array([[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1]], bool):
        y = predictor.run(inputs | {"keep": keep})["y"]
        np.testing.assert_allclose(y, np.exp(inputs["x"][keep]).mean(), 1e-6)
