"""Rewrites for speed, against the graphs that they replace.

A fetched tensor must exist whole, so fetching one from inside a pattern turns its rewrite off.
"""

import numpy as np
import pytest

import taut
from budgets import language_model, minimum_of, savings_of
from text_models import assert_matches, build, check_forward, f32, noise

LENGTH, CLASSES = 150, 1100


def step_of(model, loss, batch, fetch=(), **options):
    """The results with every gradient, and the kinds of kernels that ran."""
    names = taut.Trainer(model, loss, **options).parameters
    fetch = [*fetch, *(f"Gradient___{name}" for name in names)]
    trainer = taut.Trainer(model, loss, taut.SGD(lr=0), fetch=fetch, profile=True, **options)
    results = trainer.step(batch)
    return results, {kernel.name.split()[0] for kernel in trainer.profile().kernels}


def fused_kinds(model, loss, batch, inner, **options):
    actual, kinds = step_of(model, loss, batch, **options)
    expected, plain_kinds = step_of(model, loss, batch, [inner], **options)
    assert not any(kind.startswith(("attention", "projected")) for kind in plain_kinds)
    for name, value in actual.items():
        assert np.isfinite(value).all()
        scale = np.abs(expected[name]).max()
        np.testing.assert_allclose(value, expected[name], 0, 2e-5 * scale, err_msg=name)
    return {kind for kind in kinds if kind.startswith(("attention", "projected"))}


SEEN = np.tril(np.ones((LENGTH, LENGTH), bool))
LEFT_PADDED = SEEN & (np.arange(LENGTH) >= np.reshape([0, 55], (2, 1, 1, 1)))
MASKS = {
    "seen": SEEN,
    "hidden": ~SEEN,
    "causal": f32(np.where(SEEN, 0, -np.inf)),
    "lowest": f32(np.where(LEFT_PADDED, 0, np.finfo(np.float32).min)),
    "padded": f32(np.where(LEFT_PADDED, 0, -np.inf)),
}
CONSTANTS = """c = Constant<value_float=0.3>()  zero = Constant<value_float=0.0>()
    never = Log(zero)  low = Constant<value_float=-1e9>()  on = Constant<value=bool {1}>()"""
BOTH = {"attention", "attention_gradient"}
ATTENTION = {
    "plain": ("p = Softmax(s)", BOTH),
    "scaled and masked": ("a = Div(s, c) b = Add(causal, a) p = Softmax(b)", BOTH),
    "rows hidden by the lowest float": ("a = Add(s, lowest) p = Softmax(a)", BOTH),
    "guarded rows": ("a = Add(s, padded) w = Softmax(a) n = IsNaN(w) p = Where(n, zero, w)", BOTH),
    "seen": ("a = Mul(c, s) b = Where(seen, a, never) p = Softmax(b)", BOTH),
    "hidden, and a bias": ("a = Where(hidden, never, s) b = Add(a, lowest) p = Softmax(b)", BOTH),
    "dropout": ("a = Add(s, causal) w = Softmax(a) p = Dropout(w, c, on)", BOTH),
    "a learnt bias": ("a = Add(s, bias) p = Softmax(a)", BOTH),
    "another axis": ("p = Softmax<axis=2>(s)", set()),
    "a finite filler": ("a = Where(seen, s, low) p = Softmax(a)", set()),
    "a scaled mask": ("a = Add(s, bias) b = Mul(a, c) p = Softmax(b)", set()),
    "capped": ("a = Tanh(s) p = Softmax(a)", set()),
    "a reciprocal": ("a = Div(c, s) p = Softmax(a)", set()),
    "scores read twice": ("a = Add(s, s) p = Softmax(a)", set()),
    "weights masked afterwards": ("w = Softmax(s) p = Where(seen, w, zero)", set()),
}


@pytest.mark.parametrize(("between", "expected"), ATTENTION.values(), ids=ATTENTION)
def test_attention(between, expected):
    body = f"""{CONSTANTS}  hq = Transpose<perm=[0,2,1,3]>(q)  hk = Transpose<perm=[0,2,3,1]>(k)
               sq = Mul(hq, c)  s = MatMul(sq, hk)  {between}  y = MatMul(p, v)"""
    q = 3 * noise(2, LENGTH, 3, 5)
    weights = {"q": q, "k": np.roll(q, 7), "v": noise(2, 3, LENGTH, 4)}
    if "bias" in between:
        weights["bias"] = noise(3, LENGTH, LENGTH)
    batch = MASKS | {"target": -weights["v"]}
    model = build(body, MASKS, {"y": weights["v"]}, weights)
    assert fused_kinds(model, taut.MeanSquaredError("y"), batch, "s") == expected


def test_the_attention_op_with_grouped_queries():
    weights = {"q": noise(2, 4, 20, 6), "k": noise(2, 2, 20, 6), "v": -noise(2, 2, 20, 6)}
    body = "y, keys, values, s = Attention<is_causal=1>(q, k, v)"
    model = build(body, {}, {"y": weights["q"]}, weights, opset=23)
    assert fused_kinds(model, taut.MeanSquaredError("y"), {"target": weights["q"]}, "s") == BOTH


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_hidden_key_may_be_anything(bad):
    inputs = {"q": noise(8, 4), "k": noise(4, 6), "v": noise(6, 3), "seen": np.arange(6) % 2 == 0}
    inputs["k"][:, 1::2] = bad
    body = f"{CONSTANTS} s = MatMul(q, k) a = Where(seen, s, never) p = Softmax(a) y = MatMul(p, v)"
    weights = np.exp(inputs["q"] @ inputs["k"][:, ::2])
    check_forward(body, inputs, y=weights / weights.sum(1, keepdims=True) @ inputs["v"][::2])


def test_attention_needs_memory_in_proportion_to_the_length():
    def arena(length):
        q = noise(2, length, 16)
        body = "t = Transpose<perm=[0,2,1]>(q) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, q)"
        model = build(body, {}, {"y": q}, {"q": q})
        return taut.Trainer(model, taut.MeanSquaredError("y")).plan({"target": q}).arena_bytes

    assert arena(4096) <= 4 * arena(1024)


TIED = "e = Gather(table, ids) h = Tanh(e) w = Transpose(table)"
UNTIED = "e = Gather(table, ids) h = Tanh(e) w = Identity(head)"
ONE_PASS = {"projected_entropy_gradient"}
ENTROPY = taut.CrossEntropy("z")
EACH = """z = MatMul(h, w)  rows = Constant<value_ints=[-1, 1100]>()  f = Reshape(z, rows)
    all = Constant<value_ints=[-1]>()  l = Reshape(labels, all)
    each = SoftmaxCrossEntropyLoss<reduction="none", ignore_index=-100>(f, l)"""
PROJECTIONS = {
    "tied": (f"{TIED} z = MatMul(h, w)", ENTROPY, {}, ONE_PASS),
    "with a bias": (f"{UNTIED} m = MatMul(h, w) z = Add(bias, m)", ENTROPY, {}, ONE_PASS),
    "frozen": (f"{UNTIED} z = MatMul(h, w)", ENTROPY, {"freeze": ["head"]}, ONE_PASS),
    "accumulated": (f"{TIED} z = MatMul(h, w)", ENTROPY, {"accumulate": 2}, ONE_PASS),
    "with a loss scale": (f"{TIED} z = MatMul(h, w)", ENTROPY, {"loss_scale": 64}, ONE_PASS),
    "shifted and weighted": (
        f"{TIED} z = MatMul(h, w)",
        taut.CrossEntropy("z", shift=True, class_weights=1 + noise(CLASSES)),
        {},
        ONE_PASS,
    ),
    "sliced": (
        f"""{TIED} twice = Concat<axis=1>(h, e) m = MatMul(twice, w) at = Constant<value_ints=[1]>()
            end = Constant<value_ints=[61]>() z = Slice(m, at, end, at)""",
        ENTROPY,
        {},
        ONE_PASS,
    ),
    "rows weighted by their losses": (
        f"{TIED} {EACH} square = Mul(each, each) loss = ReduceMean<keepdims=0>(square)",
        "loss",
        {},
        {"projected_entropy", *ONE_PASS},
    ),
    "smoothed": (
        f"{TIED} z = MatMul(h, w)",
        taut.CrossEntropy("z", label_smoothing=0.1),
        {},
        ONE_PASS,
    ),
    "capped": (f"{TIED} m = MatMul(h, w) z = Tanh(m)", ENTROPY, {}, set()),
    "a bias for each row": (
        f"{TIED} m = MatMul(h, w) r = ReduceMax(e) t = Mul(r, m) z = Add(m, t)",
        ENTROPY,
        {},
        set(),
    ),
}


@pytest.mark.filterwarnings("ignore:.*no gradient")
@pytest.mark.parametrize(
    ("body", "loss", "options", "expected"), PROJECTIONS.values(), ids=PROJECTIONS
)
def test_projection_and_cross_entropy(body, loss, options, expected):
    ids = np.random.default_rng(0).integers(0, CLASSES, (4, 60))
    batch = {"ids": ids, "labels": np.where(ids % 5 == 0, -100, np.roll(ids, 1))}
    weights = {"table": 2 * noise(CLASSES, 9), "head": noise(9, CLASSES), "bias": noise(CLASSES)}
    weights = {name: value for name, value in weights.items() if name in body}
    micro = {name: x[: 4 // options.get("accumulate", 1)] for name, x in batch.items()}
    model = build(body, micro, {"z": noise(len(micro["ids"]), 60, CLASSES)}, weights)
    assert fused_kinds(model, loss, batch, "z", **options) == expected


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("tied", [True, False])
def test_label_smoothing_follows_the_slices_of_a_table(tied, accumulate, tmp_path):
    model, _, batch = language_model(tied)
    batch = {name: np.concatenate([x] * accumulate) for name, x in batch.items()}
    classes = len(taut.Trainer(model, ENTROPY).weights["bias"])
    loss = taut.CrossEntropy("z", class_weights=1 + noise(classes), label_smoothing=0.2)

    def make(**options):
        return taut.Trainer(
            model, loss, taut.SGD(lr=1), accumulate=accumulate, profile=True, **options
        )

    least = minimum_of(lambda memory: make(memory=memory, offload=tmp_path), batch)
    sliced, dense = make(memory=least, offload=tmp_path), make(fetch=["z"])
    assert ('sliced: "table"' if tied else 'sliced: "head"') in savings_of(sliced, batch)
    assert_matches(sliced.step(batch), {"loss": dense.step(batch)["loss"]}, 1e-5)
    assert_matches(dict(sliced.weights), dict(dense.weights), 1e-5)
    assert any(k.name.startswith("projected_summary") for k in sliced.profile().kernels)


def test_the_logits_never_exist_whole_and_a_bad_step_is_still_refused():
    x, w = noise(4000, 8), noise(8, CLASSES)
    bias = f32(np.where(np.arange(CLASSES) < 200, -np.inf, 0))
    body = "m = MatMul(x, w) z = Add(m, bias)"
    model = build(body, {"x": x, "bias": bias}, {"z": x @ w}, {"w": w})
    batch = {"x": x, "bias": bias, "labels": np.full(4000, 200)}
    trainer = taut.Trainer(model, ENTROPY, threads=2)
    assert trainer.plan(batch).arena_bytes < (x @ w).nbytes / 10
    for change in ({"labels": np.full(4000, CLASSES)}, {"labels": 0 * batch["labels"]}):
        with pytest.raises(taut.InputError):
            trainer.step(batch | change)
    np.testing.assert_array_equal(trainer.weights["w"], w)

    z = np.float64(x @ w + bias)
    assert_matches(trainer.step(batch), {"loss": np.mean(np.logaddexp.reduce(z, 1) - z[:, 200])})


@pytest.mark.parametrize("operand", ["w", "turned"])
@pytest.mark.parametrize(("rows", "products"), [(2, 1), (12, 0)], ids=["thin", "thick"])
def test_a_loops_thin_weight_gradients_become_one_product(rows, products, operand):
    """The loop stops before its limit, and is compared with the same steps written out."""
    trip = "turned{i} = Transpose(w) p{i} = MatMul({x}, {w}) {y} = Tanh(p{i})"

    def step(i, x, y):
        return trip.format(i=i, x=x, y=y, w=f"turned{i}" if operand == "turned" else "w")

    looped = f"""go = Constant<value=bool {{1}}>()
        y = Loop<body = b (int64 i, bool c, float[{rows},16] h) => (bool d, float[{rows},16] g) {{
            d = Identity(c) {step(0, "h", "g")} }}>(trips, go, x)"""
    written_out = " ".join(step(i, *pair) for i, pair in enumerate(["xa", "ab", "by"]))
    inputs, weights = {"x": noise(rows, 16), "trips": np.int64(3)}, {"w": noise(16, 16) / 3}
    batch, loss = inputs | {"target": -inputs["x"]}, taut.MeanSquaredError("y")
    models = [build(body, inputs, {"y": inputs["x"]}, weights) for body in (looped, written_out)]
    trainer = taut.Trainer(models[0], loss, fetch=["Gradient___w"], max_trips=5, profile=True)
    assert_matches(trainer.step(batch), step_of(models[1], loss, batch)[0], 1e-5)
    whole = [k for k in trainer.profile().kernels if k.flops == 2 * 5 * rows * 16 * 16]
    assert len(whole) == products
