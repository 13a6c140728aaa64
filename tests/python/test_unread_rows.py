"""A model that reads few positions of its last layers computes only those, and gets the same."""

import numpy as np
import pytest

import taut
from small_models import run_onnxruntime
from text_models import assert_matches, build, noise

BLOCK = """ratio = Constant<value_float=0.25>() on = Constant<value=bool {{{drops}}}>()
    h = MatMul(x, w0) t = Transpose<perm=[0,2,1]>(h) s = MatMul(h, t) p = Softmax(s)
    a = MatMul(p, h) r = Add(a, table) n = LayerNormalization(r, gain) u = MatMul(n, w1)
    g = Gelu(u) d = MatMul(g, w2) thin = Dropout(d, ratio, on) z = Add(thin, n)
    from = Constant<value_ints=[{start}]>() to = Constant<value_ints=[{stop}]>()
    axis = Constant<value_ints=[{axis}]>() y = Slice(z, from, to, axis)"""
WEIGHTS = {
    "w0": noise(5, 6),
    "table": noise(8, 6),
    "gain": noise(6),
    "w1": noise(6, 64) / 4,
    "w2": noise(64, 6) / 4,
}
GRADIENTS = [f"Gradient___{name}" for name in WEIGHTS]


@pytest.mark.parametrize("drops", [0, 1])
@pytest.mark.parametrize(
    ("batch", "axis", "start", "stop", "skips"),
    [
        (4, 1, 0, 1, True),
        (4, 1, 7, 8, True),
        (1, 1, 2, 5, True),
        (4, 0, 1, 3, True),
        (4, 1, 0, 7, False),
        (4, 2, 0, 2, False),
    ],
)
def test_results_and_gradients_are_those_of_the_whole(batch, axis, start, stop, skips, drops):
    x = noise(batch, 8, 5)
    target = np.take(noise(batch, 8, 6), range(start, stop), axis)
    body = BLOCK.format(axis=axis, start=start, stop=stop, drops=drops)
    model, data = build(body, {"x": x}, {"y": target}, WEIGHTS, 20), {"x": x, "target": target}

    def open_trainer(*fetch):
        return taut.Trainer(model, taut.MeanSquaredError("y"), fetch=["y", *GRADIENTS, *fetch])

    # What is fetched is needed whole.
    lean, whole = open_trainer(), open_trainer("z")
    assert (lean.plan(data).flops < 0.65 * whole.plan(data).flops) == skips
    results = lean.step(data)
    assert_matches(whole.step(data), results, 1e-5)
    if not drops:
        assert_matches(results, run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("name", ["u", "n", "Gradient___u", "Gradient___z"])
def test_a_value_on_the_way_can_still_be_fetched(name):
    x, target = noise(4, 8, 5), noise(4, 1, 6)
    model = build(
        BLOCK.format(axis=1, start=3, stop=4, drops=0), {"x": x}, {"y": target}, WEIGHTS, 20
    )
    lean, whole = (
        taut.Trainer(model, taut.MeanSquaredError("y"), fetch=[name, *GRADIENTS, *more]).step(
            {"x": x, "target": target}
        )
        for more in ([], ["z"])
    )
    assert_matches(whole, lean, 1e-5)


@pytest.mark.parametrize("index", [0, -1])
def test_a_position_may_be_picked_by_a_gather(index):
    x, target = noise(4, 8, 5), noise(4, 6)
    body = BLOCK.format(axis=1, start=0, stop=1, drops=0).replace("y = Slice", "unused = Slice")
    body += f" index = Constant<value=int64 {{{index}}}>() y = Gather<axis=1>(z, index)"
    model, data = build(body, {"x": x}, {"y": target}, WEIGHTS, 20), {"x": x, "target": target}
    lean, whole = (
        taut.Trainer(model, taut.MeanSquaredError("y"), fetch=["y", *GRADIENTS, *more])
        for more in ([], ["z"])
    )
    assert lean.plan(data).flops < 0.4 * whole.plan(data).flops
    assert_matches(whole.step(data), lean.step(data), 1e-5)
