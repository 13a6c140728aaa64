"""A budget changes what is kept and what is computed again, and nothing else."""

import numpy as np
import pytest

import taut
from layered_models import TOKENS, VOCABULARY, transformer
from taut.experimental import CompilerOptions, schedule
from text_models import build, f32, noise

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path")

SHAPE = (6, 16, 16)
# Each maps $x to $y in that shape, with $w [16,16] and the vectors $g and $b.
LAYERS = [
    "$p = MatMul($x, $w) $y = Tanh($p)",
    "$n = LayerNormalization($x, $g, $b) $p = MatMul($n, $w) $a = Gelu($p) $y = Add($x, $a)",
    "$p = MatMul($x, $w) $d = Dropout($p, ratio, on) $y = Add($d, $x)",
    "$p = MatMul($x, $w) $s = Sigmoid($p) $y = Mul($s, $skip)",
    """$q = MatMul($x, $w) $k = Transpose<perm=[0,2,1]>($x) $s = MatMul($q, $k) $p = Softmax($s)
       $d = Dropout($p, ratio, on) $a = MatMul($d, $x) $y = Add($a, $x)""",
    """$k = Unsqueeze($w, last) $c = Conv($x, $k)
       $n, $m, $v = BatchNormalization<training_mode=1>($c, $g, $b, $mean, $variance)
       $y = Relu($n)""",
    """$k = Unsqueeze($w, first) $h = RNN<hidden_size=16>($x, $k, $k) $y = Squeeze($h, second)""",
    """$y = Loop<body = $body (int64 $i, bool $c, float[6,16,16] $h)
       => (bool $d, float[6,16,16] $o) {
         $d = Identity($c) $p = MatMul($h, $w) $o = Sin($p) }>(two, on, $x)""",
]
CONSTANTS = """ratio = Constant<value_float=0.2>() on = Constant<value=bool {1}>()
    two = Constant<value_int=2>() last = Constant<value_ints=[2]>()
    first = Constant<value_ints=[0]>() second = Constant<value_ints=[1]>()"""
RECIPES = [
    {},
    {"accumulate": 2},
    {"clip_norm": 0.1},
    {"precision": "bf16"},
    {"loss_scale": "auto"},
    {"experimental": CompilerOptions(outline=False)},
    {"fetch": ["x3", "Gradient___x2"]},
]


def stack(kinds, random):
    body, weights = CONSTANTS, {}
    for i, kind in enumerate(kinds):
        text = LAYERS[kind].replace("$skip", f"x{random.integers(i + 1)}")
        body += "\n" + text.replace("$x", f"x{i}").replace("$y", f"x{i + 1}").replace("$", f"l{i}_")
        own = {"w": random.normal(0, 0.25, (16, 16))}
        own |= {name: random.uniform(0.5, 1, 16) for name in ("g", "b", "mean", "variance")}
        weights |= {f"l{i}_{n}": f32(x) for n, x in own.items() if f"l{i}_{n}" in body}
    ends = {"x0": noise(*SHAPE)}, {f"x{len(kinds)}": noise(*SHAPE)}
    return build(body, *ends, weights, opset=20), taut.MeanSquaredError(f"x{len(kinds)}")


def minimum_of(make, batch):
    with pytest.raises(taut.BudgetError) as refusal:
        make(memory=0).plan(batch)
    return refusal.value.minimum_bytes


def assert_same_steps(tight, free, batch):
    for _ in range(2):
        actual, expected = tight.step(batch), free.step(batch)
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-5, atol=1e-6, err_msg=name)
    for name, value in free.weights.items():
        np.testing.assert_allclose(tight.weights[name], value, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("seed", range(28))
def test_any_budget_from_the_minimum_up_is_kept_with_the_same_results(seed):
    random, recipe = np.random.default_rng(seed), RECIPES[seed % len(RECIPES)]
    model, loss = stack(random.integers(len(LAYERS), size=random.integers(8, 14)), random)
    shape = (SHAPE[0] * recipe.get("accumulate", 1), *SHAPE[1:])
    batch = {"x0": noise(*shape), "target": -noise(*shape)}

    def make(**budget):
        return taut.Trainer(model, loss, taut.SGD(0.1, 0.5), seed=seed, **recipe, **budget)

    minimum, most = minimum_of(make, batch), make().plan(batch).total_bytes
    assert minimum < most
    for budget in (minimum, int(random.integers(minimum, most))):
        tight = make(memory=budget)
        assert tight.plan(batch).total_bytes <= budget
        assert_same_steps(tight, make(), batch)


def test_cheap_values_go_first_and_nothing_goes_without_need():
    model, loss = stack([1] * 12, np.random.default_rng(0))
    batch = {"x0": noise(*SHAPE), "target": -noise(*SHAPE)}
    free = taut.Trainer(model, loss).plan(batch)
    assert taut.Trainer(model, loss, memory=free.total_bytes).plan(batch).steps == free.steps

    plan = taut.Trainer(model, loss, memory=free.total_bytes - free.arena_bytes // 5).plan(batch)
    assert plan.flops == free.flops
    assert not schedule(plan).find_tensors("l0_p__re")

    plan = taut.Trainer(model, loss, memory=free.total_bytes - free.arena_bytes // 2).plan(batch)
    assert plan.flops > free.flops
    assert schedule(plan).find_tensors("l0_p__re")


@pytest.mark.parametrize("inline_calls", [True, False])
def test_a_deep_model_fits_in_a_third_for_one_more_forward_pass(inline_calls):
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(64, TOKENS))
    batch, options = {"ids": ids, "labels": ids}, CompilerOptions(inline_calls=inline_calls)

    def make(**budget):
        model, loss = transformer(as_functions=True, layers=24), taut.CrossEntropy("logits")
        return taut.Trainer(model, loss, taut.SGD(1e-6), experimental=options, **budget)

    free = make().plan(batch)
    tight = make(memory=free.total_bytes - 2 * free.arena_bytes // 3)
    assert free.flops < tight.plan(batch).flops < 1.4 * free.flops
    assert_same_steps(tight, make(), batch)


def test_the_fused_projection_takes_smaller_chunks():
    batch = {"x": noise(300, 8), "labels": np.arange(300)}
    model = build(
        "z = MatMul(x, w)", {"x": batch["x"]}, {"z": noise(300, 3000)}, {"w": noise(8, 3000)}
    )

    def make(**budget):
        return taut.Trainer(model, taut.CrossEntropy("z"), taut.SGD(0.1), threads=1, **budget)

    tight = make(memory=minimum_of(make, batch))
    assert tight.plan(batch).arena_bytes < make().plan(batch).arena_bytes / 4
    assert_same_steps(tight, make(), batch)


def test_the_minimum_for_fit_covers_validation_and_a_short_last_batch():
    model, loss = transformer(as_functions=False), taut.CrossEntropy("logits")
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(41, TOKENS))

    def fit(memory):
        data = {"ids": ids, "labels": ids}
        return taut.Trainer(model, loss, memory=memory).fit(data, batch_size=16, validation=data)

    with pytest.raises(taut.BudgetError, match="training batch of 16") as refusal:
        fit(0)
    assert len(fit(refusal.value.minimum_bytes)) == 1
