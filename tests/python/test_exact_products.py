"""A lower precision leaves alone the products that give positions, angles or indices."""

import numpy as np
import onnx
import pytest

import taut
from layered_models import FUNCTION_HEADER, noise, parse
from small_models import run_onnxruntime
from taut.experimental import CompilerOptions

pytestmark = [
    pytest.mark.filterwarnings("ignore:there is no fast path"),
    pytest.mark.parametrize("precision", ["bf16", "f16"]),
]
INPUTS = {"at": np.float32(5001 + 7 * np.arange(8)).reshape(4, 2), "flag": np.array(True)}
FUNCTIONS = f"""{FUNCTION_HEADER} turn (a) => (b) {{ b = Cos(a) }}
                {FUNCTION_HEADER} times (a, b) => (c) {{ c = MatMul(a, b) }}"""
BODIES = {
    "angle": "p = MatMul(at, w)  t = Transpose(p)  c = Concat<axis=0>(t, t)  y = Sin(c)",
    "scaled angle": "p = MatMul(at, w)  q = Add(p, p)  s = CumSum(q, zero)  y = Cos(s)",
    "two products": "p = MatMul(at, column)  q = MatMul(p, row)  y = Sin(q)",
    "convolution": """a = Unsqueeze(at, first)  k = Unsqueeze(at, last)  small = Sin(k)
                      t = Transpose<perm=[1,0,2]>(small)  p = Conv(a, t)  y = Sin(p)""",
    "angle into a call": "p = MatMul(at, w)  y = local.turn(p)",
    "angle out of a call": "p = local.times(at, w)  y = Sin(p)",
    "angle into a branch": """p = MatMul(at, w)
        y = If<then_branch = a () => (float[4,3] s) { s = Sin(p) },
               else_branch = b () => (float[4,3] c) { c = Cos(p) }>(flag)""",
    "angle for the next trip": """start = MatMul(at, w)
        end, y = Loop<body = trip (int64 i, bool c, float[4,3] h)
            => (bool more, float[4,3] next, float[4,3] out) {
          more = Identity(c)  out = Sin(h)  next = MatMul(at, w)
        }>(two, "", start)""",
    "index": "p = MatMul(at, w)  f = Floor(p)  i = Cast<to=7>(f)  y = Gather(table, i)",
    "positions": "i = Cast<to=7>(at)  f = Cast<to=1>(i)  y = MatMul(f, exact)",
    "constant positions": """c = Constant<value=float[2,1] {4099, 8197}>()
                             t = Transpose(exact)  y = MatMul(t, c)""",
}


def model_of(body):
    text = f"""case (float[4,2] at, bool flag) => (float loss) {{
                 {body}  loss = ReduceSum<keepdims=0>(y)
               }} {FUNCTIONS}"""
    # Multiples of 1/64 make the products exact in f32, in whichever order they are summed.
    weights = {"w": np.round(64 * noise(2, 3)) / 64, "exact": np.float32([[1, -1], [-1, 1]])}
    weights |= {"column": np.float32([[0.25], [0.5]]), "row": np.float32([[1, 0.5, 0.25]])}
    constants = {"table": noise(12000), "zero": 0, "two": 2, "first": [0], "last": [2]}
    return parse(text, **{n: x for n, x in (weights | constants).items() if n in body})


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_the_result_is_that_of_f32(precision, name, inline):
    model = onnx.load_from_string(model_of(BODIES[name]))
    model.graph.output.append(onnx.ValueInfoProto(name="y"))
    expected = run_onnxruntime(model.SerializeToString(), INPUTS)["y"]
    options = {"precision": precision, "experimental": CompilerOptions(inline_calls=inline)}
    model = model_of(BODIES[name])
    predictor = taut.Predictor(model, fetch=["y"], **options)
    trainer = taut.Trainer(model, fetch=["y", "Gradient___at"], loss_scale=1, **options)
    for run in (predictor.run, trainer.step):
        np.testing.assert_allclose(run(INPUTS)["y"], expected, rtol=0, atol=0.01)


def test_the_layers_around_an_angle_are_still_rounded(precision):
    body = """before = local.times(at, w)  t = Transpose(w)  p = local.times(before, t)  s = Sin(p)
              y = local.times(s, w)"""
    low, full = (
        taut.Predictor(model_of(body), precision=p, fetch=["before", "p", "s", "y"]).run(INPUTS)
        for p in (precision, "f32")
    )
    w = np.round(64 * noise(2, 3)) / 64
    assert np.abs(low["before"] - full["before"]).max() > 0.1
    np.testing.assert_allclose(low["p"], low["before"] @ w.T, rtol=1e-6)
    assert np.abs(low["y"] - low["s"] @ w).max() > 1e-5
