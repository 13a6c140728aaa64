"""Valid models in which one feature of the importer or of a pass meets another."""

from functools import partial

import numpy as np
import onnx.parser
import pytest

import taut
from budgets import with_overhead
from small_models import assert_close, run_onnxruntime
from text_models import build, f32, noise

TOTAL = " loss = ReduceSum<keepdims=0>(y)"
KEEP = {"keep": np.array([0, 1, 0, 1], bool)}


def trainer_of(body, inputs, weights, **options):
    model = build(body, inputs, {"loss": f32(0)}, weights)
    return taut.Trainer(model, optimizer=taut.SGD(lr=0), **options)


def assert_runs_as_onnxruntime(body, inputs, outputs, weights):
    model = build(body, inputs, outputs, weights)
    actual = taut.Predictor(model).run(inputs)
    for name, y in run_onnxruntime(model, inputs).items():
        assert_close(actual[name], y)


def test_a_length_survives_a_cast_that_training_widens():
    body = """c = Compress(x, keep) h = Cast<to=10>(c) m = ReduceMean<keepdims=0>(h)
        p = Mul(m, w) y = Cast<to=1>(p)"""
    inputs = KEEP | {"x": np.int64([100, 2, 100, 4])}
    assert trainer_of(body + TOTAL, inputs, {"w": np.float16([1])}).step(inputs)["loss"] == 3


@pytest.mark.parametrize("to", [1, 10], ids=["f32", "f16"])
def test_a_length_survives_a_cast_of_quantised_integers(to):
    body = f"""q = QuantizeLinear(w, scale) c = Compress(q, keep) h = Cast<to={to}>(c)
        p = Mul(h, one) y = Cast<to=1>(p) {TOTAL}"""
    weights = {"w": f32([100, 2, 100, 4]), "scale": f32(1)}
    weights["one"] = np.ones(1, onnx.helper.tensor_dtype_to_np_dtype(to))
    result = trainer_of(body, KEEP, weights, fetch=["Gradient___w"]).step(KEEP)
    assert result["loss"] == 6
    assert_close(result["Gradient___w"], [0, 1, 0, 1])


def step_of_batch_norm(way, shape):
    body = f"""axes = Constant<value_ints=[0]>() end = Constant<value_ints=[1]>()
        m = {way.format("mean")} v = {way.format("variance")}
        y, a, b = BatchNormalization<training_mode=1>(x, scale, bias, m, v)"""
    weights = {"scale": f32([1]), "bias": f32([0.5])}
    weights |= {"mean": f32(np.zeros(shape)), "variance": f32(np.ones(shape))}
    inputs = {"x": f32([[4], [6]])}
    trainer = trainer_of(body + TOTAL, inputs, weights)
    trainer.step(inputs)
    return trainer.weights


@pytest.mark.parametrize(("way", "shape"), [("Cast<to=11>({})", 1), ("Squeeze({}, axes)", (1, 1))])
def test_statistics_are_updated_through_a_cast_or_a_reshape(way, shape):
    weights = step_of_batch_norm(way, shape)
    assert_close([weights["mean"].item(), weights["variance"].item()], [0.5, 1.1])


def test_a_slice_of_a_statistic_is_refused():
    with pytest.raises(taut.UnsupportedError, match='"mean" cannot be updated'):
        step_of_batch_norm("Slice({}, axes, end)", 2)


def test_a_slice_of_a_statistic_is_refused_inside_a_function():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        main (float[2,1] x) => (float loss)
            <float[1] w = {1}, float[2] mean = {0, 0}, float[1] variance = {1}> {
            y = local.Norm(x, w, mean, variance) loss = ReduceSum<keepdims=0>(y) }
        <domain: "local", opset_import: ["": 18]>
        Norm (x, w, means, v) => (y) {
            start = Constant<value_ints=[0]>() end = Constant<value_ints=[1]>()
            m = Slice(means, start, end)
            y, a, b = BatchNormalization<training_mode=1>(x, w, w, m, v) }""")
    with pytest.raises(taut.UnsupportedError, match='"mean" cannot be updated'):
        taut.Trainer(model.SerializeToString()).step({"x": f32([[4], [6]])})


def test_a_constant_row_gives_mean_variance_normalization_a_finite_gradient():
    body = "z = Mul(x, w) y = MeanVarianceNormalization<axes=[1]>(z)" + TOTAL
    inputs = {"x": f32([[0, 0], [1, 2]])}
    result = trainer_of(body, inputs, {"w": f32([1, 2])}, fetch=["Gradient___w"]).step(inputs)
    assert_close(result["Gradient___w"], [0, 0])


def test_two_heads_may_label_each_other():
    body = """a = MatMul(x, wa) b = MatMul(x, wb)
        best_a = ArgMax<axis=1, keepdims=0>(a) best_b = ArgMax<axis=1, keepdims=0>(b)
        ea = SoftmaxCrossEntropyLoss(a, best_b) eb = SoftmaxCrossEntropyLoss(b, best_a)
        loss = Add(ea, eb)"""
    weights = {"wa": noise(8, 1024), "wb": noise(8, 1024)[::-1].copy()}
    assert_runs_as_onnxruntime(body, {"x": noise(4, 8)}, {"loss": f32(0)}, weights)


def test_a_mask_in_a_branch_that_is_not_taken_is_not_checked():
    body = """y = If<then_branch = masked () => (float[2,6,3] a) {
            seen = Gather(table, rows) s = MatMul(q, k) t = Where(seen, s, hidden) p = Softmax(t)
            a = MatMul(p, v) },
        else_branch = plain () => (float[2,6,3] b) { u = MatMul(q, k) b = MatMul(u, v) }>(masks)"""
    inputs = {"q": noise(2, 6, 4), "k": noise(2, 4, 7), "v": noise(2, 7, 3)}
    inputs["masks"] = np.array(False)
    weights = {"rows": np.arange(6), "table": np.ones((2, 7), bool), "hidden": f32(-np.inf)}
    assert_runs_as_onnxruntime(body, inputs, {"y": noise(2, 6, 3)}, weights)


def test_attention_keeps_factors_whose_product_would_underflow():
    body = "a = Mul(q, tiny) b = Mul(k, tiny) s = MatMul(a, b) p = Softmax(s) y = MatMul(p, v)"
    q, k, v = noise(6, 4), noise(4, 7), noise(7, 3)
    inputs = {"q": q * 1e20, "k": k * 1e20, "v": v}
    model = build("tiny = Constant<value_float=1e-20>()" + body, inputs, {"y": noise(6, 3)})
    odds = np.exp(q @ k)
    assert_close(taut.Predictor(model).run(inputs)["y"], odds / odds.sum(1, keepdims=True) @ v)


def test_slicing_the_batch_visits_each_term_of_the_loss_once():
    """There are 2^20 ways from this loss to its sum."""
    body = """h = MatMul(x, up) g = Tanh(h) o = MatMul(g, down) e = Mul(o, o)
        s0 = ReduceSum<keepdims=0>(e) c = Constant<value_float=0.01>()"""
    for i in range(20):
        body += f" d{i} = Sub(s0, s{i}) m{i} = Mul(d{i}, c) s{i + 1} = Add(s{i}, m{i})"
    inputs, weights = {"x": noise(512, 8)}, {"up": noise(8, 512), "down": noise(512, 4)}
    make = partial(trainer_of, body + " loss = Identity(s20)", inputs, weights, threads=1)
    tight, free = make(memory=with_overhead(make, inputs, 600_000)), make()
    assert "the batch" in "".join(tight.plan(inputs).savings)
    assert_close(tight.step(inputs)["loss"], free.step(inputs)["loss"])


def test_sequences_and_optionals_stay_apart_in_a_graph_whose_nodes_share_ops():
    body = "h0 = Identity(x)" + "".join(f" h{i + 1} = Tanh(h{i})" for i in range(100))
    body += """ floats = SequenceConstruct(h100) absent = Optional<type=float[2]>()
        has = OptionalHasElement(absent) y = ConcatFromSequence<axis=0>(floats)"""
    outputs = {"has": np.array(False), "y": noise(2)}
    assert_runs_as_onnxruntime(body, {"x": noise(2)}, outputs, {})
