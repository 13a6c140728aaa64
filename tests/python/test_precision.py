"""Lower precisions and loss scales."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import taut
from layered_models import noise, parse
from small_models import assert_close, assert_same_arrays, batch_norm_net, mlp, samples
from text_models import assert_matches, build

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path")
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
LOSS = taut.CrossEntropy("logits")
PRODUCT = parse(
    """product (float[N,8] x, float[N,3] dy) => (float loss) {
      y = MatMul(x, w)
      weighted = Mul(y, dy)
      loss = ReduceSum<keepdims=0>(weighted)
    }""",
    w=noise(8, 3),
)


def batch(size):
    return {"x": noise(5, 8), "dy": np.full((5, 3), size, np.float32)}


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", BFLOAT16), ("f16", np.float16)])
def test_products_round_their_operands_and_the_weights_stay_f32(precision, dtype):
    def rounded(x):
        return x.astype(dtype).astype(np.float32)

    x, w, dy = noise(5, 8), noise(8, 3), noise(5, 3)
    options = {"precision": precision, "fetch": ["y"]}
    trainer = taut.Trainer(PRODUCT, optimizer=taut.SGD(lr=1e-5), loss_scale=4, **options)
    for run in (taut.Predictor(PRODUCT, **options).run, trainer.step):
        assert_close(run({"x": x, "dy": dy})["y"], rounded(x) @ rounded(w))
    expected = w - np.float32(1e-5) * (rounded(x).T @ rounded(dy))
    np.testing.assert_allclose(trainer.weights["w"], expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_training_follows_f32(precision):
    batches = [samples(32, seed) for seed in range(30)]
    low, full = (
        taut.Trainer(
            mlp().SerializeToString(), LOSS, taut.Adam(0.02), precision=p, loss_scale=256
        ).steps(batches)
        for p in (precision, "f32")
    )
    np.testing.assert_allclose(low["loss"], full["loss"], rtol=0.02)
    assert not np.array_equal(low["loss"], full["loss"])


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_product_of_weights_is_prepared_in_the_lower_precision(precision):
    x, a, b = noise(2, 3), noise(3, 8), noise(8, 5)
    model = build("w = MatMul(a, b) y = MatMul(x, w)", {"x": x}, {"y": x @ a @ b}, {"a": a, "b": b})
    assert_matches(taut.Predictor(model, precision=precision).run({"x": x}), {"y": x @ a @ b}, 0.02)


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (2, 2), (4, 3)])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 1), (3, 3, 2), (7, 2, 3), (5, 4, 2)])
def test_a_strided_convolution_of_a_tiny_image(size, kernel, stride, pad):
    inputs, weights = {"x": noise(2, 16, *size)}, {"w": noise(16, 16, kernel, kernel)}
    body = (
        f"y = Conv<strides={[stride] * 2}, pads={[pad] * 4}>(x, w) loss = ReduceSum<keepdims=0>(y)"
    )
    model = build(body, inputs, {"loss": np.float32(0)}, weights)
    low, full = (
        taut.Trainer(model, precision=p, fetch=["Gradient___w"]).step(inputs)
        for p in ("bf16", "f32")
    )
    assert_matches(low, {"Gradient___w": full["Gradient___w"]}, 0.02)


def test_a_precision_with_no_fast_path_says_so():
    with pytest.warns(UserWarning, match="no fast path for f16"):
        taut.Predictor(PRODUCT, precision="f16")


def test_a_loss_scale_saves_small_gradients():
    def gradient(scale):
        trainer = taut.Trainer(PRODUCT, precision="f16", loss_scale=scale, fetch=["Gradient___w"])
        return trainer.step(batch(1e-8))["Gradient___w"]

    assert not gradient(1).any()
    exact = noise(5, 8).T @ batch(1e-8)["dy"]
    np.testing.assert_allclose(gradient(2**20), exact, rtol=0, atol=3e-11)


def test_a_step_that_overflows_is_skipped_and_the_scale_adapts():
    rule = taut.AutomaticLossScale(initial=2**17, growth_interval=2)
    trainer = taut.Trainer(PRODUCT, precision="f16", loss_scale=rule)
    results = trainer.steps([batch(1)] * 6)
    assert list(results["skipped"]) == [True, True, False, False, True, False]
    assert list(np.log2(results["loss_scale"])) == [17, 16, 15, 15, 16, 15]

    unskipped = taut.Trainer(PRODUCT, precision="f16", loss_scale=1)
    unskipped.steps([batch(1)] * 3)
    np.testing.assert_array_equal(trainer.weights["w"], unskipped.weights["w"])
    assert taut.Trainer(PRODUCT, precision="f16").step(batch(1))["loss_scale"] == 65536


def test_a_skipped_step_leaves_running_statistics_and_fit_reports_it():
    model = batch_norm_net(True)
    model.graph.node.append(helper.make_node("MatMul", ["logits", "w"], ["y"]))
    model.graph.initializer.append(numpy_helper.from_array(noise(6, 3), "w"))
    loss = taut.CrossEntropy("y")
    trainer = taut.Trainer(model.SerializeToString(), loss, precision="f16", loss_scale=2**30)
    before = dict(trainer.weights)

    with pytest.raises(taut.InputError, match="every step of epoch 1 was skipped"):
        trainer.fit(samples(8), batch_size=4, progress=False)
    assert trainer.step_count == 2
    assert_same_arrays(dict(trainer.weights), before)
    trainer.set_hyperparameters(loss_scale=8)
    assert trainer.fit(samples(8), batch_size=4, progress=False)[0].skipped_steps == 0
    assert trainer.weights["mean"].all()


@pytest.mark.parametrize("track", [(), ("y",)])
@pytest.mark.parametrize("accumulate", [1, 5])
def test_the_histogram_keeps_gradients_near_its_edge(track, accumulate):
    rule = taut.HistogramLossScale(initial=1024, update_period=2, track=track)
    trainer = taut.Trainer(PRODUCT, precision="f16", loss_scale=rule, accumulate=accumulate)
    results = trainer.steps([batch(2)] * 10)  # The edge is at 8188.
    assert list(results["loss_scale"][::2]) == [1024, 2048, 4096, 2048, 4096]
    assert not results["skipped"].any()


def test_the_histogram_decides_after_the_first_step_and_then_after_each_period():
    trainer = taut.Trainer(PRODUCT, loss_scale=taut.HistogramLossScale(4, update_period=3))
    assert list(trainer.steps([batch(1e-3)] * 5)["loss_scale"]) == [4, 8, 8, 8, 16]


def narrow_product(to):
    return parse(
        f"""narrow (float[2,2] x) => (float loss) {{
          h = Mul(x, w)  n = Cast<to={to}>(h)  y = MatMul(n, n)  wide = Cast<to=1>(y)
          loss = ReduceMean<keepdims=0>(wide)
        }}""",
        w=noise(2, 2),
    )


@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE])
def test_the_histogram_tracks_gradients_of_any_float_type(to):
    # The product's gradient is a quarter of the scale, and the edge is at 8188.
    trainer = taut.Trainer(narrow_product(to), loss_scale=taut.HistogramLossScale(2**13))
    scales = trainer.steps([{"x": noise(2, 2) / 4}] * 5)["loss_scale"]
    assert list(np.log2(scales)) == [13, 14, 15, 14, 15]


def test_a_gradient_in_f16_is_unscaled_by_more_than_f16_holds():
    model = narrow_product(TensorProto.FLOAT16)
    trainer = taut.Trainer(model, loss_scale=2**16, fetch=["Gradient___y"])
    np.testing.assert_array_equal(trainer.step({"x": noise(2, 2) / 4})["Gradient___y"], 0.25)


def test_large_products_keep_all_of_f32():
    """With AMX they are sums of products of bf16."""
    a = noise(800, 200) * np.float32(10.0) ** np.random.default_rng(0).integers(-20, 20, (800, 1))
    a, b = np.float32(a), noise(200, 150)
    model = build("y = MatMul(a, b)", {"a": a, "b": b}, {"y": a @ b})
    predictor = taut.Predictor(model)
    error = np.abs(predictor.run({"a": a, "b": b})["y"] - np.float64(a) @ b)
    assert (error / (np.abs(a) @ np.abs(b))).max() < 2**-21

    a[0] = np.finfo(np.float32).max * np.sign(a[0])
    picks = np.eye(200, 150, dtype=np.float32)
    np.testing.assert_array_equal(predictor.run({"a": a, "b": picks})["y"], a[:, :150])

    a[0], a[1, 5], a[2, 6], b[7, 3], b[8, 4] = 1, np.inf, np.nan, -np.inf, np.nan
    actual, expected = predictor.run({"a": a, "b": b})["y"], np.einsum("ik,kj", np.float64(a), b)
    np.testing.assert_array_equal(*(np.where(np.isfinite(y), 0, y) for y in (actual, expected)))
