"""Random stacks of layers, and what a budget must leave as it is."""

import numpy as np
import pytest

import taut
from taut.experimental import CompilerOptions
from text_models import build, f32, noise

SHAPE, CLASSES = (6, 16, 16), 1500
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


def with_overhead(make, batch, own_bytes):
    """The budget that leaves so many bytes for the weights, the state and the arena."""
    return make().plan(batch).overhead_bytes + own_bytes


def minimum_of(make, batch):
    with pytest.raises(taut.BudgetError) as refusal:
        make(memory=0).plan(batch)
    return refusal.value.minimum_bytes


def assert_same_steps(tight, free, batch, steps=2):
    for _ in range(steps):
        actual, expected = tight.step(batch), free.step(batch)
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-5, atol=1e-6, err_msg=name)
    for name, value in free.weights.items():
        np.testing.assert_allclose(tight.weights[name], value, rtol=1e-5, atol=1e-6, err_msg=name)


def language_model(tied=True, dropout=False):
    """Its table is most of its weights, and its classes are enough for the fused projection."""
    ids = np.random.default_rng(0).integers(CLASSES, size=(4, 24))
    body = f"""{CONSTANTS} e = Gather(table, ids) p = MatMul(e, up) a = Tanh(p)
        d = {"Dropout(a, ratio, on)" if dropout else "Identity(a)"}
        turned = Transpose(down) h = MatMul(d, turned)
        w = {"Transpose(table)" if tied else "Identity(head)"} m = MatMul(h, w) z = Add(m, bias)"""
    weights = {"table": noise(CLASSES, 96), "up": noise(96, 200) / 8, "bias": noise(CLASSES)}
    weights |= {"down": -noise(96, 200) / 32} | ({} if tied else {"head": noise(96, CLASSES)})
    model = build(body, {"ids": ids}, {"z": noise(4, 24, CLASSES)}, weights)
    return model, taut.CrossEntropy("z"), {"ids": ids, "labels": np.where(ids % 7, ids, -100)}


def savings_of(trainer, batch):
    return "\n".join(trainer.plan(batch).savings)
