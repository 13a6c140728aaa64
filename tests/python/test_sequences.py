"""Sequences and optional values inside a model."""

import numpy as np
import onnx.parser
import pytest

import taut
from finite_differences import assert_slopes, probed_trainer
from small_models import run_onnxruntime

X = np.random.default_rng(0).standard_normal((5, 4))


def model_of(body, functions=""):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (double[5,4] x) => (double[] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 back = {{-2}},
         int64[2] sizes = {{1, 3}}, bool yes = {{1}}, double limit = {{0}}>
        {{ {body} }} {functions}"""
    )


ROWS = "rows = SplitToSequence<keepdims=0>(x)"
BODIES = {
    "uneven parts": "s = SplitToSequence(x, two) \n y = SequenceAt(s, two)",
    "listed parts": "s = SplitToSequence<axis=-1>(x, sizes) \n y = SequenceAt(s, one)",
    "edits": f"""{ROWS}
        a = SequenceAt(rows, back)  b = Sin(a)
        s = SequenceErase(rows, one)  t = SequenceInsert(s, b, back)  u = SequenceErase(t)
        y = ConcatFromSequence<axis=-1, new_axis=1>(u)""",
    "map": f"""{ROWS}
        s = SequenceMap<body = b (double[] r, double[] all) => (double[] z) {{
            z = Mul(r, all) }}>(rows, x)
        y = ConcatFromSequence<axis=0>(s)""",
    "loop": f"""{ROWS}
        n = SequenceLength(rows)  none = SequenceEmpty<dtype=11>()
        s = Loop<body = b (int64 i, bool c, seq(double[]) done) => (bool c2, seq(double[]) more) {{
            c2 = Identity(c)  r = SequenceAt(rows, i)  z = Tanh(r)
            more = SequenceInsert(done, z, zero)
        }}>(n, yes, none)
        y = ConcatFromSequence<axis=0>(s)""",
    "branch that reads one": f"""{ROWS}
        total = ReduceSum<keepdims=0>(x)  c = Less(total, limit)
        y = If<then_branch = t () => (double[] a) {{ a = SequenceAt(rows, one) }},
               else_branch = e () => (double[] b) {{ b = SequenceAt(rows, two) }}>(c)""",
    "branch that gives one": """
        total = ReduceSum<keepdims=0>(x)  c = Less(total, limit)
        s = If<then_branch = t () => (seq(double[]) a) { a = SequenceConstruct(x, x) },
               else_branch = e () => (seq(double[]) b) { n = Neg(x)  b = SequenceConstruct(n) }>(c)
        y = ConcatFromSequence<axis=1>(s)""",
    "function": f"{ROWS} \n s = local.Grow(rows) \n y = ConcatFromSequence<axis=0>(s)",
    "optional": """
        some = Optional(x)  none = Optional<type = double[]>()
        has = OptionalHasElement(some)  has_not = OptionalHasElement(none)
        is_right = Xor(has, has_not)
        z = OptionalGetElement(some)  y = Where(is_right, z, limit)""",
}
GROW = """<domain: "local", opset_import: ["": 18]>
    Grow (s) => (t) {
        a = ConcatFromSequence<axis=0>(s)  b = Mul(a, a)  t = SequenceInsert(s, b) }"""


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("inline_calls", [True, False])
def test_values_and_gradients(name, inline_calls):
    model = model_of(BODIES[name], GROW)
    options = taut.experimental.CompilerOptions(inline_calls=inline_calls)
    predictor, rng = (
        taut.Predictor(model.SerializeToString(), experimental=options),
        np.random.default_rng(1),
    )
    for inputs in ({"x": X}, {"x": -X}):
        expected = run_onnxruntime(model.SerializeToString(), inputs)["y"]
        np.testing.assert_allclose(predictor.run(inputs)["y"], expected, strict=True)
        trainer = probed_trainer(model, {"y": rng.standard_normal(expected.shape)}, ["x"])
        assert_slopes(trainer.step, inputs, ["x"], rng)


@pytest.mark.parametrize(
    ("body", "fetch", "message"),
    [
        ("y = Relu(rows)", [], "input 0 must be a tensor, but is a sequence of 5 tensors"),
        (
            "n = SequenceLength(rows) y = SequenceAt(rows, n)",
            [],
            "a sequence of 5 has no position 5",
        ),
        ("y = SequenceAt(x, one)", [], "input 0 must be a sequence"),
        ("s = SequenceInsert(rows, one) y = Identity(x)", [], "a sequence of f64 cannot hold i64"),
        ("y = Identity(x)", ["rows"], "only a tensor can leave the model"),
    ],
)
def test_misuse_is_named(body, fetch, message):
    with pytest.raises(taut.Error, match=message):
        taut.Predictor(model_of(f"{ROWS} {body}").SerializeToString(), fetch=fetch).run({"x": X})
