"""A loss on a model that ends in a softmax or a sigmoid is that of the probabilities it gives."""

import re

import numpy as np
import onnx
import pytest

import taut
from command import run_json
from ctc_problems import log_softmax, paths_by_labels, total_of
from small_models import run_onnxruntime
from text_models import build, f32, noise

X, W = noise(4, 5, 3), 2 * noise(3, 6)
CONSTANTS = {
    "rows": np.int64([20, 6]),
    "axis1": np.int64([1]),
    "axis2": np.int64([2]),
    "last": np.int64(-1),
    "half": f32(0.5),
    "one": f32(1),
    "low": f32(1e-7),
    "step": f32(1 / 255),
    "zero": np.uint8(0),
    "begin": np.int64([0]),
    "scales": f32([1, 1, 2.5]),
    "backwards": np.arange(6)[::-1].copy(),
    "thirty": f32(30),
}
FIRST = "c = Slice(z, begin, axis1, axis2) g = Sigmoid(c)"
CHANNELS = "t = Transpose<perm=[0,2,1]>(z) p = Softmax<axis=1>(t)"
TWO = "p = Softmax(z) n = Neg(z) q = Softmax(n)"
MASK = "r = ReduceMax(x, axis2) b = Less(r, half) m = Cast<to=1>(b)"
SOFTMAX = "p = Softmax<axis=-1>(z)"
# The nodes from the logits z to y, the axis of the classes in y, and the opset.
ENDINGS = {
    "plain": ("y = Softmax(z)", -1, 18),
    "identity and casts": (
        f"{SOFTMAX} i = Identity(p) d = Cast<to=11>(i) y = Cast<to=1>(d)",
        2,
        18,
    ),
    "reshaped": (f"{SOFTMAX} y = Reshape(p, rows)", -1, 18),
    "transposed": (f"{SOFTMAX} y = Transpose<perm=[0,2,1]>(p)", 1, 18),
    "unsqueezed": (f"{SOFTMAX} y = Unsqueeze(p, axis1)", -1, 18),
    "another axis": ("y = Softmax<axis=1>(z)", 1, 18),
    "opset 11": ("y = Softmax<axis=2>(z)", -1, 11),
    "flattened in opset 9": ("p = Softmax(z) y = Flatten(p)", -1, 9),
    "last position": (f"{SOFTMAX} y = Gather<axis=1>(p, last)", -1, 18),
    "two heads": (f"{SOFTMAX} n = Neg(z) q = Softmax(n) y = Concat<axis=1>(p, q)", -1, 18),
    "spelled out": ("e = Exp(z) s = ReduceSum(e, axis2) y = Div(e, s)", -1, 18),
    "from logarithms": ("l = LogSoftmax(z) y = Exp(l)", -1, 18),
    "clipped": (f"{SOFTMAX} y = Clip(p, low, one)", -1, 18),
    "ensemble": (f"{SOFTMAX} n = Neg(z) q = Softmax(n) s = Add(p, q) y = Mul(s, half)", -1, 18),
    "mean over time": (f"{SOFTMAX} y = ReduceMean<keepdims=0>(p, axis1)", -1, 18),
    "two columns": (f"{FIRST} h = Sub(one, g) y = Concat<axis=2>(h, g)", -1, 18),
    "reordered": (f"{SOFTMAX} y = Gather<axis=2>(p, backwards)", -1, 18),
    "resized": (f'{CHANNELS} y = Resize<mode="linear">(p, "", scales)', 1, 18),
    "pooled": (f"{CHANNELS} y = AveragePool<kernel_shape=[3], pads=[1,1]>(p)", 1, 18),
    "gated": (f"{FIRST} {TWO} h = Sub(one, g) a = Mul(g, p) b = Mul(q, h) y = Add(a, b)", -1, 18),
    "blended": (f"{FIRST} {TWO} d = Sub(p, q) a = Mul(g, d) y = Add(q, a)", -1, 18),
    "experts": (
        f"{FIRST} {SOFTMAX} a = Softmax<axis=1>(c) m = Mul(a, p) y = ReduceSum(m, axis1)",
        -1,
        18,
    ),
    "attention": (
        f"{SOFTMAX} t = Transpose<perm=[0,2,1]>(z) a = Softmax(t) y = MatMul(a, p)",
        -1,
        18,
    ),
    "weighted mean": (
        f"""{FIRST} {SOFTMAX} m = Mul(p, g) s = ReduceSum<keepdims=0>(m, axis1)
            n = ReduceSum<keepdims=0>(g, axis1) d = Clip(n, low) y = Div(s, d)""",
        -1,
        18,
    ),
    "L1 norm": ("p = Sigmoid(z) s = ReduceL1(p, axis2) d = Clip(s, low) y = Div(p, d)", -1, 18),
    "renormalised": (f"{SOFTMAX} a = Add(p, half) s = ReduceSum(a, axis2) y = Div(a, s)", -1, 18),
}


def model_of(ending, opset=18, weight=W, x=X):
    used = {
        name: value for name, value in CONSTANTS.items() if re.search(rf"[ (]{name}[,)]", ending)
    }
    body = f"z = MatMul(x, w) {ending}"
    model = onnx.load_from_string(build(body, {"x": x}, {"y": x}, {"w": weight, **used}, opset))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def output_of(*arguments, **options):
    return np.float64(run_onnxruntime(model_of(*arguments, **options), {"x": X})["y"])


def labels_for(y, axis=-1):
    return np.random.default_rng(0).integers(0, y.shape[axis], y.sum(axis).shape)


def surprise(p, labels, axis=-1):
    return -np.log(np.take_along_axis(p, np.expand_dims(labels, axis), axis)).mean()


def step(model, loss, batch, *fetch):
    trainer = taut.Trainer(model, loss, taut.SGD(0), train=["w"], fetch=["Gradient___w", *fetch])
    return trainer.step({"x": X, **batch})


def assert_follows(result, loss_at):
    """`loss_at` takes the weight. The gradient is checked along one direction."""
    assert result["loss"] == pytest.approx(loss_at(W), rel=1e-5)
    change = f32(1e-2 * np.sign(result["Gradient___w"]))
    slope = (loss_at(W + change) - loss_at(W - change)) / 2
    assert (result["Gradient___w"] * change).sum() == pytest.approx(slope, rel=2e-3)


@pytest.mark.parametrize("ending", ENDINGS)
def test_cross_entropy_is_minus_the_log_of_the_labels_probability(ending):
    nodes, axis, opset = ENDINGS[ending]
    labels = labels_for(output_of(nodes, opset), axis)
    result = step(model_of(nodes, opset), taut.CrossEntropy("y", axis=axis), {"labels": labels})
    assert_follows(result, lambda w: surprise(output_of(nodes, opset, w), labels, axis))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(z)",
        "y = LogSoftmax(z)",
        "y = LogSoftmax<axis=1>(z)",
        f"{SOFTMAX} y = Mul(p, z)",
        f"{SOFTMAX} y = Add(p, z)",
        "y = Tanh(z)",
        "g = Sigmoid(z) y = Mul(z, g)",
        "y = HardSwish(z)",
        "g = Sigmoid(z) t = Tanh(z) y = Mul(g, t)",
        "g = Sigmoid(z) y = Mul(g, thirty)",
        "s = ReduceMean(z, axis1) g = Sigmoid(s) y = Mul(g, z)",
        f"{FIRST} y = Mul(g, x)",
        "t = Transpose<perm=[0,2,1]>(z) a = Softmax(t) y = MatMul(a, z)",
        f"{FIRST} n = Neg(z) h = Sub(one, g) a = Mul(g, z) b = Mul(h, n) y = Add(a, b)",
        "a = Softmax<axis=1>(z) m = Mul(a, z) y = ReduceSum(m, axis1)",
    ],
)
def test_other_scores_are_logits(nodes):
    labels = labels_for(output_of(nodes))
    result = step(model_of(nodes), taut.CrossEntropy("y"), {"labels": labels})
    assert_follows(result, lambda w: surprise(np.exp(log_softmax(output_of(nodes, 18, w))), labels))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax(z)",
        f"{SOFTMAX} y = Log(p)",
        f"{SOFTMAX} q = QuantizeLinear(p, step, zero) y = DequantizeLinear(q, step, zero)",
    ],
)
def test_a_probability_that_rounds_to_zero_keeps_its_loss_and_gradient(nodes):
    loss = taut.CrossEntropy("y", class_weights=range(1, 7), label_smoothing=0.1)
    batch = {"labels": labels_for(X @ W)}
    actual = step(model_of(nodes, weight=100 * W), loss, batch)
    expected = step(model_of("y = Identity(z)", weight=100 * W), loss, batch)
    assert expected["loss"] > 100
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, 1e-5, 1e-6)


def test_a_softmax_in_both_branches_is_found():
    arm = "{0}_branch = {0}_graph () => (float[4,5,6] {0}_p) {{ {0}_p = Softmax(z) }}"
    nodes = f"""s = ReduceSum<keepdims=0>(x) c = Less(s, one)
                y = If(c) <{arm.format("then")}, {arm.format("else")}>"""
    labels = labels_for(X @ W)
    result = step(model_of(nodes), taut.CrossEntropy("y"), {"labels": labels})
    assert_follows(result, lambda w: surprise(output_of(nodes, 18, w), labels))


def test_the_gradient_of_the_probabilities_can_be_fetched():
    p = output_of("y = Softmax(z)")
    labels = labels_for(p)
    loss = taut.CrossEntropy("y")
    result = step(model_of("y = Softmax(z)"), loss, {"labels": labels}, "Gradient___y")
    np.testing.assert_allclose(result["Gradient___y"], -np.eye(6)[labels] / p / labels.size, 1e-4)


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Softmax<axis=1>(z)", 18, "softmax along axis 1"),
        ("y = Softmax(z)", 11, "softmax over other elements"),
        ("y = Sigmoid(z)", 18, "binary cross-entropy"),
        ("y = HardSigmoid(z)", 18, "binary cross-entropy"),
        (f"{SOFTMAX} y = ReduceMax(p, axis1)", 18, "name another tensor"),
        (f"{SOFTMAX} y = Slice(p, begin, axis2, axis2)", 18, "name another tensor"),
        (f"{SOFTMAX} {MASK} y = Mul(p, m)", 18, "name another tensor"),
        (f"{SOFTMAX} y = Clip(p, low, half)", 18, "name another tensor"),
        (f'{CHANNELS} y = Resize<mode="cubic">(p, "", scales)', 18, "name another tensor"),
        (
            f"{TWO} g = Sigmoid(z) h = Sub(one, g) a = Mul(g, p) b = Mul(h, q) y = Add(a, b)",
            18,
            "name another tensor",
        ),
    ],
)
def test_probabilities_that_are_not_over_the_classes_are_refused(nodes, opset, message):
    with pytest.raises(taut.InputError, match=message):
        step(model_of(nodes, opset), taut.CrossEntropy("y"), {"labels": labels_for(X @ W)})


def test_a_new_head_on_probabilities_gives_logits():
    head = taut.LinearHead("y", 3)
    loss, labels = taut.CrossEntropy("logits"), np.arange(20).reshape(4, 5) % 3
    trainer = taut.Trainer(model_of("y = Softmax(z)"), loss, head=head, fetch=["logits"])
    result = trainer.evaluate({"x": X, "labels": labels})
    assert result["loss"] == pytest.approx(surprise(np.exp(log_softmax(result["logits"])), labels))


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Sigmoid(z)",
        "p = Sigmoid(z) t = Transpose(p) y = Flatten(t)",
        "p = Sigmoid(z) n = Neg(z) q = Sigmoid(n) y = Concat<axis=2>(p, q)",
        "n = Neg(z) e = Exp(n) s = Add(e, one) y = Div(one, s)",
        "p = Sigmoid(z) y = ReduceMean(p, axis1)",
        f"{SOFTMAX} y = Gather<axis=2>(p, last)",
        f"{SOFTMAX} s = Slice(p, begin, axis2, axis2) y = ReduceSum(s, axis2)",
        "p = Sigmoid(z) y = Sub(one, p)",
        f"{FIRST} h = Sub(one, g) y = Concat<axis=2>(h, g)",
        "y = HardSigmoid<alpha=0.05>(z)",
        "p = Sigmoid(z) y = ReduceMax(p, axis2)",
        "p = Sigmoid(z) y = MaxPool<kernel_shape=[6]>(p)",
        "p = Sigmoid(z) y = AveragePool<kernel_shape=[3], pads=[1,1]>(p)",
        'p = Sigmoid(z) y = Resize<mode="linear">(p, "", scales)',
        f"{FIRST} p = Sigmoid(z) y = Mul(p, g)",
        "p = Sigmoid(z) q = Sub(one, p) a = ReduceProd(q, axis1) y = Sub(one, a)",
        "p = Sigmoid(z) a = Softmax<axis=1>(z) m = Mul(p, a) y = ReduceSum(m, axis1)",
        f"p = Sigmoid(z) {MASK} y = Mul(p, m)",
        f"p = Sigmoid(z) {MASK} y = Where(b, p, low)",
    ],
)
def test_the_binary_loss_is_that_of_the_probabilities(nodes, from_logits):
    target = f32((noise(*output_of(nodes).shape) > 0) & (output_of(nodes) > 1e-6))

    def loss_at(w):
        p = output_of(nodes, 18, w)
        return -np.log(np.where(target > 0, p, 1 - p)).mean()

    loss = taut.BinaryCrossEntropy("y", from_logits=from_logits)
    assert_follows(step(model_of(nodes), loss, {"target": target}), loss_at)


@pytest.mark.parametrize(
    ("dtype", "is_stored"), [(np.float32, False), (np.int64, False), (np.float32, True)]
)
def test_numbers_may_or_may_not_be_a_mask_so_the_user_has_to_say(dtype, is_stored):
    inputs, weights, mask = {"x": X}, {"w": W}, noise(4, 5, 6) > 0
    (weights if is_stored else inputs)["mask"] = mask.astype(dtype)
    body = "z = MatMul(x, w) p = Sigmoid(z) m = Cast<to=1>(mask) y = Mul(p, m)"
    model, batch = build(body, inputs, {"y": X @ W}, weights), inputs | {"target": 0 * X @ W}
    with pytest.raises(taut.InputError, match="from_logits"):
        step(model, taut.BinaryCrossEntropy("y"), batch)
    result = step(model, taut.BinaryCrossEntropy("y", from_logits=False), batch)
    assert result["loss"] == pytest.approx((np.logaddexp(0, X @ W) * mask).mean(), 1e-5)


def test_a_saturated_sigmoid_still_learns():
    loss, batch = taut.BinaryCrossEntropy("y"), {"target": f32(X @ W < 0)}
    actual = step(model_of("y = Sigmoid(z)", weight=100 * W), loss, batch)
    assert actual["loss"] == pytest.approx(abs(100 * X @ W).mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("nodes", "from_logits"),
    [
        ("y = Softmax(z)", None),
        ("y = Softmax(z)", True),
        ("y = Softmax(z)", False),
        ("y = LogSoftmax(z)", None),
        ("y = Identity(z)", None),
    ],
)
def test_ctc_takes_probabilities_their_logarithms_or_logits(nodes, from_logits):
    targets = np.int64([[1, 2], [2, 2], [2, 1], [1, 1]])

    def loss_at(w):
        scores = log_softmax(np.float64(X) @ w)
        each = [
            paths_by_labels(x[:3], 0)[*labels] for x, labels in zip(scores, targets, strict=True)
        ]
        return -np.mean([total_of(paths) for paths in each]) / 2

    options = {} if from_logits is None else {"from_logits": from_logits}
    loss = taut.CTC("y", target_lengths=None, batch_major=True, **options)
    batch = {"targets": targets, "input_lengths": np.full(4, 3)}
    assert_follows(step(model_of(nodes), loss, batch), loss_at)


def test_the_command_needs_no_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model_of("y = Softmax(z)"))
    p = output_of("y = Softmax(z)")
    np.savez("data.npz", x=X, labels=labels_for(p))
    report = run_json("train model.onnx --data data.npz --loss cross-entropy -o out.onnx")
    assert report["epochs"][0]["loss"] == pytest.approx(surprise(p, labels_for(p)), rel=1e-5)
