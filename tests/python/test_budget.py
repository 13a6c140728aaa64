"""A budget changes what is kept and what is computed again, and nothing else."""

import re
from functools import partial

import numpy as np
import pytest

import taut
from budgets import (
    LAYERS,
    RECIPES,
    SHAPE,
    assert_same_steps,
    language_model,
    minimum_of,
    savings_of,
    stack,
)
from command import run, run_json
from layered_models import TOKENS, VOCABULARY, transformer
from taut.experimental import CompilerOptions, schedule
from text_models import build, noise, with_open_batch

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path", "ignore:the offload folder")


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
    # With fewer samples, a third of the arena is less than the search itself takes.
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(1024, TOKENS))
    batch, options = {"ids": ids, "labels": ids}, CompilerOptions(inline_calls=inline_calls)

    def make(**budget):
        model, loss = transformer(as_functions=True, layers=24), taut.CrossEntropy("logits")
        # The fetch rules out slices of the batch, so that recomputation must do the work.
        return taut.Trainer(
            model, loss, taut.SGD(1e-6), fetch=["logits"], experimental=options, **budget
        )

    free = make().plan(batch)
    tight = make(memory=free.total_bytes - 2 * free.arena_bytes // 3)
    assert free.flops < tight.plan(batch).flops < 1.4 * free.flops
    assert_same_steps(tight, make(), batch)


@pytest.mark.parametrize("offloads", [False, True])
def test_a_large_graph_is_fitted_or_refused_with_few_programs(
    offloads, tmp_path, monkeypatch, capfd
):
    # With a small batch, a search would take the compiler more memory than it could save.
    model, loss = stack([0] * 1000, np.random.default_rng(0))
    model, batch = with_open_batch(model), batch_of((4096, *SHAPE[1:]))
    # The fetch rules out slices of the batch, so that recomputation must do the work.
    options = {"offload": tmp_path if offloads else None, "fetch": ["x1000"]}
    make = partial(taut.Trainer, model, loss, taut.SGD(0.1), **options)
    free = make().plan(batch)
    monkeypatch.setenv("TAUT_TRACE", "time")

    def programs_made():
        return capfd.readouterr().err.count("# assemble:")

    minimum = minimum_of(make, batch)
    assert 1 < programs_made() <= 12
    assert minimum < free.total_bytes - 0.9 * free.arena_bytes
    for budget in (minimum, free.total_bytes - free.arena_bytes // 2):
        plan = make(memory=budget).plan(batch)
        assert 1 < programs_made() <= 16
        assert plan.total_bytes <= budget
    # Half of the products run again, and the room is used.
    assert plan.flops < 1.2 * free.flops
    assert plan.arena_bytes > 0.48 * free.arena_bytes


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("budget", [0, 4000])
@pytest.mark.parametrize("largest", ["Constants", "Weights", "The arena"])
def test_a_refusal_names_a_size_that_fits_and_the_largest_part(largest, budget, offloads, tmp_path):
    rows, layers, table = {
        "Constants": (4, 1, 40_000),
        "Weights": (4, 200, 4),
        "The arena": (4000, 1, 4),
    }[largest]
    body = "row = Gather(table, i) shift = Cast<to=1>(row) x0 = Add(x, shift)"
    body += "".join(f" x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    weights = {f"w{i}": noise(8, 8) + i for i in range(layers)}
    weights["table"] = np.arange(8 * table).reshape(table, 8)
    batch = {"x": noise(rows, 8), "i": np.arange(rows) % 4}
    model = build(body, batch, {f"x{layers}": batch["x"]}, weights)
    loss, folder = taut.MeanSquaredError(f"x{layers}"), tmp_path if offloads else None
    make = partial(taut.Trainer, model, loss, offload=folder)
    batch["target"] = batch["x"]

    with pytest.raises(taut.BudgetError, match=rf"hint: .*\. {largest}") as refusal:
        make(memory=budget).plan(batch)
    text = str(refusal.value)
    assert ("offload folder" in text) == (largest != "Constants" and not offloads)
    size = re.search(r"a budget of (\w+)", text)[1]
    assert make(memory=size).plan(batch).total_bytes <= 1.01 * refusal.value.minimum_bytes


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


@pytest.mark.parametrize("seed", range(6))
def test_a_budget_shrinks_the_tables_of_ctc_as_far_as_by_hand(seed, tmp_path):
    random = np.random.default_rng(seed)
    size, frames, labels = (int(random.integers(*ends)) for ends in ((1, 4), (400, 600), (80, 150)))
    batch = {"x": noise(frames, size, 3), "targets": random.integers(1, 5, (size, labels))}
    batch |= {"input_lengths": np.full(size, frames), "target_lengths": np.full(size, labels)}
    model = build(
        "z = MatMul(x, w)", {"x": batch["x"]}, {"z": noise(frames, size, 5)}, {"w": noise(3, 5)}
    )
    options = {"threads": 1 + seed % 3, "offload": tmp_path if seed % 2 else None}

    def make(tables=None, **budget):
        loss = taut.CTC("z", from_logits=True, memory=tables)
        return taut.Trainer(model, loss, taut.SGD(0.01), **options, **budget)

    free, minimum = make().plan(batch).total_bytes, minimum_of(make, batch)
    least_tables = minimum_of(partial(make, 0), batch)
    half = (free + make().plan(batch).overhead_bytes) / 2
    assert minimum <= minimum_of(partial(make, least_tables), batch) < half
    for budget in (minimum, (minimum + free) // 2):
        tight = make(memory=budget)
        assert tight.plan(batch).total_bytes <= budget
        assert "the tables of CTC" in savings_of(tight, batch)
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


def batch_of(shape=SHAPE):
    return {"x0": noise(*shape), "target": -noise(*shape)}


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("recompute", "again", "once", "most"),
    [
        (taut.Recompute(tensors=["l?_n"]), "l1_n", "l10_n", 0.9),
        (taut.Recompute("norms"), "l1_n", "l1_p", 0.9),
        (taut.Recompute("standard"), "l0_p", "l15_p", 0.5),
        (taut.Recompute("all", keep=["x4", "x8", "x12"]), "x3", "x4", 0.5),
    ],
)
def test_marked_values_are_computed_again(recompute, again, once, most, accumulate):
    model, loss = stack([1] * 16, np.random.default_rng(0))
    batch = batch_of((SHAPE[0] * accumulate, *SHAPE[1:]))
    options = {"accumulate": accumulate, "experimental": CompilerOptions(outline=False)}
    marked, free = (
        taut.Trainer(model, loss, taut.SGD(0.1), recompute=each, **options)
        for each in (recompute, taut.Recompute())
    )
    plan = marked.plan(batch)
    assert schedule(plan).find_tensors(f"{again}__re")
    assert not schedule(plan).find_tensors(f"{once}__re")
    assert plan.arena_bytes < most * free.plan(batch).arena_bytes
    assert plan.estimated_slowdown > 1
    assert_same_steps(marked, free, batch)


def test_marks_that_mean_nothing_are_refused():
    model, loss = stack([1], np.random.default_rng(0))
    with pytest.raises(taut.InputError, match='recompute: "lost" matches none'):
        taut.Trainer(model, loss, recompute=taut.Recompute(tensors=["lost"]))
    with pytest.raises(taut.InputError, match="none is asked for"):
        taut.Trainer(model, loss, recompute=taut.Recompute(keep=["x1"]))


def test_a_loop_saves_only_what_it_carries():
    body = """trips = Constant<value_int=40>() on = Constant<value=bool {1}>()
        y = Loop<body = trip (int64 i, bool c, float[8,16] h) => (bool d, float[8,16] o) {
          d = Identity(c) p = MatMul(h, up) a = Sin(p) b = Tanh(a) q = MatMul(b, down) o = Tanh(q)
        }>(trips, on, x)"""
    batch = {"x": noise(8, 16), "target": -noise(8, 16)}
    weights = {"up": noise(16, 20) / 2, "down": noise(20, 16) / 2}
    model = build(body, {"x": batch["x"]}, {"y": batch["x"]}, weights)

    def make(**budget):
        return taut.Trainer(model, taut.MeanSquaredError("y"), taut.SGD(0.1), **budget)

    free = make().plan(batch)
    tight = make(memory=(free.total_bytes + free.overhead_bytes) // 2)
    assert "each trip of a loop" in savings_of(tight, batch)
    assert_same_steps(tight, make(), batch)


WIDE = "p = MatMul(x, up) a = Tanh(p) {} y = MatMul(b, down)"
ON = "r = Constant<value_float=0.3>() on = Constant<value=bool {1}>()"
WITHIN_SAMPLES = {
    "nothing": "b = Identity(a)",
    "dropout": f"{ON} b = Dropout(a, r, on)",
    "a softmax of each": "b = Softmax<axis=1>(a)",
    "a weight for each": "b = Mul(a, each)",
}
ACROSS_SAMPLES = {
    "a softmax of all": "b = Softmax<axis=0>(a)",
    "a mean": "k = Constant<value_ints=[0]>() m = ReduceMean(a, k) b = Sub(a, m)",
    "batch norm": "b, m, v = BatchNormalization<training_mode=1>(a, gain, shift, mean, variance)",
    "pairs": "t = Transpose(a) s = MatMul(a, t) b = MatMul(s, a)",
    "a reshape": """k = Constant<value_ints=[256, 12]>() f = Reshape(a, k) b = Transpose(f)""",
    "a running sum": "k = Constant<value_int=0>() b = CumSum(a, k)",
}


@pytest.mark.parametrize("name", WITHIN_SAMPLES | ACROSS_SAMPLES)
def test_the_batch_is_sliced_only_where_its_samples_stay_apart(name):
    rows, body = 12 if name == "a reshape" else 96, (WITHIN_SAMPLES | ACROSS_SAMPLES)[name]
    weights = {"up": noise(2, 256), "down": noise(256, 2) / 256, "each": noise(rows, 1)}
    weights |= {n: 2 + noise(256) / (2 + len(n)) for n in ("gain", "shift", "mean", "variance")}
    weights = {n: w for n, w in weights.items() if n in WIDE + body}
    batch = {"x": noise(rows, 2), "labels": np.where(np.arange(rows) % 11 < 4, -100, 1)}
    model = build(WIDE.format(body), {"x": batch["x"]}, {"y": batch["x"]}, weights)

    def make(**budget):
        return taut.Trainer(model, taut.CrossEntropy("y"), taut.SGD(0.01), threads=1, **budget)

    tight = make(memory=minimum_of(make, batch))
    assert ("the batch" in savings_of(tight, batch)) == (name in WITHIN_SAMPLES)
    assert_same_steps(tight, make(), batch)


def test_a_large_head_is_updated_slice_by_slice():
    batch = {"x": noise(8, 128), "labels": 100 * np.arange(8)}
    model = build(
        "z = MatMul(x, w)", {"x": batch["x"]}, {"z": noise(8, 9000)}, {"w": noise(128, 9000) / 8}
    )

    def make(**budget):
        return taut.Trainer(model, taut.CrossEntropy("z"), taut.SGD(0.1, 0.5), threads=1, **budget)

    free = make().plan(batch)
    tight = make(memory=free.total_bytes - free.arena_bytes // 2)
    assert 'sliced: "w"' in savings_of(tight, batch)
    assert_same_steps(tight, make(), batch)


LARGE_LAYERS = {
    "a head": ("z = MatMul(h, w)", (64, 4100), 18),
    "a transposed head with a bias": ("z = Gemm<transB=1>(h, w, b)", (4100, 64), 18),
    "an inner layer": ("p = MatMul(h, w) a = Tanh(p) z = MatMul(a, last)", (64, 4100), 18),
    "a transposed one": (
        "p = Gemm<transB=1>(h, w) a = Tanh(p) z = MatMul(a, last)",
        (4100, 64),
        18,
    ),
    "a head in opset 12": ("z = MatMul(h, w)", (64, 4100), 12),
}


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("frozen", ["bf16", "int8"])
@pytest.mark.parametrize("name", LARGE_LAYERS)
def test_narrow_frozen_weights_do_not_raise_the_minimum(name, frozen, offloads, tmp_path):
    body, shape, opset = LARGE_LAYERS[name]
    weights = {"first": noise(8, 64), "w": noise(*shape) / 8}
    weights |= {
        n: w for n, w in {"b": noise(4100), "last": noise(4100, 3) / 64}.items() if f" {n})" in body
    }
    batch = {"x": noise(4, 8), "labels": np.arange(4) % 3}
    outputs = {"z": noise(4, 3 if "last" in weights else 4100)}
    model = build("h = MatMul(x, first) " + body, {"x": batch["x"]}, outputs, weights, opset)

    def make(frozen=frozen, **budget):
        options = {"lora": taut.LoRA(2, targets=["first"], frozen=frozen), "threads": 1}
        folder = tmp_path if offloads else None
        return taut.Trainer(
            model, taut.CrossEntropy("z"), taut.SGD(0.1), offload=folder, **options, **budget
        )

    def least_for_tensors(frozen):
        plan = make(frozen, memory=minimum_of(partial(make, frozen), batch)).plan(batch)
        return plan.total_bytes - plan.overhead_bytes

    # With offload a slice is all there is, and it is held in both types beside the scales.
    allowed = least_for_tensors("f32") + offloads * weights["w"].nbytes / 25
    assert least_for_tensors(frozen) <= allowed
    tight = make(memory=minimum_of(make, batch))
    assert tight.plan(batch).arena_bytes < weights["w"].nbytes / 2
    assert_same_steps(tight, make(), batch)


def test_an_evaluation_holds_no_logits_and_counts_the_optimizer_state():
    model, loss, batch = language_model()
    logits = taut.Predictor(model).run(batch)["z"]
    batch["labels"][:2] = logits[:2].argmax(-1)
    expected = taut.Trainer(model, loss, fetch=["z"]).evaluate(batch)
    assert 0.5 <= expected["accuracy"] < 1

    trainer = taut.Trainer(model, loss, memory=0, threads=1)
    for job in (trainer.plan, trainer.evaluate):
        with pytest.raises(taut.BudgetError) as refusal:
            job(batch)
    minimum, plan = refusal.value.minimum_bytes, taut.Trainer(model, loss, threads=1).plan(batch)
    overhead = float(re.search(r"of which (\S+) MiB", str(refusal.value))[1]) * 2**20
    assert 0 < minimum - overhead - plan.weight_bytes - plan.state_bytes < logits.nbytes / 2
    for memory in (None, minimum):
        actual = taut.Trainer(model, loss, memory=memory, threads=1).evaluate(batch)
        assert actual["accuracy"] == expected["accuracy"]
        assert actual["loss"] == pytest.approx(expected["loss"], 1e-6)


def test_a_weight_without_a_gradient_has_no_state_to_count():
    model, loss, batch = language_model(tied=False)

    def make(**budget):
        return taut.Trainer(model, loss, freeze=["head"], stop_gradient=["e"], threads=1, **budget)

    plan = make().plan(batch)
    trainer = make(memory=plan.total_bytes)
    assert trainer.step(batch)["loss"] > trainer.evaluate(batch)["loss"]


def test_the_batch_is_sliced_whichever_input_comes_first(tmp_path):
    inputs = {"x": noise(64, 64), "gain": noise(1, 64)}
    body = "a = Mul(x, gain) p = MatMul(a, u) h = Tanh(p) y = MatMul(h, v)"
    weights = {"u": noise(64, 512), "v": noise(512, 64)}
    minima = set()
    for names in (["x", "gain"], ["gain", "x"]):
        model = build(body, {name: inputs[name] for name in names}, {"y": inputs["x"]}, weights)
        make = partial(taut.Trainer, model, taut.MeanSquaredError("y"), offload=tmp_path)
        minima.add(minimum_of(make, inputs | {"target": inputs["x"]}))
    assert max(minima) < 1.02 * min(minima)


def test_a_plan_explains_itself(tmp_path):
    model, _ = stack([1] * 12, np.random.default_rng(0))
    (tmp_path / "model.onnx").write_bytes(model)
    command = f"plan {tmp_path}/model.onnx --loss mse"
    free = run_json(command)
    assert (free["savings"], free["estimated_slowdown"]) == ([], 1)
    sizes = [each["bytes"] for each in free["largest_at_peak"]]
    assert sizes == sorted(sizes, reverse=True)
    assert noise(*SHAPE).nbytes <= sizes[-1] < sum(sizes) < free["lower_bound_bytes"]

    text = run(f"{command} --recompute norms --keep-tensor l0_n --recompute-tensor l3_p").stdout
    assert "largest at the peak:" in text
    assert 'recomputed: "l10_n", "l11_n", "l1_n" and' in text
