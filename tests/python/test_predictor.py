import sys
import tracemalloc

import numpy as np
import pytest
from onnx import helper

import taut
from small_models import (
    CLASSES,
    FEATURES,
    HIDDEN,
    assert_close,
    make_model,
    mlp,
    mlp_logits,
    samples,
    weights_of,
)

X = samples(4)["x"]
EXPECTED = mlp_logits(weights_of(mlp()), X)


@pytest.fixture(scope="module")
def predictor():
    return taut.Predictor(mlp().SerializeToString())


def misaligned(array):
    storage = b"\0" + array.tobytes()
    return np.frombuffer(storage, array.dtype, offset=1).reshape(array.shape)


def test_a_model_may_be_a_path_bytes_or_a_model(tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(mlp().SerializeToString())

    for source in (path, str(path), path.read_bytes(), taut.Model(path)):
        assert_close(taut.Predictor(source).run({"x": X})["logits"], EXPECTED)


def test_run_returns_outputs_and_fetched_tensors_and_ignores_other_arrays():
    predictor = taut.Predictor(mlp().SerializeToString(), fetch=["hidden"], threads=1)
    shapes = {name: array.shape for name, array in predictor.run(samples(5)).items()}
    assert shapes == {"logits": (5, CLASSES), "hidden": (5, HIDDEN)}
    assert [(i.name, i.dtype, i.shape) for i in predictor.inputs] == [
        ("x", "float32", ["batch", FEATURES])
    ]


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(np.asfortranarray(X), id="fortran"),
        pytest.param(np.repeat(X, 2, axis=1)[:, ::2], id="strided"),
        pytest.param(X[::-1].copy()[::-1], id="reversed"),
        pytest.param(X.astype(">f4"), id="big-endian"),
        pytest.param(X.astype(np.float64), id="float64"),
        pytest.param(np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape), id="read-only"),
        pytest.param(misaligned(X), id="misaligned"),
        pytest.param(X.tolist(), id="lists"),
    ],
)
def test_any_array_like_input_works(predictor, x):
    assert_close(predictor.run({"x": x})["logits"], EXPECTED)


@pytest.mark.parametrize("x", [1.5, np.float32(1.5), np.array(1.5, np.float32)])
def test_a_scalar_stays_a_scalar(x):
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": []}, {"y": []})
    y = taut.Predictor(model.SerializeToString()).run({"x": x})["y"]
    assert (y.shape, y.dtype, y) == ((), np.float32, -1.5)


def test_a_contiguous_input_is_neither_copied_nor_kept(predictor):
    x = samples(50_000)["x"]
    references = sys.getrefcount(x)

    tracemalloc.start()
    predictor.run({"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < x.nbytes / 10
    assert sys.getrefcount(x) == references


def test_an_output_shares_no_memory_with_an_input():
    model = make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": [3]}, {"y": [3]})
    x = np.zeros(3, np.float32)
    y = taut.Predictor(model.SerializeToString()).run({"x": x})["y"]
    y += 1
    assert not x.any()


def test_a_plan_for_inference_has_no_state_and_keeps_to_a_budget(predictor):
    plan = predictor.plan({"x": (4096, FEATURES)})
    assert plan.state_bytes == 0
    assert plan.flops == 2 * 4096 * HIDDEN * (FEATURES + CLASSES)

    with pytest.raises(taut.BudgetError) as refusal:
        taut.Predictor(mlp().SerializeToString(), memory="8KiB").plan(samples(4096))
    assert refusal.value.minimum_bytes == plan.total_bytes
