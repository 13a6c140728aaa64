"""Shapes that the data decide, as through NonZero, Compress, Unique and NonMaxSuppression."""

import numpy as np
import onnx
import pytest

import taut
from small_models import run_onnxruntime
from text_models import assert_matches, build, check_training, f32, noise

WEIGHTS = {"w": noise(4, 4), "zero": f32(0), "most": np.array([3]), "overlap": f32([0.1])}
ACTIVATIONS = "h = MatMul(x, w) \n r = Relu(h) \n"
CHOOSERS = {
    "NonZero": "chosen = NonZero(r)",
    "Unique": "s = Sign(r) \n chosen = Unique<axis=0>(s)",
    "Compress": """m = ReduceMin<keepdims=0>(h, last)  c = Greater(m, bar)
                   chosen = Compress<axis=0>(h, c)""",
    "NonMaxSuppression": """boxes = Unsqueeze(h, first) \n t = Transpose<perm=[0,2,1]>(boxes)
                            chosen = NonMaxSuppression(boxes, t, most, overlap)""",
}


def with_outputs(body, inputs, weights, *names):
    model = onnx.load_from_string(build(body, inputs, {}, weights))
    for name in names:
        model.graph.output.add(name=name)
    return model


def with_function(model, text):
    model.opset_import.add(domain="own", version=1)
    header = '<domain: "own", opset_import: ["": 18]>'
    model.functions.append(onnx.parser.parse_function(header + text))
    return model.SerializeToString()


def model_of(op, ending):
    weights = WEIGHTS | {"last": np.array([1]), "first": np.array([0]), "bar": f32(-0.5)}
    body = f"{ACTIVATIONS} {CHOOSERS[op]} \n {ending}"
    return with_outputs(body, {"x": noise(9, 4)}, weights, "y").SerializeToString()


def batches(width=4):
    x = noise(9, width)
    return [{"x": each} for each in (x, -3 * noise(width, 9).T, 0 * x, np.abs(x), x)]


def follow_onnxruntime(model):
    """Returns the shapes that "y" had."""
    predictor, shapes = taut.Predictor(model), set()
    for batch in batches():
        expected = run_onnxruntime(model, batch)
        assert_matches(predictor.run(batch), expected)
        shapes.add(expected["y"].shape)
    return shapes


@pytest.fixture
def compilations(monkeypatch, capfd):
    """Says how many programs were made since it was last asked."""
    monkeypatch.setenv("TAUT_TRACE", "time")
    return lambda: capfd.readouterr().err.count("# assemble")


@pytest.mark.parametrize("op", CHOOSERS)
@pytest.mark.parametrize(
    "ending", ["y = Identity(chosen)", "z = Transpose(chosen) y = Cast<to=1>(z)"]
)
def test_at_the_end_of_a_graph_one_program_serves_all_data(op, ending):
    model = model_of(op, ending)
    predictor = taut.Predictor(model)
    predictor.plan({"x": (9, 4)})  # It would ask for a batch if values decided a shape.
    shapes = set()
    for batch in batches():
        expected = run_onnxruntime(model, batch)["y"]
        np.testing.assert_allclose(predictor.run(batch)["y"], expected, 1e-5, 1e-6, strict=True)
        shapes.add(expected.shape)
    assert len(shapes) > 1 or op == "NonMaxSuppression"


@pytest.mark.parametrize("op", CHOOSERS)
def test_other_nodes_read_what_activations_chose(op):
    shapes = follow_onnxruntime(model_of(op, "y = Neg(chosen)"))
    assert len(shapes) > 1 or op == "NonMaxSuppression"


CHOICE = "c = Greater(h, zero)  places = NonZero(c)  rows = Transpose(places) "
PICK = f"{CHOICE} picked = GatherND(h, rows)"
REGIONS = {
    "branch": f"""top = ReduceMax<keepdims=0>(h)  any = Greater(top, zero)
        y = If<then_branch = a () => (float[?] picked) {{ {PICK} }},
               else_branch = b () => (float[?] none) {{ none = Identity(overlap) }}>(any)""",
    "loop": """y = Loop<body = b (int64 t, bool on, float[?] v) => (bool on, float[?] kept) {
            row = Gather(h, t)  c = Greater(row, zero)  more = Compress(row, c)
            kept = Concat<axis=0>(v, more) }>(most, "", overlap)""",
    "function": "y = own.pick(h, zero)",
}


def region_model(region):
    model = with_outputs(ACTIVATIONS + REGIONS[region], {"x": noise(9, 4)}, WEIGHTS, "y")
    return with_function(model, f"pick (h, zero) => (picked) {{ {PICK} }}")


@pytest.mark.parametrize("region", REGIONS)
def test_a_region_reads_what_its_activations_chose(region):
    assert len(follow_onnxruntime(region_model(region))) > 1


def test_gradients_pass_through_what_a_function_chose():
    trainer = taut.Trainer(
        region_model("function"),
        taut.MeanSquaredError("y"),
        taut.SGD(lr=0),
        train=["w"],
        fetch=["Gradient___w"],
    )
    for batch in batches()[:2]:
        h = np.maximum(batch["x"] @ WEIGHTS["w"], 0)
        count = np.count_nonzero(h)
        result = trainer.step(batch | {"target": np.zeros(count, np.float32)})
        assert_matches(result, {"Gradient___w": batch["x"].T @ (2 * h / count)})


@pytest.mark.parametrize("in_function", [False, True])
def test_a_decision_that_rounding_could_tip_is_taken_once(in_function):
    body = """h = MatMul(x, w)  c = Greater(h, bar)  d = Less(h, bar)  either = Or(c, d)
              places = NonZero(either)  y = Neg(places)"""
    inputs, w = {"x": noise(9, 4096), "bar": noise(9, 4)}, noise(4096, 4)
    call = "y, either, h = own.f(x, w, bar)"
    model = with_outputs(call if in_function else body, inputs, {"w": w}, "y", "either", "h")
    predictor = taut.Predictor(
        with_function(model, f"f (x, w, bar) => (y, either, h) {{ {body} }}")
    )
    by_kernel, exact = predictor.run(inputs)["h"], f32(np.float64(inputs["x"]) @ w)
    assert (by_kernel != exact).any()
    for bar in (by_kernel, exact):
        result = predictor.run(inputs | {"bar": bar})
        np.testing.assert_array_equal(-result["y"], np.nonzero(result["either"]))


def test_a_length_may_take_more_work_than_the_reference_evaluation_is_allowed():
    body = """h = MatMul(x, x)  durations = ReduceMean<keepdims=0>(h)  n = Cast<to=7>(durations)
              y = Range(start, n, stride)"""
    x = np.full((2600, 2600), 1 / 16, np.float32)
    assert len(x) ** 3 > 2**34
    model = with_outputs(body, {"x": x}, {"start": np.array(0), "stride": np.array(1)}, "y")
    predictor = taut.Predictor(model.SerializeToString())
    np.testing.assert_array_equal(predictor.run({"x": x})["y"], np.arange(2600 // 256))
    assert predictor.plan({"x": x}).total_bytes > 2 * x.nbytes  # That of the probe.


def test_a_long_series_of_decisions_takes_few_probes(compilations):
    body = """s, y = Loop<body = b (int64 t, bool on, float[9, 4] v, float[?] sums)
            => (bool more, float[9, 4] halved, float[?] longer) {
        halved = Mul(v, half)  top = ReduceMax<keepdims=0>(halved)  more = Greater(top, bar)
        longer = Concat<axis=0>(sums, overlap) }>("", on_at_first, x, overlap)"""
    constants = {"half": f32(0.5), "bar": f32(1e-30), "on_at_first": np.array(True)}
    inputs = {"x": noise(9, 4)}
    model = with_outputs(body, inputs, constants | {"overlap": f32([0.1])}, "y").SerializeToString()
    y = taut.Predictor(model).run(inputs)["y"]
    assert len(y) == len(run_onnxruntime(model, inputs)["y"]) > 100
    assert 1 < compilations() < 20


ROUTED = """h = MatMul(x, w)  score = ReduceSum<keepdims=0>(h, last)  c = Greater(score, zero)
            chosen = Compress<axis=0>(h, c)  y = MatMul(chosen, expert)
            squares = Mul(y, y)  loss = ReduceSum<keepdims=0>(squares)"""


def routed(body=ROUTED, width=4):
    weights = {"w": noise(width, width) / f32(np.sqrt(width)), "expert": noise(width, 3)}
    constants = {"last": np.array([1]), "zero": f32(0), "half": f32(0.5), "on": np.array(True)}
    return build(body, {"x": noise(9, width)}, {"loss": f32(0)}, weights | constants), weights


@pytest.mark.parametrize("way", ["plain", "recomputed", "offloaded"])
def test_training_follows_the_rows_that_a_router_picks(way, tmp_path):
    model, weights = routed(width=384)
    overhead = taut.Trainer(model).plan(batches(384)[0]).overhead_bytes
    options = {
        "plain": {},
        "recomputed": {"recompute": taut.Recompute("all")},
        "offloaded": {"memory": overhead + 600 * 1024, "offload": tmp_path},
    }[way]
    lr = 1e-6
    trainer = taut.Trainer(model, optimizer=taut.SGD(lr=lr, momentum=0.5), **options)
    w, expert = np.float64(weights["w"]), np.float64(weights["expert"])
    velocities, counts = [0, 0], set()
    for batch in batches(384):
        rows = batch["x"][(batch["x"] @ w).sum(1) > 0]
        y = rows @ w @ expert
        np.testing.assert_allclose(trainer.evaluate(batch)["loss"], (y * y).sum(), 1e-4)
        np.testing.assert_allclose(trainer.step(batch)["loss"], (y * y).sum(), 1e-4)
        gradients = [rows.T @ (2 * y) @ expert.T, (rows @ w).T @ (2 * y)]
        velocities = [0.5 * v + g for v, g in zip(velocities, gradients, strict=True)]
        w, expert = w - lr * velocities[0], expert - lr * velocities[1]
        counts.add(len(rows))
    assert (trainer.plan(batches(384)[0]).offloaded_bytes > 0) == (way == "offloaded")
    assert 0 in counts
    assert len(counts) > 2
    np.testing.assert_allclose(trainer.weights["w"], w, 1e-4, 1e-7)
    np.testing.assert_allclose(trainer.weights["expert"], expert, 1e-4)


def test_a_probe_draws_the_random_numbers_of_its_step():
    body = ROUTED.replace("h = MatMul(x, w)", "d = Dropout(x, half, on)  h = MatMul(d, w)")
    trainer = taut.Trainer(routed(body)[0], optimizer=taut.SGD(lr=0), fetch=["score", "c"])
    results = [trainer.step({"x": noise(9, 4)}) for _ in range(4)]
    for result in results:
        np.testing.assert_array_equal(result["c"], result["score"] > 0)
    assert len({result["c"].tobytes() for result in results}) > 1


def test_programs_are_kept_while_the_weights_change_and_the_outcome_does_not(compilations):
    trainer = taut.Trainer(routed()[0], optimizer=taut.SGD(lr=1e-4))
    batch = {"x": noise(9, 4)}
    before = trainer.step(batch)["loss"]
    assert compilations() == 2
    assert trainer.step(batch)["loss"] < before
    assert compilations() == 0
    trainer.step({"x": -batch["x"]})
    assert compilations() == 1


def test_refusals_lead_to_a_budget_that_works():
    model, batch = routed(width=384)[0], batches(384)[0]
    with pytest.raises(taut.BudgetError, match="just to work out a shape") as for_probe:
        taut.Trainer(model, memory="1KiB").step(batch)
    with pytest.raises(taut.BudgetError, match=r"bytes\), but") as for_step:
        taut.Trainer(model, memory=for_probe.value.minimum_bytes).step(batch)
    trainer = taut.Trainer(model, memory=for_step.value.minimum_bytes)
    assert_matches(trainer.step(batch), taut.Trainer(model).step(batch))


def test_a_computed_shape_needs_a_whole_batch():
    model = onnx.load_from_string(routed()[0])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    model = model.SerializeToString()
    with pytest.raises(taut.InputError, match=r'"x" decide a shape, so a plan needs a batch'):
        taut.Trainer(model).plan({"x": (9, 4)})
    assert taut.Trainer(model).plan({"x": noise(9, 4)}).arena_bytes >= 9 * 4 * 4
    with pytest.raises(taut.UnsupportedError, match="cannot be cut up to accumulate"):
        taut.Trainer(model, accumulate=3).step({"x": noise(9, 4)})


def test_a_mask_of_inputs_picks_rows_to_train_on():
    body = """is_padding = Equal(labels, padding)  counts = Not(is_padding)
              places = NonZero(counts)  rows = Transpose(places)  y = GatherND(w, rows)"""
    w = noise(5, 3)
    for labels in ([1, -100, 2, -100, 0], [-100, 3, 3, 3, 3]):
        counts = np.array(labels) != -100
        dy, gradient = noise(counts.sum(), 3), np.zeros_like(w)
        gradient[counts] = dy
        weights, inputs = {"w": w, "padding": np.array(-100)}, {"labels": np.array(labels)}
        check_training(body, weights, inputs=inputs, y=w[counts], dy=dy, gradients={"w": gradient})


def test_each_new_mask_gets_its_own_shape():
    inputs = {"x": noise(4), "keep": np.ones(4, bool)}
    body = "e = Exp(x) \n kept = Compress(e, keep) \n y = ReduceMean<keepdims=0>(kept)"
    predictor = taut.Predictor(build(body, inputs, {"y": f32(0)}))
    for keep in np.array([[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1]], bool):
        y = predictor.run(inputs | {"keep": keep})["y"]
        np.testing.assert_allclose(y, np.exp(inputs["x"][keep]).mean(), 1e-6)
