"""Dropout and the random ops. Seeds are fixed, so no statistical bound here can flake."""

import math

import numpy as np
import pytest

import taut
from layered_models import FUNCTION_HEADER, parse
from small_models import assert_close
from taut.experimental import CompilerOptions

COUNT = 100_000
SETTINGS = """ratio = Constant<value_float=0.25>()
              training = Constant<value=bool {1}>()
           """
DROPOUT = parse(
    f"""dropping (float[N,{COUNT}] x) => (float loss) {{
      {SETTINGS}
      scaled = Mul(x, w)
      y, mask = Dropout(scaled, ratio, training)
      loss = ReduceSum<keepdims=0>(y)
    }}""",
    w=np.full(COUNT, 3, np.float32),
)
ONES = {"x": np.ones((1, COUNT), np.float32)}


def masks(steps=1, **options):
    trainer = taut.Trainer(DROPOUT, fetch=["mask"], **options)
    return trainer.steps([ONES] * steps)["mask"].reshape(steps, COUNT)


def assert_independent(rows):
    correlations = np.corrcoef(np.reshape(rows, (len(rows), -1)))
    assert abs(correlations - np.eye(len(rows))).max() < 5 / math.sqrt(np.size(rows[0]))


def test_dropout_scales_what_it_keeps_and_its_gradient_uses_the_same_mask():
    trainer = taut.Trainer(DROPOUT, fetch=["y", "mask", "Gradient___w"], optimizer=taut.SGD(lr=0))
    results = trainer.step(ONES)
    assert results["mask"].mean() == pytest.approx(0.75, abs=0.005)
    assert_close(results["y"], 4 * results["mask"])
    assert_close(results["Gradient___w"], results["mask"][0] / 0.75)

    for whole in (trainer.evaluate(ONES), taut.Predictor(DROPOUT, fetch=["y"]).run(ONES)):
        assert (whole["y"] == 3).all()
    assert masks(mode="eval").all()


def test_a_mask_depends_on_the_seed_and_the_step_but_not_on_threads():
    np.testing.assert_array_equal(masks(2, seed=5, threads=1), masks(2, seed=5, threads=3))
    assert_independent([*masks(2, seed=5), *masks(2, seed=6)])


def test_no_two_sites_trips_or_micro_batches_share_a_mask():
    size = 4000
    model = parse(
        f"""sites (float[N,{size}] x, bool flag) => (float loss) {{
          a = local.drop(x)
          b = local.drop(x)
          c = If<then_branch = yes () => (float[N,{size}] p) {{ p = local.drop(x) }},
                 else_branch = no () => (float[N,{size}] q) {{ q = Neg(x) }}>(flag)
          trips = Loop<body = trip (int64 i, bool go) => (bool more, float[N,{size}] row) {{
            more = Identity(go)
            row = local.drop(x)
          }}>(two, "")
          total = Sum(a, b, c, trips)
          loss = ReduceSum<keepdims=0>(total)
        }}
        {FUNCTION_HEADER} drop (x) => (y) {{ {SETTINGS} y = Dropout(x, ratio, training) }}""",
        two=2,
    )

    def run(**options):
        trainer = taut.Trainer(
            model,
            fetch=["a", "b", "c", "trips", "Gradient___x"],
            accumulate=2,
            accumulation="sum",
            experimental=CompilerOptions(**options),
        )
        return trainer.step({"x": np.ones((2, size)), "flag": True})

    results = run()
    a, b, c, trips = (results[name].reshape(2, -1, size) for name in ("a", "b", "c", "trips"))
    assert_independent(np.concatenate([a, b, c, trips], axis=1).reshape(-1, size))
    assert_close(results["Gradient___x"], (2 * (a + b + c) + trips.sum(1, keepdims=True))[:, 0])
    for name, value in run(inline_calls=False, outline_threshold=-1).items():
        assert_close(value, results[name])


def draw(node, x=0.0, seed=0, runs=1):
    x = np.float32(x)
    dtype = "int32" if "Multinomial" in node else "float"
    signature = f"(float{list(x.shape) or ''} x) => ({dtype}[A] y)"
    predictor = taut.Predictor(parse(f"draw {signature} {{ y = {node} }}"), seed=seed)
    return [predictor.run({"x": x})["y"] for _ in range(runs)]


def assert_distributed(values, cdf):
    """Kolmogorov and Smirnov's test, at a level of about 0.001."""
    shares = np.array([cdf(value) for value in np.sort(values.ravel())])
    assert abs(shares - np.arange(values.size) / values.size).max() < 2 / math.sqrt(values.size)


def test_the_random_ops_have_their_distributions():
    zeros = np.zeros(COUNT)
    for node in (f"RandomUniform<shape=[{COUNT}], %s>()", "RandomUniformLike<%s>(x)"):
        assert_distributed(draw(node % "low=-1.0, high=3.0", zeros)[0], lambda x: (x + 1) / 4)
    for node in (f"RandomNormal<shape=[{COUNT}], %s>()", "RandomNormalLike<%s>(x)"):
        (values,) = draw(node % "mean=1.0, scale=2.0", zeros)
        assert_distributed(values, lambda x: (1 + math.erf((x - 1) / math.sqrt(8))) / 2)

    (flips,) = draw("Bernoulli(x)", np.tile([0, 0.3, 1], (COUNT, 1)))
    assert flips.mean(axis=0) == pytest.approx([0, 0.3, 1], abs=0.005)
    (picks,) = draw(f"Multinomial<sample_size={COUNT}>(x)", np.log([[1, 3, 6], [8, 1, 1]]))
    shares = [np.bincount(row) / COUNT for row in picks]
    np.testing.assert_allclose(shares, [[0.1, 0.3, 0.6], [0.8, 0.1, 0.1]], atol=0.005)


def test_a_predictor_draws_anew_for_each_run_and_repeats_for_a_seed():
    node = f"RandomUniform<shape=[{COUNT}]>()"
    np.testing.assert_array_equal(draw(node, seed=1, runs=2), draw(node, seed=1, runs=2))
    assert_independent(
        [*draw(node, runs=2), *draw(node, seed=1), *draw(node.replace("<", "<seed=1.0, "))]
    )
