"""Extreme values and control flow on random shapes, against onnx.reference and slopes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import taut
from finite_differences import assert_slopes, probed_trainer
from text_models import build


def power_of_zero(rng, x):
    bases = x * (rng.random(x.shape) < 0.5)
    return "y = Pow(x, e)", {"x": bases, "e": np.float64(rng.integers(2, 5, x.shape[-1]))}


def saturated(rng, x):
    op = rng.choice(["Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "Softmax"])
    return f"y = {op}(x)", {"x": np.sign(x) * rng.uniform(20, 200, x.shape)}


def unselected(rng, x):
    is_x = rng.random(x.shape) < 0.5
    other = np.where(is_x, rng.choice([np.nan, np.inf, -np.inf], x.shape), 1.0)
    return "bad = Add(x, other) y = Where(is_x, x, bad)", {"other": other, "is_x": is_x}


def all_ignored(rng, x):
    op = rng.choice(["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
    ignored, how = rng.choice([-100, -1, 0]), rng.choice(["sum", "none"])
    labels = np.full((x.shape[0], *x.shape[2:]), ignored)
    return f'y = {op}<ignore_index={ignored}, reduction="{how}">(x, labels)', {"labels": labels}


def nested_branches(rng, x):
    def branch(depth, path):
        name = f"y{path}"
        if depth == 0:
            return f"{name} = {rng.choice(['Tanh', 'Sin', 'Neg'])}(x)"
        then, other = (
            f"g{path}{side} () => (double{list(x.shape)} {name}{side}) "
            f"{{ {branch(depth - 1, path + side)} }}"
            for side in "ab"
        )
        return f"{name} = If<then_branch = {then}, else_branch = {other}>(c{depth})"

    depth = rng.integers(2, 4)
    return branch(depth, ""), {f"c{i + 1}": np.array(rng.random() < 0.5) for i in range(depth)}


def no_trips(rng, x):
    kind = f"double{list(x.shape)}"
    body = f"""y = Loop<body = b (int64 i, bool c, {kind} h) => (bool d, {kind} g) {{
        d = Identity(c) g = Mul(h, x) }}>(trips, go, x)"""
    go = rng.random() < 0.5
    return body, {"trips": np.array(0 if go else rng.integers(1, 4)), "go": np.array(go)}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "kind", [power_of_zero, saturated, unselected, all_ignored, nested_branches, no_trips]
)
def test_values_and_gradients(kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(rng.integers(1, 5, rng.integers(2, 5)))
    body, given = kind(rng, x)
    x = given.pop("x", x)
    (expected,) = ReferenceEvaluator(build(body, {"x": x}, {"y": x}, given)).run(None, {"x": x})
    model = build(body, {"x": x}, {"y": np.asarray(expected)}, given)
    np.testing.assert_allclose(taut.Predictor(model).run({"x": x})["y"], expected, 1e-6, 1e-12)

    probes = {"y": rng.standard_normal(np.shape(expected))}
    proto = onnx.ModelProto.FromString(model)
    assert_slopes(probed_trainer(proto, probes, ["x"]).step, {"x": x}, ["x"], rng)
