"""A model that was exported for one batch size takes any, unless its samples mix."""

import numpy as np
import onnx
import pytest

import small_models
import taut
from command import run
from small_models import mlp, run_onnxruntime, samples
from text_models import assert_matches, build, f32, noise, with_open_batch


def ints(*values):
    return np.array(values, np.int64)


def sequences(b):
    return {"x": noise(b, 4, 6)}


# Each takes the batch size, and returns the nodes and the initializers. The weight is "w".
def flattened(b):
    return "r = Reshape(x, s) y = MatMul(r, w)", {"s": ints(b, 24), "w": noise(24, 3)}


def heads_beside_samples(b):
    """PyTorch's attention puts time first, and merges the heads with the samples."""
    body = """h = MatMul(x, w) t = Transpose<perm=[1,0,2]>(h) r = Reshape(t, split)
        q = Transpose<perm=[1,0,2]>(r) k = Transpose<perm=[1,2,0]>(r) s = MatMul(q, k)
        p = Softmax(s) o = MatMul(p, q) u = Transpose<perm=[1,0,2]>(o) j = Reshape(u, join)
        y = Transpose<perm=[1,0,2]>(j)"""
    return body, {"split": ints(4, 2 * b, 3), "join": ints(4, b, 6), "w": noise(6, 6)}


def class_token(b):
    body = """t = Expand(w, s) c = Concat<axis=1>(t, x) f = Cast<to=1>(places) p = Add(c, f)
        e = Tanh(p) y = ReduceMean<keepdims=0>(e, one)"""
    places = np.tile(np.arange(5)[:, None], (b, 1, 1))
    return body, {"s": ints(b, 1, 6), "one": ints(1), "places": places, "w": noise(1, 1, 6)}


def recurrent(b):
    body = """t = Transpose<perm=[1,0,2]>(x) zeros = ConstantOfShape(s)
        all, last = GRU<hidden_size=2, linear_before_reset=1>(t, w, r, "", "", zeros)
        y = Squeeze(last, zero)"""
    return body, {"s": ints(1, b, 2), "zero": ints(0), "r": noise(1, 6, 2), "w": noise(1, 6, 6)}


def convolution(b):
    body = "c = Conv(x, w) p = GlobalAveragePool(c) y = Reshape(p, s)"
    return body, {"s": ints(b, -1), "w": noise(5, 4, 3)}


def picked_by_sample(b, order=None):
    body = "h = MatMul(x, w) r = Reshape(h, s) y = Gather(r, i)"
    rows = 4 * np.array(order or range(b))[:, None] + ints(3, 0, 3)
    return body, {"s": ints(4 * b, 2), "i": rows, "w": noise(6, 2)}


APART = [picked_by_sample, flattened, heads_beside_samples, class_token, recurrent, convolution]
MIXING = {
    "ReduceMean": "h = Mul(x, w) m = ReduceMean(h, zero) y = Add(h, m)",
    "Softmax": "h = Mul(x, w) y = Softmax<axis=0>(h)",
    "CumSum": "h = Mul(x, w) y = CumSum(h, zero)",
}


def model_of(case, b):
    body, weights = case(b)
    model = onnx.load_from_string(build(body, sequences(b), {"y": f32(0)}, weights))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model.SerializeToString()


@pytest.mark.parametrize("case", APART)
@pytest.mark.parametrize(("exported", "used"), [(1, 5), (2, 1), (2, 3), (4, 6)])
def test_results_and_gradients_are_those_of_an_export_for_that_size(case, exported, used):
    batch = sequences(used)
    y = run_onnxruntime(model_of(case, used), batch)["y"]
    assert_matches(taut.Predictor(model_of(case, exported)).run(batch), {"y": y})

    def step(size):
        options = {"train": ["w"], "fetch": ["Gradient___w"]}
        trainer = taut.Trainer(model_of(case, size), taut.MeanSquaredError("y"), **options)
        return trainer.step(batch | {"target": noise(*y.shape)})

    assert_matches(step(exported), step(used))


def mixing_model(op, b):
    return build(MIXING[op], sequences(b), {"y": noise(b, 4, 6)}, {"zero": ints(0), "w": noise(6)})


@pytest.mark.parametrize("op", MIXING)
@pytest.mark.parametrize("exported", [1, 2])
def test_an_op_that_mixes_samples_is_named(op, exported):
    with pytest.raises(taut.InputError, match=f"batches of {exported}, and {op} node"):
        taut.Predictor(mixing_model(op, exported)).run(sequences(3))


def test_a_lookup_in_another_sample_keeps_the_size():
    model = model_of(lambda b: picked_by_sample(b, [1, 0]), 2)
    with pytest.raises(taut.InputError, match="Gather node"):
        taut.Predictor(model).run(sequences(3))


@pytest.mark.parametrize("shape", [(24, 1), (4, 1, 6), (4, 6), (24,)])
def test_a_batch_of_one_does_not_guess_the_axis_of_an_output(shape):
    model = build("y = Reshape(x, s)", sequences(1), {"y": noise(*shape)}, {"s": ints(*shape)})
    with pytest.raises(taut.InputError, match='"y" has no axis for the samples'):
        taut.Predictor(model).run(sequences(3))


def test_a_batch_of_one_looks_up_its_own_rows_by_its_data():
    """A decoder that classifies takes the last token that is no padding in this way."""
    given = sequences(1) | {"i": ints(0)}
    body, stored = "r = Reshape(x, s) y = Gather(r, i)", {"s": ints(4, 6)}
    batch = sequences(3) | {"i": ints(2, -1, 0)}
    actual = taut.Predictor(build(body, given, {"y": noise(1, 6)}, stored)).run(batch)
    assert_matches(actual, {"y": batch["x"][range(3), batch["i"]]})


@pytest.mark.parametrize("stored", [f32([[1], [2]]), ints(1, 2)[:, None]])
def test_numbers_that_differ_by_sample_keep_the_size(stored):
    x = {"x": noise(2, 3)}
    model = build("f = Cast<to=1>(c) y = Mul(x, f)", x, {"y": x["x"]}, {"c": stored})
    with pytest.raises(taut.InputError, match="exported for batches of 2"):
        taut.Predictor(model).run({"x": noise(4, 3)})


def test_a_shape_that_the_data_decides_keeps_the_size():
    body = "n = ReduceMax<keepdims=0>(x) r = Range(zero, n, one) s = Size(r) y = Add(x, s)"
    x = {"x": ints(3)}
    model = build(body, x, {"y": x["x"]}, {"zero": np.int64(0), "one": np.int64(1)})
    with pytest.raises(taut.InputError, match="exported for batches of 1"):
        taut.Predictor(model).run({"x": ints(3, 5)})


@pytest.mark.parametrize("exported", [1, 2])
def test_each_sample_has_its_own_dropout(exported):
    x = {"x": f32(np.ones((exported, 64)))}
    stored = {"ratio": f32(0.5), "on": np.array(True), "w": f32(np.ones(64))}
    model = build("h = Mul(x, w) y = Dropout(h, ratio, on)", x, {"y": x["x"]}, stored)
    ones = f32(np.ones((6, 64)))
    trainer = taut.Trainer(model, taut.MeanSquaredError("y"), fetch=["y"])
    assert len(np.unique(trainer.step({"x": ones, "target": ones})["y"], axis=0)) == 6


def test_the_gradient_of_an_inner_tensor_has_each_sample():
    def gradient(size):
        options = {"fetch": ["Gradient___r"], "train": ["w"]}
        model = model_of(flattened, size)
        trainer = taut.Trainer(model, taut.MeanSquaredError("y"), **options)
        return trainer.step(sequences(3) | {"target": noise(3, 3)})

    assert_matches(gradient(1), gradient(3))


@pytest.mark.parametrize(("exported", "batch_size"), [(1, 8), (8, None), (8, 6)])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_fit_uses_every_sample_as_with_an_open_size(exported, batch_size, accumulate, tmp_path):
    def fitted(model, size):
        trainer = taut.Trainer(
            model, taut.CrossEntropy("logits"), taut.SGD(0.1), accumulate=accumulate
        )
        trainer.fit(samples(21), batch_size=size, validation=samples(7), progress=False)
        trainer.export(tmp_path / "tuned.onnx")
        return dict(trainer.weights)

    fixed = mlp(exported).SerializeToString()
    expected = fitted(with_open_batch(fixed), batch_size or exported * accumulate)
    assert_matches(fitted(fixed, batch_size), expected, 1e-6)
    assert onnx.load(tmp_path / "tuned.onnx").graph.input == mlp(exported).graph.input


def test_batch_statistics_keep_the_size():
    model = small_models.noisy_net()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    trainer = taut.Trainer(model.SerializeToString(), taut.CrossEntropy("logits"))
    with pytest.raises(taut.InputError, match="BatchNormalization"):
        trainer.step(samples(6))
    with pytest.raises(taut.InputError, match=r"must be 4, not 6.*BatchNormalization"):
        trainer.fit(samples(12), batch_size=6)


def test_the_command_takes_another_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(1), "model.onnx")
    np.savez("data.npz", **samples(21))
    run("train model.onnx --data data.npz --loss cross-entropy --batch-size 8 -o tuned.onnx")
    run("run tuned.onnx --data data.npz --batch-size 16 -o out.npz")
    each = [run_onnxruntime("tuned.onnx", {"x": x[None]})["logits"] for x in samples(21)["x"]]
    assert_matches(np.load("out.npz"), {"logits": np.concatenate(each)})
