"""Rewrites that find one op in several, against onnxruntime on the graph as it is written."""

import numpy as np
import onnx
import pytest

import taut
from small_models import run_onnxruntime
from text_models import assert_matches, build, f32, noise

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "root2": 2**0.5,
    "linear": (2 / np.pi) ** 0.5,
    "cubic": 0.044715,
    "close": 0.0448,
    "eps": 1e-3,
    "power": -0.5,
}
CONSTANTS = "last = Constant<value_ints=[-1]>() first = Constant<value_ints=[0]>()" + "".join(
    f" {name} = Constant<value_float={value:.9f}>()" for name, value in NUMBERS.items()
)


def assert_like_onnxruntime(body, weights, shape):
    """y, and the loss's slope along a random direction of each weight. Returns a compiler."""
    outputs = {"y": noise(*shape)}
    model = build(f"{CONSTANTS} {body}", {}, outputs, weights)
    as_function = build(f"{CONSTANTS} {body}", weights, outputs)
    batch = {"target": outputs["y"]}

    def trainer():
        fetch = ["y", *(f"Gradient___{name}" for name in weights)]
        return taut.Trainer(model, taut.MeanSquaredError("y"), train=weights, fetch=fetch)

    def loss(name, change):
        y = run_onnxruntime(as_function, weights | {name: weights[name] + change})["y"]
        return np.mean((np.float64(y) - batch["target"]) ** 2)

    results = trainer().step(batch)
    assert_matches(results, run_onnxruntime(as_function, weights), 1e-5)
    for name in weights:
        gradient = results[f"Gradient___{name}"]
        change = f32(3e-3 * np.sign(gradient) * np.abs(noise(*gradient.shape)))
        slope = (loss(name, change) - loss(name, -change)) / 2
        np.testing.assert_allclose(np.sum(gradient * change), slope, 3e-3, err_msg=name)
    return lambda: trainer().plan(batch)


ERF = "d = Div(x, root2) e = Erf(d) g = Add(e, one)"
TANH = "k = Mul(cubic, c) s = Add(x, k) u = Mul(s, linear) t = Tanh(u) g = Add(one, t)"
HALF_FIRST = "h = Mul(half, x) y = Mul(h, g)"
GELU = {
    "erf, the half last": (f"{ERF} p = Mul(x, g) y = Mul(p, half)", "gelu"),
    "erf, half the gate": (f"{ERF} h = Mul(half, g) y = Mul(x, h)", "gelu"),
    "erf, half of x": (f"{ERF} {HALF_FIRST}", "gelu"),
    "erf, scaled": (f"{ERF} p = Mul(x, g) y = Mul(p, three)", "gelu"),
    "tanh, a power": (f"c = Pow(x, three) {TANH} {HALF_FIRST}", "gelu_tanh"),
    "tanh, products": (f"q = Mul(x, x) c = Mul(q, x) {TANH} {HALF_FIRST}", "gelu_tanh"),
    "another constant": (f"c = Pow(x, three) {TANH.replace('cubic', 'close')} {HALF_FIRST}", None),
    "a square": (f"c = Pow(x, two) {TANH} {HALF_FIRST}", None),
    "another width": (f"{ERF.replace('root2', 'two')} {HALF_FIRST}", None),
    "another offset": (f"{ERF.replace('one', 'two')} {HALF_FIRST}", None),
    "the gate of another value": (f"{ERF} n = Sin(x) h = Mul(half, n) y = Mul(h, g)", None),
}


@pytest.mark.parametrize(("body", "expected"), GELU.values(), ids=GELU)
def test_gelu(body, expected, ops_after):
    compile = assert_like_onnxruntime(body, {"x": 3 * noise(5, 37)}, (5, 37))
    found = set(ops_after("find_gelu", compile)) & {"gelu", "gelu_tanh", "erf", "tanh"}
    assert found == {expected} if expected else found in ({"erf"}, {"tanh"})


CENTRED = "m = ReduceMean(x, last) c = Sub(x, m)"
PADDED = "q = Pow(c, two) v = ReduceMean(q, last) p = Add(v, eps)"
DIVIDED = f"{PADDED} s = Sqrt(p) n = Div(c, s)"
AFFINE = "a = Mul(n, scale) y = Add(bias, a)"
NORMS = {
    "layer": (f"{CENTRED} {DIVIDED} {AFFINE}", 1, False),
    "rms": (f"c = Identity(x) {DIVIDED} {AFFINE}", 1, False),
    "a reciprocal": (
        f"c = Identity(x) {PADDED} s = Sqrt(p) r = Reciprocal(s) n = Mul(c, r) {AFFINE}",
        1,
        False,
    ),
    "a power": (f"{CENTRED} {PADDED} r = Pow(p, power) n = Mul(r, c) {AFFINE}", 1, False),
    "the bias first": (f"{CENTRED} {DIVIDED} a = Add(n, bias) y = Mul(a, scale)", 1, True),
    "read twice": (
        f"{CENTRED} {DIVIDED} a = Mul(n, scale) b = Add(a, bias) y = Sub(b, n)",
        1,
        True,
    ),
    "centred on another axis": (f"{CENTRED.replace('last', 'first')} {DIVIDED} {AFFINE}", 1, False),
    "another axis": (f"{CENTRED} {DIVIDED.replace('last', 'first')} {AFFINE}", 0, True),
    "a sum": (f"{CENTRED} {DIVIDED.replace('Mean', 'Sum')} {AFFINE}", 0, True),
    "another numerator": (f"{CENTRED} {PADDED} s = Sqrt(p) n = Div(x, s) {AFFINE}", 0, True),
    "epsilon outside the root": (
        f"""{CENTRED} q = Mul(c, c) v = ReduceMean(q, last) r = Sqrt(v) s = Add(r, eps)
            n = Div(c, s) {AFFINE}""",
        0,
        True,
    ),
}


@pytest.mark.parametrize(("body", "norms", "keeps_scale"), NORMS.values(), ids=NORMS)
def test_norms(body, norms, keeps_scale, ops_after):
    weights = {"x": 1 + noise(3, 4, 19), "scale": 2 + noise(19), "bias": noise(19)[::-1].copy()}
    ops = ops_after("find_norms", assert_like_onnxruntime(body, weights, (3, 4, 19)))
    assert ops.count("layer_norm") + ops.count("rms_norm") == norms
    assert (ops.count("mul") > 1) == keeps_scale  # The loss has one.


def band(offset, keys=70):
    return np.tril(np.ones((60, keys), bool), offset)


ONE_HOLE = band(0) & (np.arange(60 * 70).reshape(60, 70) != 55 * 70 + 3)
MASKS = {
    "causal": (np.where(band(0), 0, -np.inf), True),
    "with a past": (np.where(band(10), 0, np.finfo(np.float32).min), True),
    "for each head": (np.where([band(0), band(0)], 0, -np.inf), True),
    "heads that differ": (np.where([band(0), band(1)], 0, -np.inf), True),
    "a window": (np.where(band(0) & ~band(-9), 0, -np.inf), True),
    "one hole": (np.where(ONE_HOLE, 0, -np.inf), False),
    "a mild penalty": (np.where(band(0), 0, -4), True),
    "a bias where it is seen": (np.where(band(0), noise(60, 70), -np.inf), False),
}


@pytest.mark.parametrize(("mask", "is_dropped"), MASKS.values(), ids=MASKS)
def test_a_constant_causal_mask_leaves_the_program(mask, is_dropped, graph_after):
    values = ",".join(f"{x:.9e}" for x in mask.ravel())
    body = f"""mask = Constant<value=float{list(mask.shape)} {{{values}}}>()
        s = MatMul(q, k) a = Add(s, mask) p = Softmax(a) y = MatMul(p, v)"""
    weights = {"q": noise(2, 60, 5), "k": 2 * noise(2, 5, 70), "v": noise(2, 70, 3)}
    graph = graph_after("fuse_attention", assert_like_onnxruntime(body, weights, (2, 60, 3)))
    assert f" bias={str(not is_dropped).lower()}" in graph


LINEAR = "m = MatMul(x, w) b = Add(m, bias)"
EPILOGUES = {
    "a bias": f"{LINEAR} y = Identity(b)",
    "an activation": f"{LINEAR} y = Tanh(b)",
    "a residual": f"{LINEAR} s = Sigmoid(b) y = Add(s, x)",
    "two results": f"{LINEAR} s = Sigmoid(b) t = MatMul(s, w) y = Mul(t, b)",
    "two products": f"{LINEAR} t = Transpose(w) n = MatMul(x, t) y = Mul(b, n)",
    "turned first": f"{LINEAR} t = Transpose<perm=[0,2,1]>(b) s = Tanh(t) y = Mul(s, b)",
    "after a reduction": f"{LINEAR} r = ReduceMean(b, last) y = Mul(b, r)",
}


@pytest.mark.parametrize("body", EPILOGUES.values(), ids=EPILOGUES)
def test_epilogues(body, ops_after):
    weights = {"x": noise(3, 70, 70), "w": noise(70, 70) / 4, "bias": noise(70)}
    assert "fused" in ops_after(
        "fuse_epilogues", assert_like_onnxruntime(body, weights, (3, 70, 70))
    )


CONV = "c = Conv<pads=[1,1,1,1]>(x, w, b)"
NORMED = "n = BatchNormalization(c, scale, b, mean, variance)"
FOLDING = {
    "after a convolution": (f"{CONV} {NORMED} y = Relu(n)", True),
    "with no bias": (f"{CONV.replace(', b)', ')')} {NORMED} y = Relu(n)", True),
    "after an activation": (
        f"r = Conv<pads=[1,1,1,1]>(x, w) c = Relu(r) {NORMED} y = Neg(n)",
        False,
    ),
    "read twice": (f"{CONV} {NORMED} y = Add(n, c)", False),
    "a factor for each pixel": (f"{CONV} y = Mul(c, pixels)", False),
    "a factor from the input": (f"{CONV} g = GlobalMaxPool(x) y = Mul(c, g)", False),
}


@pytest.mark.parametrize(("body", "is_folded"), FOLDING.values(), ids=FOLDING)
def test_batch_norm_is_folded_for_inference(body, is_folded, ops_after):
    inputs = {"x": noise(2, 32, 12, 12)}
    weights = {"w": noise(32, 32, 3, 3) / 9, "b": noise(32), "pixels": noise(12, 12)}
    weights |= {"scale": 1 - noise(32), "mean": noise(32) / 2, "variance": 2 + noise(32)}
    model = build(body, inputs, {"y": inputs["x"]}, weights)
    assert_matches(taut.Predictor(model).run(inputs), run_onnxruntime(model, inputs))
    ops = ops_after("prepare_weights", lambda: taut.Predictor(model).plan(inputs))
    assert ("mul" not in ops) == is_folded


def test_packed_weights_serve_every_shape_and_every_reader():
    weights = {"w": noise(100, 130), "v": noise(100, 130)[::-1].copy()}
    body = """m = MatMul(x, w) t = Transpose(w) n = MatMul(m, t) y = MatMul(n, v)
              row = Constant<value_ints=[3]>() r = Gather(v, row) z = Add(y, r)"""
    model = onnx.load_from_string(build(body, {"x": noise(1, 100)}, {"z": noise(1, 130)}, weights))
    for tensor in (model.graph.input[0], model.graph.output[0]):
        tensor.type.tensor_type.shape.dim[0].dim_param = "rows"
    predictor = taut.Predictor(model.SerializeToString())
    for rows in (1, 200, 7, 1):
        x, (w, v) = noise(rows, 100) / 100, weights.values()
        assert_matches(predictor.run({"x": x}), {"z": np.float64(x) @ w @ w.T @ v + v[3]})
