"""Masks as models spell them, which must leave no table of queries and keys in the program.

The oracle is the same graph with its scores fetched, which keeps attention from being fused.
"""

import numpy as np
import pytest

import taut
from budgets import assert_same_steps, minimum_of, savings_of
from small_models import run_onnxruntime
from text_models import assert_matches, build, noise

LOSS = taut.MeanSquaredError("y")
SETUP = """zero = Constant<value_float=0.0>()  one = Constant<value_float=1.0>()  never = Log(zero)
    lowest = Constant<value_float=-3.4028235e38>()  low = Constant<value_float=-10000.0>()
    rate = Constant<value_float=0.25>()  on = Constant<value=bool {1}>()
    i0 = Constant<value_int=0>()  i1 = Constant<value_int=1>()  window = Constant<value_int=20>()
    axis1 = Constant<value_ints=[1]>()  axes12 = Constant<value_ints=[1, 2]>()
    axis2 = Constant<value_ints=[2]>()  axis4 = Constant<value_ints=[4]>()
    length = Shape<start=1>(mask)  n = Squeeze(length)  square = Concat<axis=0>(length, length)
    j = Range(i0, n, i1)  i = Unsqueeze(j, axis1)  causal = LessOrEqual(j, i)
    given = Unsqueeze(mask, axes12)  real = Cast<to=9>(given)  seen = And(causal, real)
    amount = Cast<to=1>(given)  lack = Sub(one, amount)  padding = Mul(lack, lowest)
    twice = Constant<value_ints=[1, 1, 2, 1, 1]>()  heads = Shape(q)
    k5 = Unsqueeze(k, axis2)  kk = Expand(k5, twice)  keys = Reshape(kk, heads)
    v5 = Unsqueeze(v, axis2)  vv = Expand(v5, twice)  values = Reshape(vv, heads)
    turned = Transpose<perm=[0,1,3,2]>(keys)  s = MatMul(q, turned)"""
ADDED = "a = Add(s, bias)  p = Softmax(a)"
TRIANGLE = "all = Expand(lowest, square)  upper = Trilu(all, i1)"
INDICES = " ".join(
    f"e{x} = Expand({x}, size) u{x} = Unsqueeze(e{x}, axis4)" for x in ("samples", "i0", "i", "j")
)
SPELLINGS = {
    "the lowest float": f"bias = Where(seen, zero, lowest) {ADDED}",
    "-inf, with a guard": """bias = Where(seen, zero, never)  a = Add(s, bias)  w = Softmax(a)
        bad = IsNaN(w)  p = Where(bad, zero, w)""",
    "a window, with dropout": """start = Sub(i, window)  near = Greater(j, start)
        both = And(near, seen)  bias = Where(both, zero, lowest)  a = Add(s, bias)
        w = Softmax(a)  p = Dropout(w, rate, on)""",
    "a window on both sides": f"""apart = Sub(i, j)  far = Abs(apart)  out = Greater(far, window)
        bias = Where(out, lowest, padding) {ADDED}""",
    "padding alone": f"bias = Identity(padding) {ADDED}",
    "two added masks": f"{TRIANGLE} bias = Add(upper, padding) {ADDED}",
    "an assignment to a slice": f"""{TRIANGLE}  later = Greater(j, i)  factor = Cast<to=1>(later)
        table = Mul(upper, factor)  sum = Add(table, amount)  padded = Equal(sum, zero)
        filled = Where(padded, lowest, table)  size = Shape(filled)  old = Expand(table, size)
        samples = Constant<value=int64[3,1,1,1] {{0, 1, 2}}>()
        {INDICES}
        places = Concat<axis=4>(usamples, ui0, ui, uj)  bias = ScatterND(old, places, filled)
        {ADDED}""",
    "scores replaced": "a = Where(seen, s, lowest)  p = Softmax(a)",
    "padded scores replaced": "a = Where(real, s, lowest)  p = Softmax(a)",
    "replaced, then padded": "b = Where(causal, s, lowest)  a = Add(b, padding)  p = Softmax(a)",
    "a mild filler": "b = Where(causal, s, low)  a = Add(b, padding)  p = Softmax(a)",
}
OPS = {
    "the op": "y, pk, pv, scores = Attention<is_causal=1>(q, k, v, real)",
    "the op with lengths": """lengths = ReduceSum<keepdims=0>(mask, axis1)
        y, pk, pv, scores = Attention<is_causal=1>(q, k, v, , , , lengths)""",
}
BODIES = OPS | {
    name: f"{body} y = MatMul(p, values) scores = Identity(s)" for name, body in SPELLINGS.items()
}


def job(body, length):
    """The samples are padded on the left, on the right with holes, and throughout."""
    places = np.arange(length)
    rows = [places >= 0.55 * length, (places < 0.6 * length) & (places % 5 != 2), places < 0]
    inputs = {"mask": np.array(rows, np.int64)}
    k = noise(3, 2, length, 4)
    weights = {"q": 2 * noise(3, 4, length, 4), "k": k, "v": np.roll(k, 5)}
    model = build(f"{SETUP} {body}", inputs, {"y": weights["q"]}, weights, opset=24)
    return model, inputs | {"target": -weights["q"]}


def step(model, batch, *fetch, **options):
    fetch = ["y", *fetch, *(f"Gradient___{name}" for name in "qkv")]
    results = taut.Trainer(model, LOSS, taut.SGD(lr=0), fetch=fetch, **options).step(batch)
    return {name: x / np.abs(x).max() for name, x in results.items() if name != "scores"}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_results_and_gradients_are_those_of_the_dense_graph(body):
    model, batch = job(body, 110)
    expected = step(model, batch, "scores")
    assert all(np.isfinite(x).all() for x in expected.values())
    assert_matches(step(model, batch, threads=5), expected, 2e-5)
    assert_matches(step(model, batch, precision="bf16"), expected, 2e-2)


@pytest.mark.parametrize("name", [name for name in SPELLINGS if "dropout" not in name])
def test_results_are_those_of_onnxruntime(name):
    model, batch = job(BODIES[name], 70)
    inputs = {"mask": batch["mask"]}
    assert_matches(taut.Predictor(model).run(inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_memory_grows_as_the_length_does(body):
    def planned(length):
        model, batch = job(body, length)
        return taut.Trainer(model, LOSS, threads=1).plan(batch).total_bytes

    assert planned(4096) <= 4.1 * planned(1024)


@pytest.mark.parametrize("name", ["the op", "the lowest float"])
def test_heads_share_their_keys_and_values(name, graph_after):
    model, batch = job(BODIES[name], 30)
    graph = graph_after("fuse_attention", lambda: taut.Trainer(model, LOSS).plan(batch))
    assert " = attention %q, %k, %v, " in graph


# The weight `table` has a number for each head and distance, as T5's has.
TERMS = """apart = Sub(i, j)  far = Abs(apart)  most = Constant<value_int=6>()
    bucket = Min(far, most)  picked = Gather(table, bucket)  term = Transpose<perm=[2,0,1]>(picked)
    order = Where(causal, zero, lowest)  distance = Cast<to=1>(far)
    slopes = Constant<value=float[4,1,1] {-0.5, -0.25, -0.125, -0.0625}>()
    alibi = Mul(slopes, distance)"""
SOFTMAX = "p = Softmax(a)"
# Each of these leaves a term that all samples share.
SHARED_TERMS = {
    "alone": f"bias = Identity(term) {ADDED}",
    "summed with masks": f"b = Add(term, padding)  bias = Add(order, b) {ADDED}",
    "added in turn": f"b = Add(s, term)  a = Add(b, padding) {SOFTMAX}",
    "chosen by padding": f"bias = Where(real, term, lowest) {ADDED}",
    "chosen by a span": f"bias = Where(causal, term, lowest) {ADDED}",
    "chosen by both, with dropout": """bias = Where(seen, term, lowest)  a = Add(s, bias)
        w = Softmax(a)  p = Dropout(w, rate, on)""",
    "chosen, then padded": f"b = Where(causal, term, lowest)  bias = Add(b, padding) {ADDED}",
    "chosen against -inf": """b = Where(real, term, never)  bias = Add(b, order)  a = Add(s, bias)
        w = Softmax(a)  bad = IsNaN(w)  p = Where(bad, zero, w)""",
    "replaced with the scores": f"b = Add(s, term)  a = Where(seen, b, lowest) {SOFTMAX}",
    "added to replaced scores": f"b = Where(causal, s, low)  a = Add(b, term) {SOFTMAX}",
    "beside a constant table": f"b = Add(alibi, padding)  bias = Add(b, term) {ADDED}",
    "one that hides": f"""summed = Add(term, order)  b = Mul(summed, rate)  c = Sub(b, one)
        d = Min(c, summed)  bias = Add(d, padding) {ADDED}""",
}
OTHER_TERMS = {
    "chosen against a mild filler": f"bias = Where(real, term, rate) {ADDED}",
    "chosen, then ordered": f"b = Where(real, term, lowest) bias = Add(b, order) {ADDED}",
    "added to padded scores": f"b = Where(real, s, lowest)  a = Add(b, term) {SOFTMAX}",
}


def job_with_term(body, length, samples=3):
    places = np.arange(length)
    rows = [places >= 0.55 * length, (places < 0.6 * length) & (places % 5 != 2), places < 0]
    inputs = {"mask": np.array(rows * (samples // 3), np.int64)}
    k = noise(samples, 2, length, 4)
    weights = {"q": 2 * noise(samples, 4, length, 4), "k": k, "v": np.roll(k, 5)}
    text = f"{SETUP} {TERMS} {body} y = MatMul(p, values) scores = Identity(s)"
    model = build(text, inputs, {"y": weights["q"]}, weights | {"table": noise(7, 4)}, opset=24)
    return model, inputs | {"target": -weights["q"]}


@pytest.mark.parametrize("name", SHARED_TERMS | OTHER_TERMS)
def test_a_learnt_term_has_the_gradients_of_the_dense_graph(name, graph_after):
    model, batch = job_with_term((SHARED_TERMS | OTHER_TERMS)[name], 110)
    expected = step(model, batch, "Gradient___table", "scores")
    assert all(np.isfinite(x).all() for x in expected.values())
    for threads in (1, 5):
        assert_matches(step(model, batch, "Gradient___table", threads=threads), expected, 2e-5)
    assert_matches(step(model, batch, "Gradient___table", precision="bf16"), expected, 2e-2)
    graph = graph_after("fuse_epilogues", lambda: taut.Trainer(model, LOSS).plan(batch))
    assert "learns_term=true" in graph


@pytest.mark.parametrize("body", SHARED_TERMS.values(), ids=SHARED_TERMS)
def test_a_shared_term_leaves_no_table_for_each_sample(body):
    def planned(samples):
        model, batch = job_with_term(body, 512, samples)
        return taut.Trainer(model, LOSS, threads=1).plan(batch).arena_bytes

    # Three more tables of flags would take 3 * 512 * 512 bytes.
    assert planned(6) - planned(3) < 3 * 512 * 512


def test_slices_of_the_batch_share_the_term():
    inputs = {"x": noise(48, 2, 20, 2)}
    weights = {"up": noise(2, 64), "down": noise(64, 2) / 64, "term": noise(2, 20, 20)}
    body = """h = MatMul(x, up)  turned = Transpose<perm=[0,1,3,2]>(h)  s = MatMul(h, turned)
        a = Add(s, term)  p = Softmax(a)  mixed = MatMul(p, h)  y = MatMul(mixed, down)"""
    model, batch = (
        build(body, inputs, {"y": inputs["x"]}, weights),
        inputs | {"target": inputs["x"]},
    )

    def make(**budget):
        return taut.Trainer(model, LOSS, taut.SGD(0.01), threads=1, **budget)

    tight = make(memory=minimum_of(make, batch))
    assert "the batch" in savings_of(tight, batch)
    assert_same_steps(tight, make(), batch)
