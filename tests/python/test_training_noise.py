"""Regularisers that PyTorch exports as plain random numbers are off in evaluation."""

import numpy as np
import onnx
import pytest

import taut
from small_models import assert_close, run_onnxruntime

X = np.random.default_rng(0).normal(size=(64, 3, 4)).astype(np.float32)
BATCH = {"x": X, "target": X}
NUMBERS = {"zero": 0, "one": 1, "tenth": 0.1, "half": 0.5, "keep": 0.75, "rate": 0.25}
# Those of alpha dropout at that rate, from a file that PyTorch wrote.
NUMBERS |= {"gain": 0.86725795, "span": 1.5247256, "shift": 0.3811814}
PER_SAMPLE = "u = RandomUniform<shape=[64,1,1]>()"
KEPT = "below = Less(u, keep) kept = Cast<to=1>(below)"
TRAINING = "on = Constant<value=bool {1}>() unused = Dropout(x, rate, on)"
EVALUATING = "off = Constant<value=bool {0}>() unused = Dropout(x, rate, off)"


def model_of(body, producer="pytorch", graph="main"):
    """The body makes y of h, which is x with a weight."""
    numbers = " ".join(f"{k} = Constant<value=float {{{x}}}>()" for k, x in NUMBERS.items())
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        {graph} (float[64,3,4] x) => (float[64,3,4] y)
            <float[4] w = {{1, 1, 1, 1}}, float[1] sigma = {{0.5}}, float[1] exp = {{0.5}}> {{
            {numbers} h = Mul(x, w) {body}
        }}""")
    model.producer_name = producer
    return model.SerializeToString()


ADDED = "n = RandomNormalLike(h) small = Mul(n, tenth) y = Add(h, small)"
IN_PROPORTION = "n = RandomNormalLike(h) a = Abs(h) small = Mul(n, a) y = Add(h, small)"
UNIFORM = "u = RandomUniformLike(h) n = Sub(u, half) y = Sub(h, n)"
FACTOR = "n = RandomNormalLike<scale=0.2>(h) f = Add(one, n) y = Mul(h, f)"
LAYER = """eye = Constant<value=float[4,4] {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}>()
    y = MatMul(noisy, eye)"""
BEFORE_A_LAYER = f"{ADDED.replace('y =', 'noisy =')} {LAYER}"
UNSCALED = f"{PER_SAMPLE} {KEPT} y = Mul(h, kept)"
SAMPLED = "std = Exp(h) n = RandomNormalLike(std) spread = Mul(n, std) y = Add(h, spread)"

REGULARISERS = {
    "timm and torchvision": f"{PER_SAMPLE} {KEPT} mask = Div(kept, keep) y = Mul(h, mask)",
    "transformers": f"""{PER_SAMPLE} s = Add(u, keep) kept = Floor(s)
        large = Div(h, keep) y = Mul(large, kept)""",
    "scaled last": f"{PER_SAMPLE} {KEPT} some = Mul(kept, h) y = Div(some, keep)",
    "Bernoulli": """shape = Constant<value_ints=[64,3,1]>() p = Expand(keep, shape)
        kept = Bernoulli(p) mask = Div(kept, keep) y = Mul(mask, h)""",
    "masked_fill": """u = RandomUniformLike(h) gone = Less(u, rate) some = Where(gone, zero, h)
        y = Div(some, keep)""",
    "complement": """u = RandomUniformLike(h) above = Greater(u, rate) kept = Cast<to=1>(above)
        left = Sub(one, rate) mask = Div(kept, left) y = Mul(h, mask)""",
    "alpha dropout": f"""u = RandomUniformLike(h) {KEPT} a = Sub(kept, one) b = Mul(a, span)
        c = Add(b, shift) d = Mul(kept, gain) e = Mul(h, d) y = Add(e, c)""",
    "noise before a layer": BEFORE_A_LAYER,
    "added noise, while training": f"{TRAINING} {ADDED}",
    "uniform noise, while training": f"{TRAINING} {UNIFORM}",
    "a noisy factor, while training": f"{TRAINING} {FACTOR}",
    "noise in proportion, while training": f"{TRAINING} {IN_PROPORTION}",
    "an unscaled mask, while training": f"{TRAINING} {UNSCALED}",
}
OWN_RANDOMNESS = {
    "a VAE": SAMPLED,
    "a VAE, while training": f"{TRAINING} {SAMPLED}",
    "noise in proportion": IN_PROPORTION,
    "added noise": ADDED,
    "uniform noise": UNIFORM,
    "a noisy factor": FACTOR,
    "noise of a learned size before a layer": BEFORE_A_LAYER.replace("tenth", "sigma"),
    "noise before a layer, while evaluating": f"{EVALUATING} {BEFORE_A_LAYER}",
    "noise of a learned size": ADDED.replace("tenth", "sigma"),
    "a policy whose exp was folded, while training": f"{TRAINING} {ADDED.replace('tenth', 'exp')}",
    "added noise, while evaluating": f"{EVALUATING} {ADDED}",
    "an unscaled mask": UNSCALED,
    "spikes": "p = Sigmoid(h) spikes = Bernoulli(p) y = Mul(h, spikes)",
    "the start of a sampler": """z = RandomNormal<shape=[64,3,4]>() v = Mul(z, h) t = Tanh(v)
        y = Add(z, t)""",
}


def check_evaluation(model, expected, folder):
    trainer = taut.Trainer(model, taut.MeanSquaredError("y"), taut.SGD(lr=0), fetch=["y"])
    assert abs(trainer.step(BATCH)["y"] - expected).max() > 0.1
    assert_close(trainer.evaluate(BATCH)["y"], expected)
    assert_close(taut.Predictor(model).run(BATCH)["y"], expected)
    trainer.export(folder / "tuned.onnx")
    assert_close(run_onnxruntime(folder / "tuned.onnx", {"x": X})["y"], expected)
    ops = {node.op_type for node in onnx.load(folder / "tuned.onnx").graph.node}
    assert not [op for op in ops if op.startswith(("Random", "Bernoulli"))]


@pytest.mark.parametrize("name", REGULARISERS)
def test_a_regulariser_is_on_in_steps_and_off_in_evaluation(name, tmp_path):
    check_evaluation(model_of(REGULARISERS[name]), X, tmp_path)


def test_rrelu_has_its_mean_slope_in_evaluation(tmp_path):
    body = "slope = RandomUniformLike<low=0.1, high=0.4>(h) y = PRelu(h, slope)"
    check_evaluation(model_of(body), np.where(X > 0, X, X / 4), tmp_path)


def test_factors_around_stochastic_depth_stay(tmp_path):
    body = f"""a = Mul(h, half) {PER_SAMPLE} {KEPT} mask = Div(kept, keep) b = Mul(a, mask)
        c = Mul(b, tenth) y = Add(c, h)"""
    check_evaluation(model_of(body), 1.05 * X, tmp_path)


@pytest.mark.parametrize("name", OWN_RANDOMNESS)
def test_what_a_model_draws_in_evaluation_stays(name, tmp_path):
    model = model_of(OWN_RANDOMNESS[name])
    taut.Trainer(model, taut.MeanSquaredError("y")).export(tmp_path / "tuned.onnx")
    for predictor in map(taut.Predictor, (model, tmp_path / "tuned.onnx")):
        assert (predictor.run(BATCH)["y"] != predictor.run(BATCH)["y"]).any()


def test_a_file_of_another_writer_is_taken_as_it_is():
    predictor = taut.Predictor(model_of(REGULARISERS["scaled last"], producer="by hand"))
    assert (predictor.run(BATCH)["y"] != X).any()


def test_a_quantiser_does_not_hide_that_pytorch_wrote_the_file():
    model = model_of(REGULARISERS["scaled last"], "onnx.quantize", "main_graph")
    assert_close(taut.Predictor(model).run(BATCH)["y"], X)


def test_a_statistic_that_each_sample_has_a_copy_of_follows_their_mean():
    """That is how TorchScript writes an InstanceNorm with running statistics."""
    copies = " ".join(f"{name}s = Tile({name}, count)" for name in ("w", "b", "mean", "variance"))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        main (float[64,3,4] x) => (float[64,3,4] y)
            <float[3] w = {{1, 1, 1}}, float[3] b = {{0, 0, 0}},
             float[3] mean = {{0, 0, 0}}, float[3] variance = {{1, 1, 1}}> {{
            count = Constant<value_ints=[64]>() {copies}
            flat = Constant<value_ints=[1,192,4]>() row = Reshape(x, flat)
            n, m, v, bm, bv = BatchNormalization<momentum=0.5>(row, ws, bs, means, variances)
            shape = Shape(x) y = Reshape(n, shape)
        }}""")
    loss = taut.MeanSquaredError("y")
    trainer = taut.Trainer(model.SerializeToString(), loss, taut.SGD(lr=0), fetch=["y"])
    trainer.step(BATCH)
    mean, variance = X.mean((0, 2)) / 2, (1 + X.var(2, ddof=1).mean(0)) / 2
    expected = (X - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    assert_close(trainer.evaluate(BATCH)["y"], expected)
