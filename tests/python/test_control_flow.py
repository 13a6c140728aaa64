"""If, Loop, Scan and calls: values against onnxruntime, gradients against finite differences."""

import itertools

import numpy as np
import onnx
import pytest

import taut
from every_gradient import assert_every_gradient, with_loss
from layered_models import (
    FUNCTION_HEADER,
    noise,
    parse,
    rnn,
    rnn_batch,
    transformer,
    transformer_batch,
)
from small_models import assert_close, run_onnxruntime
from taut.experimental import CompilerOptions

EVERY_OPTION = [
    CompilerOptions(inline_calls=inline, outline=outline, copies=copies, share_buffers=share)
    for inline, outline, copies, share in itertools.product(
        [True, False], [True, False], ["just_in_time", "on_enter_and_exit"], [True, False]
    )
]


def assert_runs_as_onnxruntime(model, *batches, **options):
    for compiler in EVERY_OPTION:
        predictor = taut.Predictor(model, experimental=compiler, **options)
        for inputs in batches:
            inputs = {name: np.asarray(x) for name, x in inputs.items()}
            actual, expected = predictor.run(inputs), run_onnxruntime(model, inputs)
            assert sorted(actual) == sorted(expected)
            for name, y in expected.items():
                np.testing.assert_allclose(actual[name], y, rtol=1e-5, atol=1e-5, strict=True)


NESTED_BRANCHES = parse("""
    nested (bool outer, bool inner, float[3] x, float[3] w, float[3] u) => (float loss) {
      h = Tanh(x)
      y = If<then_branch = a () => (float[3] picked) {
               picked = If<then_branch = b () => (float[3] p) { p = Mul(h, u) },
                           else_branch = c () => (float[3] q) { s = Mul(h, w)  q = Sin(s) }>(inner)
             },
             else_branch = d () => (float[3] r) { r = Exp(u) }>(outer)
      squares = Mul(y, y)
      loss = ReduceSum<keepdims=0>(squares)
    }""")


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
def test_a_nested_branch_reads_two_scopes_up_and_others_get_no_gradient(outer, inner):
    inputs = {"outer": outer, "inner": inner} | {n: noise(3, seed=i) for i, n in enumerate("xwu")}
    assert_runs_as_onnxruntime(NESTED_BRANCHES, inputs)
    assert_every_gradient(NESTED_BRANCHES, inputs, EVERY_OPTION)


def test_branches_may_give_different_shapes():
    model = parse("""
        shapes (bool flag, float[2] x) => (float[N] y) {
          y = If<then_branch = a () => (float[4] p) { p = Concat<axis=0>(x, x) },
                 else_branch = b () => (float[2] q) { q = Neg(x) }>(flag)
        }""")
    assert_runs_as_onnxruntime(model, *({"flag": f, "x": noise(2)} for f in (True, False, True)))
    for flag in (True, False):
        assert_every_gradient(with_loss(model, "y"), {"flag": flag, "x": noise(2)})


# It ends after `trips`, or once the sum of its state passes `limit`.
GROWING = parse("""
    growing (int64 trips, bool go, float limit, float[3] x, float[3] w)
        => (float[3] last, float[N,3] states, float[N] sums, float loss) {
      last, states, sums = Loop<body = trip (int64 i, bool c, float[3] h)
          => (bool more, float[3] next, float[3] state, float total) {
        count = Cast<to=1>(i)
        scaled = Mul(h, w)
        bent = Tanh(scaled)
        next = Add(bent, count)
        state = Mul(next, h)
        total = ReduceSum<keepdims=0>(next)
        more = Less(total, limit)
      }>(trips, go, x)
      squares = Mul(last, last)
      loss = ReduceSum<keepdims=0>(squares)
    }""")


def growing(trips=5, go=True, limit=1e9):
    return {"trips": trips, "go": go, "limit": np.float32(limit), "x": noise(3), "w": 1 + noise(3)}


def test_a_loop_ends_by_its_count_or_its_condition():
    batches = [growing(), growing(trips=1), growing(limit=4), growing(trips=90, limit=200)]
    assert_runs_as_onnxruntime(GROWING, *batches)
    assert_runs_as_onnxruntime(GROWING, *batches, max_trips=90)


@pytest.mark.parametrize("inputs", [growing(trips=0), growing(trips=-2), growing(go=False)])
def test_with_no_trips_carried_values_pass_through_and_scan_outputs_are_empty(inputs):
    outputs = taut.Predictor(GROWING).run(inputs)
    np.testing.assert_array_equal(outputs["last"], inputs["x"])
    assert outputs["states"].shape == (0, 3)
    assert outputs["sums"].shape == (0,)


@pytest.mark.parametrize("inputs", [growing(), growing(trips=0), growing(limit=4)])
def test_gradients_follow_the_trips_that_were_made(inputs):
    assert_every_gradient(GROWING, inputs, EVERY_OPTION, max_trips=7)


def test_training_through_a_loop_without_a_bound_asks_for_max_trips():
    with pytest.raises(taut.InputError, match=r'(?s)Loop node "last".*max_trips'):
        taut.Trainer(GROWING, fetch=["Gradient___w"]).step(growing())


WHILE = """
    halving (float[2] x) => (float loss) {
      yes = Constant<value=bool {1}>()
      y = Loop<body = trip (int64 i, bool c, float[2] h) => (bool more, float[2] next) {
        next = Mul(h, w)
        size = ReduceL1<keepdims=0>(next)
        one = Constant<value_float=1.0>()
        more = Greater(size, one)
      }>("", yes, x)
      loss = ReduceSum<keepdims=0>(y)
    }"""


def test_a_loop_without_a_bound_runs_in_inference():
    model = parse(WHILE, w=np.float32([0.99, 0.9]))
    assert_runs_as_onnxruntime(model, {"x": np.float32([1e3, 5])}, {"x": np.float32([0, 0])})


def test_a_step_whose_loop_passes_max_trips_changes_nothing():
    w = np.float32([0.5, 0.25])
    trainer = taut.Trainer(parse(WHILE, w=w), max_trips=4)
    with pytest.raises(taut.InputError, match=r'(?s)Loop node "y".*4 trips.*max_trips'):
        trainer.step({"x": np.float32([100, 1])})
    np.testing.assert_array_equal(trainer.weights["w"], w)

    assert trainer.step({"x": np.float32([8, 0])})["loss"] == 1
    assert trainer.weights["w"][0] != w[0]
    assert_every_gradient(parse(WHILE, w=w), {"x": np.float32([6, 1])}, max_trips=4)


def test_carried_values_move_at_once_and_loops_nest():
    model = parse(
        """
        nested (float[2] a, float[2] b, float[2] w) => (float loss) {
          p, q = Loop<body = outer (int64 i, bool c, float[2] x, float[2] y)
              => (bool c2, float[2] y2, float[2] z) {
            c2 = Identity(c)
            y2 = Identity(y)
            z = Loop<body = inner (int64 j, bool d, float[2] h) => (bool d2, float[2] next) {
              d2 = Identity(d)
              s = Mul(h, w)
              t = Add(s, y)
              next = Sin(t)
            }>(i, "", x)
          }>(four, "", a, b)
          product = Mul(p, q)
          loss = ReduceSum<keepdims=0>(product)
        }""",
        four=4,
    )
    inputs = {name: noise(2, seed=i) for i, name in enumerate("abw")}
    assert_runs_as_onnxruntime(model, inputs)
    assert_every_gradient(model, inputs, EVERY_OPTION, max_trips=4)


def test_a_carried_value_may_change_its_shape():
    model = parse(
        """
        doubling (float[2] x) => (float[N] y) {
          y = Loop<body = trip (int64 i, bool c, float[M] h) => (bool c2, float[K] next) {
            c2 = Identity(c)
            negative = Neg(h)
            next = Concat<axis=0>(h, negative)
          }>(three, "", x)
        }""",
        three=3,
    )
    assert_runs_as_onnxruntime(model, {"x": noise(2)})
    assert_every_gradient(with_loss(model, "y"), {"x": noise(2)})


@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_axes=[0,0]",
        "scan_input_directions=[1,0], scan_output_directions=[1]",
        "scan_input_axes=[1,-1], scan_output_axes=[-1]",
    ],
)
def test_a_scan_follows_its_axes_and_directions(attributes):
    model = parse(f"""
        scan (float[3] start, float[3,3] a, float[3,3] b) => (float[3,3] rows, float loss) {{
          last, rows = Scan<num_scan_inputs=2, {attributes},
              body = trip (float[3] h, float[3] p, float[3] q) => (float[3] next, float[3] row) {{
            s = Mul(h, p)
            next = Add(s, q)
            row = Sin(next)
          }}>(start, a, b)
          weighted = MatMul(rows, last)
          loss = ReduceSumSquare<keepdims=0>(weighted)
        }}""")
    inputs = {"start": noise(3), "a": noise(3, 3), "b": noise(3, 3, seed=1)}
    assert_runs_as_onnxruntime(model, inputs)
    assert_every_gradient(model, inputs, EVERY_OPTION)


def test_functions_nest_and_take_attributes_by_reference():
    model = parse(f"""
        calls (float[4] x, float[4] w) => (float loss) {{
          a = local.twice<slope=0.1>(x, w)
          b = local.twice<slope=0.7>(a, a)
          c = local.bend(b, w)
          loss = ReduceSumSquare<keepdims=0>(c)
        }}
        {FUNCTION_HEADER} bend <alpha: float = 0.3> (p, q) => (y) {{
          s = Mul(p, q)
          y = Elu<alpha: float = @alpha>(s)
        }}
        {FUNCTION_HEADER} twice <slope> (p, q) => (y) {{
          once = local.bend<alpha: float = @slope>(p, q)
          y = local.bend<alpha: float = @slope>(once, q)
        }}""")
    inputs = {"x": np.float32([1, -1, 2, -0.5]), "w": np.float32([0.5, 1, -1.5, -2])}
    assert_runs_as_onnxruntime(model, inputs)
    assert_every_gradient(model, inputs, EVERY_OPTION, among="xw")
    # These keep the tensors in between away from the kink, where differences say nothing.
    inputs = {"x": np.float32([1, 1, 1.5, 0.5]), "w": np.float32([0.9, -8, 0.8, -9])}
    assert_every_gradient(model, inputs, EVERY_OPTION)


@pytest.mark.parametrize("options", EVERY_OPTION)
def test_a_graphcore_call_captures_outer_values(options):
    model = parse("""
        calls (float[3] x, float[3] w) => (float loss) {
          y = ai.graphcore.Call<callee = f (float[3] a) => (float[3] b) { b = Mul(a, w) }>(x)
          loss = ReduceSumSquare<keepdims=0>(y)
        }""")
    x, w = noise(3), noise(3, seed=1)
    trainer = taut.Trainer(
        model,
        fetch=["Gradient___w", "Gradient___x", "Gradient___y", "Gradient___loss"],
        experimental=options,
    )
    results = trainer.step({"x": x, "w": w})
    assert_close(results["loss"], np.sum((x * w) ** 2))
    assert_close(results["Gradient___w"], 2 * x * x * w)
    assert_close(results["Gradient___x"], 2 * x * w * w)
    assert_close(results["Gradient___y"], 2 * x * w)
    assert results["Gradient___loss"] == 1


def test_a_weight_that_a_body_holds_is_trained_and_exported(tmp_path):
    model = parse("""
        held (bool flag, float[2] x) => (float loss) {
          y = If<then_branch = a () => (float[2] p) <float[2] w = {2, 3}> { p = Mul(x, w) },
                 else_branch = b () => (float[2] q) { q = Neg(x) }>(flag)
          loss = ReduceSum<keepdims=0>(y)
        }""")
    batch = {"flag": np.array(True), "x": np.float32([1, 2])}
    trainer = taut.Trainer(model, optimizer=taut.SGD(lr=1))
    trainer.step(batch)
    trainer.export(tmp_path / "held.onnx")
    np.testing.assert_array_equal(trainer.weights["w"], [1, 1])
    assert run_onnxruntime(tmp_path / "held.onnx", batch)["loss"] == 3
    assert_every_gradient(model, batch)


def assert_train_alike(structured, unrolled, loss, make_batch, options):
    optimizer = taut.SGD(lr=0.1, momentum=0.9, weight_decay=0.01)
    trainer = taut.Trainer(structured, loss, optimizer, experimental=options)
    plain = taut.Trainer(unrolled, loss, optimizer, experimental=CompilerOptions(outline=False))
    for seed in range(10):
        assert_close(trainer.step(make_batch(seed))["loss"], plain.step(make_batch(seed))["loss"])
    assert trainer.parameters == plain.parameters
    for name in plain.parameters:
        assert_close(trainer.weights[name], plain.weights[name])


@pytest.mark.parametrize("options", EVERY_OPTION)
def test_an_rnn_written_as_a_scan_trains_like_its_unrolled_form(options):
    loss = taut.MeanSquaredError("y")
    assert_train_alike(rnn(unrolled=False), rnn(unrolled=True), loss, rnn_batch, options)


@pytest.mark.parametrize("options", EVERY_OPTION)
def test_a_transformer_of_functions_trains_like_its_unrolled_form(options):
    loss = taut.CrossEntropy("logits")
    assert_train_alike(transformer(True), transformer(False), loss, transformer_batch, options)


def test_every_gradient_around_a_scan_and_around_functions():
    batch = rnn_batch(0)
    assert_every_gradient(with_loss(rnn(False), "y"), {"x": batch["x"], "start": batch["start"]})
    batch = transformer_batch(0)
    del batch["labels"]
    model = onnx.load_from_string(with_loss(transformer(True), "logits"))
    for node in itertools.chain(*(function.node for function in model.functions)):
        if node.op_type == "LeakyRelu":
            node.op_type = "Celu"  # It has no kink for a difference to cross.
    assert_every_gradient(model.SerializeToString(), batch)


@pytest.mark.parametrize(
    ("formula", "slope"),
    [("Sqrt(row)", 1 / 4), ("Log(row)", 1 / 4), ("Reciprocal(row)", -1 / 16)],
)
def test_what_the_last_trip_carries_out_unread_adds_no_nan(formula, slope):
    model = parse(f"""
        lagging (float[1] start, float[2,1] x) => (float loss) {{
          unread, y = Scan<num_scan_inputs=1,
              body = trip (float[1] h, float[1] row) => (float[1] next, float[1] out) {{
            next = {formula}
            out = Identity(h)
          }}>(start, x)
          loss = ReduceSum<keepdims=0>(y)
        }}""")
    inputs = {"start": noise(1), "x": np.float32([[4], [0]])}
    assert_close(
        taut.Trainer(model, fetch=["Gradient___x"]).step(inputs)["Gradient___x"], [[slope], [0]]
    )


@pytest.mark.parametrize("recompute", [None, taut.Recompute("all")])
@pytest.mark.parametrize(("direction", "sides"), [("forward", 1), ("bidirectional", 2)])
def test_every_gradient_around_grus_that_are_loops(direction, sides, recompute):
    model = parse(
        f"""grus (float[3,2,2] x) => (float[{sides},2,2] y) {{
          h = Tanh(x)
          all, last = GRU<hidden_size=2, direction="{direction}">(h, w, r)
          joined = ReduceMean<keepdims=0>(all, second)
          more, end = GRU<hidden_size=2, direction="{direction}">(joined, w, r, "", "", last)
          y = MatMul(end, head)
        }}""",
        w=noise(sides, 6, 2),
        r=noise(sides, 6, 2, seed=1),
        head=noise(2, 2),
        second=[1],
    )
    options = {"recompute": recompute} if recompute else {}
    assert_every_gradient(with_loss(model, "y"), {"x": noise(3, 2, 2)}, **options)


def test_the_histogram_reads_the_gradients_behind_a_loop():
    model = parse(
        """behind (float[2,2] x) => (float loss) {
          h = Loop<body = trip (int64 i, bool c, float[2,2] a) => (bool d, float[2,2] b) {
            d = Identity(c)
            b = Mul(a, gain)
          }>(two, "", x)
          y = MatMul(h, w)
          large = Mul(y, thousand)
          loss = ReduceSum<keepdims=0>(large)
        }""",
        two=2,
        gain=noise(2),
        w=noise(2, 2),
        thousand=np.float32(1000),
    )
    trainer = taut.Trainer(model, optimizer=taut.SGD(0), loss_scale=taut.HistogramLossScale(64))
    assert list(trainer.steps([{"x": noise(2, 2)}] * 4)["loss_scale"]) == [64, 32, 16, 8]


def test_max_trips_also_bounds_inference():
    predictor = taut.Predictor(parse(WHILE, w=np.float32([1, 1])), max_trips=3)
    with pytest.raises(taut.InputError, match="3 trips"):
        predictor.run({"x": np.float32([2, 2])})


def test_a_run_over_the_budget_does_not_spoil_later_ones():
    budget = taut.Predictor(GROWING).plan(growing()).total_bytes
    predictor = taut.Predictor(GROWING, memory=budget)
    with pytest.raises(taut.BudgetError):
        predictor.run(growing(trips=500))
    assert predictor.run(growing())["sums"].shape == (5,)


def test_a_branch_that_is_not_taken_need_not_suit_the_shapes():
    model = parse(
        """
        guarded (bool flag, float[N] x) => (float[M] y) {
          y = If<then_branch = a () => (float[2] p) { p = MatMul(x, w) },
                 else_branch = b () => (float[N] q) { q = Neg(x) }>(flag)
        }""",
        w=noise(3, 2),
    )
    assert_runs_as_onnxruntime(model, {"flag": False, "x": noise(2)}, {"flag": True, "x": noise(3)})
    for flag, x in ((False, noise(2)), (True, noise(3))):
        assert_every_gradient(with_loss(model, "y"), {"flag": flag, "x": x})
    with pytest.raises(taut.ModelError, match="MatMul"):
        taut.Predictor(model).run({"flag": True, "x": noise(2)})
