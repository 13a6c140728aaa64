"""`fit` runs a frozen first part of the model once for each sample, and no result may show it."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest

import taut
from command import run
from peaks import minimum_of_command, peak_bytes
from ranks import passes_on_ranks
from small_models import assert_same_arrays
from text_models import build, f32, noise, with_open_batch

WIDE, NARROW, CLASSES, SAMPLES, BATCH = 1536, 16, 3, 200, 16
LOSS = taut.CrossEntropy("logits")
# A wide layer that is worth saving, between a narrow input and a narrow result.
BODY = "a = MatMul({}, up) b = Tanh(a) c = MatMul(b, wide) d = Tanh(c) {} = MatMul(d, down)"
WEIGHTS = {
    "up": noise(NARROW, WIDE) / 4,
    "wide": noise(WIDE, WIDE) / 24,
    "down": noise(WIDE, NARROW) / 24,
    "head": noise(NARROW, CLASSES),
}
NORM = {name: np.full(NARROW, 0.5, np.float32) for name in ("scale", "shift", "mean", "variance")}
DROPOUT = {"ratio": f32(0.3), "training": np.array(True)}


def network(before="y = Identity(x)", after="z = Identity(features)", weights=None, fixed=False):
    body = f"{before} {BODY.format('y', 'features')} {after} logits = MatMul(z, head)"
    inputs, outputs = {"x": noise(BATCH, NARROW)}, {"logits": noise(BATCH, CLASSES)}
    data = build(body, inputs, outputs, WEIGHTS | (weights or {}))
    return taut.Model(data if fixed else with_open_batch(data))


def samples(count=SAMPLES):
    return {"x": noise(count, NARROW), "labels": np.arange(count) % CLASSES}


def trainer_of(model, **options):
    options = {"train": ["head"], "profile": True} | options
    return taut.Trainer(model, LOSS, taut.SGD(0.1), **options)


def passes_through_wide_layer(trainer, rows=SAMPLES):
    """How often training has multiplied so many rows by the wide matrix."""
    profile = trainer.profile()
    flops = sum(x.flops for x in profile.kernels if f"[{WIDE},{WIDE}]" in x.types)
    return flops * profile.runs / (2 * rows * WIDE * WIDE)


def fit_both_ways(model, data=samples, options=None, callbacks=lambda *_: {}, **how):
    """Returns the trainer that may cache, once it has ended up like one that may not."""
    results = []
    for caches in (False, True):
        trainer, own = trainer_of(model, **options or {}), data()
        settings = {"epochs": 4, "batch_size": BATCH, "progress": False} | how
        history = trainer.fit(own, cache_frozen=caches, **settings, **callbacks(trainer, own))
        losses = [[x.loss, x.validation_loss or 0] for x in history]
        results.append({"losses": losses, **trainer.weights})
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, rtol=1e-4, atol=1e-5, err_msg=name)
    return trainer


def assert_cached(trainer):
    # The last group is filled up.
    assert 1 <= passes_through_wide_layer(trainer) < 1.1


def assert_not_cached(trainer):
    assert passes_through_wide_layer(trainer) > 3.8


@pytest.mark.filterwarnings("ignore:there is no fast path")
@pytest.mark.parametrize(
    ("options", "how"),
    [
        ({}, {}),
        ({}, {"shuffle": False}),
        ({}, {"batch_size": 1}),
        ({}, {"batch_size": SAMPLES - 1}),
        ({}, {"validation": samples(150)}),
        ({"accumulate": 2}, {}),
        ({"precision": "bf16"}, {}),
        ({"clip_norm": 0.1, "fetch": ["features", "x", "Gradient___logits"]}, {}),
    ],
    ids=lambda options: " ".join(options),
)
def test_the_frozen_part_runs_once_for_each_sample(options, how):
    trainer = fit_both_ways(network(), options=options, **how)
    filled = 2 if how.get("batch_size") == SAMPLES - 1 else 1.1
    assert 1 <= passes_through_wide_layer(trainer) < filled


def test_it_equals_a_loop_of_steps():
    fitted, stepped, data = trainer_of(network()), trainer_of(network()), samples()
    fitted.fit(data, epochs=3, batch_size=BATCH, shuffle=False, progress=False)
    for first in 3 * list(range(0, SAMPLES, BATCH)):
        stepped.step({name: x[first : first + BATCH] for name, x in data.items()})
    np.testing.assert_allclose(fitted.weights["head"], stepped.weights["head"], atol=1e-5)
    assert_cached(fitted)


@pytest.mark.filterwarnings("ignore:the model was exported")
def test_a_model_with_a_fixed_batch_size():
    assert_cached(fit_both_ways(network(fixed=True), validation=samples(150)))


MIXING = {
    "dropout": ("y = Dropout(x, ratio, training)", DROPOUT),
    "noise": ("n = RandomNormalLike(x) y = Add(x, n)", {}),
    "batch norm": (
        "y, m, v = BatchNormalization<training_mode=1>(x, scale, shift, mean, variance)",
        NORM,
    ),
    "mean": ("m = ReduceMean(x, first) y = Sub(x, m)", {"first": np.array([0])}),
    "softmax": ("y = Softmax<axis=0>(x)", {}),
    "running sum": ("y = CumSum(x, first)", {"first": np.array(0)}),
    "products": ("t = Transpose(x) p = MatMul(x, t) y = MatMul(p, x)", {}),
    "regrouping": ("t = Transpose(x) s = Shape(x) y = Reshape(t, s)", {}),
}
COUNT = "s = Shape<end=1>(x) n = Squeeze(s) places = Range(zero, n, one)"
NUMBERS = {"zero": np.array(0), "one": np.array(1), "last": np.array([1])}
MIXING["place"] = (
    f"{COUNT} f = Cast<to=1>(places) u = Unsqueeze(f, last) y = Add(x, u)",
    NUMBERS,
)
MIXING["neighbour"] = (f"{COUNT} i = Sub(places, one) y = Gather(x, i)", NUMBERS)


@pytest.mark.parametrize("kind", MIXING)
def test_nothing_is_kept_that_depends_on_more_than_its_sample(kind):
    nodes, weights = MIXING[kind]
    assert_not_cached(fit_both_ways(network(before=nodes, weights=weights)))


@pytest.mark.parametrize("kind", MIXING)
def test_the_cut_lies_before_such_an_op(kind):
    nodes, weights = MIXING[kind]
    nodes = nodes.replace("(x", "(features").replace(", x)", ", features)")
    nodes = nodes.replace("y =", "z =").replace("y,", "z,")
    assert_cached(fit_both_ways(network(after=nodes, weights=weights), validation=samples(150)))


def test_a_sample_may_be_looked_up_by_its_own_place():
    model = network(before=f"{COUNT} y = Gather(x, places)", weights=NUMBERS)
    assert_cached(fit_both_ways(model))


def test_a_short_batch_does_without_if_the_size_matters():
    model = network(before="s = Shape<end=1>(x) n = Cast<to=1>(s) y = Div(x, n)")
    assert 1.1 < passes_through_wide_layer(fit_both_ways(model)) < 1.3


def test_validation_keeps_nothing_behind_a_statistic_that_training_updates():
    nodes, weights = MIXING["batch norm"]
    model = network(before=nodes, weights=weights)
    fit_both_ways(model, validation=samples(SAMPLES))
    assert_cached(fit_both_ways(model, options={"mode": "eval"}, validation=samples(SAMPLES)))


def test_a_gradient_can_be_fetched_from_within():
    gradients = []

    def callbacks(*_):
        gradients.append([])
        return {"on_step": lambda now: gradients[-1].append(now.results["Gradient___b"])}

    fit_both_ways(network(), options={"fetch": ["Gradient___b"]}, callbacks=callbacks)
    np.testing.assert_allclose(*map(np.concatenate, gradients), atol=1e-6)
    assert np.abs(gradients[1][-1]).max() > 1e-4


def test_adapters_on_the_last_layer():
    lora = taut.LoRA(rank=2, targets=["head"])
    assert_cached(fit_both_ways(network(), options={"lora": lora, "train": []}))


def test_functions_are_looked_into():
    model = onnx.load_from_string(with_open_batch(build_with_function()))
    model.functions.append(
        onnx.parser.parse_function(
            '<domain: "own", opset_import: ["" : 18]> body (x, up, wide, down) => (z) '
            f"{{ {BODY.format('x', 'z')} }}"
        )
    )
    model.opset_import.append(onnx.helper.make_opsetid("own", 1))
    assert_cached(fit_both_ways(taut.Model(model.SerializeToString())))


def build_with_function():
    body = "z = own.body(x, up, wide, down) logits = MatMul(z, head)"
    return build(body, {"x": noise(BATCH, NARROW)}, {"logits": noise(BATCH, CLASSES)}, WEIGHTS)


@pytest.mark.parametrize(
    ("name", "event", "least", "most"),
    [("head", "on_step", 1, 1.1), ("up", "on_epoch", 4, 4.2), ("up", "on_step", 4, 8.2)],
)
def test_callbacks_may_set_weights(name, event, least, most):
    def callbacks(trainer, _):
        def shrink(_):
            trainer.weights[name] = trainer.weights[name] * 0.99

        return {event: shrink}

    trainer = fit_both_ways(network(), callbacks=callbacks, validation=samples(150))
    assert least <= passes_through_wide_layer(trainer) < most


def test_callbacks_may_load_weights_and_set_hyperparameters(tmp_path):
    other = trainer_of(network(weights={"up": -WEIGHTS["up"]}))
    other.save_weights(tmp_path / "other.npz")

    def callbacks(trainer, _):
        def change(report):
            trainer.set_hyperparameters(momentum=0.5 * (report.epoch % 2))
            if report.epoch == 2:
                trainer.load_weights(tmp_path / "other.npz")

        return {"on_epoch": change}

    assert 2 <= passes_through_wide_layer(fit_both_ways(network(), callbacks=callbacks)) < 2.2


def test_callbacks_may_change_the_data_in_place():
    def callbacks(_, data):
        def flip(_):
            data["x"][:10] *= -1

        return {"on_epoch": flip}

    fit_both_ways(network(), callbacks=callbacks)


def test_nothing_is_done_where_it_does_not_pay():
    def runs_beside_steps(model, data, epochs):
        trainer = trainer_of(model)
        trainer.fit(data, epochs=epochs, batch_size=BATCH, progress=False)
        return trainer.profile().runs - trainer.step_count

    assert runs_beside_steps(network(), samples(), 2) > 0
    assert runs_beside_steps(network(), samples(), 1) == 0
    assert runs_beside_steps(network(), samples(4), 2) == 0
    # These features take longer to read than to compute.
    weights = {"up": WEIGHTS["up"], "head": noise(WIDE, CLASSES)}
    shapes = {"x": noise(BATCH, NARROW)}, {"logits": noise(BATCH, CLASSES)}
    widening = build("a = MatMul(x, up) logits = MatMul(a, head)", *shapes, weights)
    assert runs_beside_steps(taut.Model(with_open_batch(widening)), samples(20_000), 2) == 0


def test_it_does_without_if_no_file_can_be_that_large():
    model, before = network(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, before[1]))
    try:
        trainer = fit_both_ways(model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert_not_cached(trainer)


def text_network(pooling, context="y = Identity(e)"):
    body = f"e = Gather(table, ids) {context} {BODY.format('y', 'features')} {pooling}"
    weights = WEIGHTS | NUMBERS | {"table": noise(50, NARROW), "positions": np.array([1])}
    weights |= {"third": np.array([2]), "unit": f32(1), "lowest": np.finfo(np.float32).min}
    inputs = {"ids": np.zeros((1, 1), np.int64), "mask": noise(1, 1)}
    weights = {name: np.asarray(x) for name, x in weights.items()}
    data = build(f"{body} logits = MatMul(z, head)", inputs, {"logits": noise(1, CLASSES)}, weights)
    model = onnx.load_from_string(with_open_batch(data))
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[1].dim_param = "length"
    return taut.Model(model.SerializeToString())


# Padding counts in this mean, so a sample's result depends on its batch's length.
UNMASKED = "z = ReduceMean<keepdims=0>(features, positions)"


def texts(count=SAMPLES):
    random = np.random.default_rng(0)
    ids = [random.integers(1, 50, random.integers(1, 7)) for _ in range(count)]
    return {
        "ids": ids,
        "mask": [np.ones(len(x), np.float32) for x in ids],
        "labels": np.arange(count) % CLASSES,
    }


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_result_is_kept_only_for_its_own_padding(shuffle):
    how = {"shuffle": shuffle, "buckets": 3, "validation": texts(50)}
    cached = fit_both_ways(text_network(UNMASKED), texts, **how)
    whole = trainer_of(text_network(UNMASKED))
    whole.fit(texts(), epochs=4, batch_size=BATCH, cache_frozen=False, progress=False, **how)
    assert passes_through_wide_layer(cached) < 0.55 * passes_through_wide_layer(whole)


MASKED = (
    """w = Unsqueeze(mask, third) t = Mul(features, w) z = ReduceSum<keepdims=0>(t, positions)"""
)
FIRST = "z = Gather<axis=1>(features, zero)"
LENGTH = "s = Shape<start=1, end=2>(e) n = Squeeze(s)"


def attention(hiding):
    return f"""k = Transpose<perm=[0, 2, 1]>(e) scores = MatMul(e, k)
        row = Unsqueeze(mask, positions) {hiding} p = Softmax(hidden) y = MatMul(p, e)"""


ADDED = attention("off = Sub(unit, row) bias = Mul(off, lowest) hidden = Add(scores, bias)")
CHOSEN = attention("on = Cast<to=9>(row) hidden = Where(on, scores, lowest)")
CAUSAL = attention(
    f"""{LENGTH} r = Range(zero, n, one) u = Unsqueeze(r, last) on = LessOrEqual(r, u)
    hidden = Where(on, scores, lowest)"""
)


def passes_in_later_epochs(model, data, **how):
    """Compares with a run that does not cache, and counts the work after the first epoch."""
    marks = []

    def callbacks(trainer, _):
        return {"on_epoch": lambda _: marks.append(passes_through_wide_layer(trainer))}

    fit_both_ways(model, data, callbacks=callbacks, buckets=3, **how)
    return marks[-1] - marks[-4]


@pytest.mark.parametrize("pooling", [MASKED, FIRST], ids=["masked", "first"])
@pytest.mark.parametrize("context", [ADDED, CHOSEN, CAUSAL], ids=["added", "chosen", "causal"])
def test_a_result_serves_longer_batches_if_their_padding_is_hidden(pooling, context):
    assert passes_in_later_epochs(text_network(pooling, context), texts) == pytest.approx(
        0, abs=1e-6
    )


SEES_PADDING = {
    "no mask": (MASKED, attention("hidden = Identity(scores)")),
    "a weak mask": (MASKED, attention("hidden = Add(scores, row)")),
    "a plain mean": (UNMASKED, ADDED),
    "a plain sum": ("z = ReduceSum<keepdims=0>(features, positions)", ADDED),
    "a maximum": (MASKED.replace("ReduceSum", "ReduceMax"), ADDED),
    "the last position": ("i = Neg(one) z = Gather<axis=1>(features, i)", ADDED),
    "the length": (MASKED, f"{LENGTH} f = Cast<to=1>(n) y = Div(e, f)"),
    "a sum from the end": (MASKED, "y = CumSum<reverse=1>(e, one)"),
}


@pytest.mark.parametrize("kind", SEES_PADDING)
def test_it_does_not_if_the_model_sees_the_padding(kind):
    assert passes_in_later_epochs(text_network(*SEES_PADDING[kind]), texts) > 0.1


@pytest.mark.parametrize("context", [ADDED, CHOSEN], ids=["added", "chosen"])
def test_nor_if_the_masks_do_not_hide_it(context):
    def with_hidden_samples():
        data = texts()
        data["mask"][::2] = [0 * x for x in data["mask"][::2]]
        return data

    model = text_network(FIRST, context)
    assert passes_in_later_epochs(model, with_hidden_samples) > 0.1
    assert passes_in_later_epochs(model, texts, padding={"mask": 1}) > 0.1
    assert passes_in_later_epochs(text_network(MASKED), texts, padding={"mask": 0.5}) > 0.1


@pytest.mark.parametrize("layers", [(UNMASKED,), (MASKED, ADDED)], ids=["unmasked", "masked"])
@pytest.mark.parametrize("steps", [5, 13, 20, 38])
def test_a_resumed_run_has_the_same_bits(tmp_path, layers, steps):
    how = {"batch_size": BATCH, "validation": texts(50), "progress": False}
    straight, first = (trainer_of(text_network(*layers)) for _ in range(2))
    expected = straight.fit(texts(), epochs=3, **how)
    path = tmp_path / "run.onnx"
    first.fit(
        texts(), epochs=3, checkpoint=path, on_step=lambda _: first.step_count == steps, **how
    )
    resumed = taut.Trainer(path, profile=True)
    last = resumed.fit(texts(), **how)[-1]
    assert (last.loss, last.validation_loss) == (expected[-1].loss, expected[-1].validation_loss)
    assert_same_arrays(resumed.weights, straight.weights)
    assert resumed.profile().runs > resumed.step_count - steps


@pytest.mark.parametrize("ragged", [False, True])
def test_a_bad_sample_stops_the_same_step(ragged):
    model, data = (text_network(MASKED, ADDED), texts()) if ragged else (network(), samples())
    data["ids" if ragged else "x"][77][0] = 1000 if ragged else np.nan
    outcomes = []
    for caches in (False, True):
        trainer = trainer_of(model)
        with pytest.raises(taut.InputError, match="sample 77 of the training data") as error:
            trainer.fit(data, epochs=2, batch_size=BATCH, cache_frozen=caches, progress=False)
        outcomes.append((str(error.value), trainer.step_count))
    assert outcomes[0] == outcomes[1]
    assert trainer.profile().runs > trainer.step_count


def fit_on_a_replica():
    trainer = fit_both_ways(network(), options={"distributed": True})
    assert trainer.profile().runs == trainer.step_count


def test_replicas_do_without():
    passes_on_ranks(2, fit_on_a_replica)


@pytest.mark.parametrize("offload", ["", "--offload ."])
def test_results_that_are_larger_than_the_budget(tmp_path, monkeypatch, offload):
    monkeypatch.chdir(tmp_path)
    # The head reads the whole of the wide layer, which makes 60 MiB of results.
    body = f"{BODY.format('x', 'unused')} logits = MatMul(d, head)"
    shapes = {"x": noise(BATCH, NARROW)}, {"logits": noise(BATCH, CLASSES)}
    weights = WEIGHTS | {"head": noise(WIDE, CLASSES)}
    taut.Model(with_open_batch(build(body, *shapes, weights))).save("model.onnx")
    taut.save_tensors("data.npz", samples(10_240))
    job = "train model.onnx --data data.npz --loss cross-entropy --train head --epochs 2"
    job += f" --batch-size 256 {offload}"
    least = minimum_of_command(job)
    budget = 56 << 20
    # The least budget has no room for a batch's results, and must still be enough.
    assert peak_bytes(f"{job} --memory {least}") <= least < budget
    assert peak_bytes(f"{job} --memory {budget} -o tight.onnx") <= budget
    run(f"{job} --no-cache-frozen -o whole.onnx")
    tight, whole = (taut.Trainer(x, LOSS).weights["head"] for x in ("tight.onnx", "whole.onnx"))
    np.testing.assert_allclose(tight, whole, atol=1e-4)

    options = {"memory": budget, "offload": os.getcwd() if offload else None}
    trainer = trainer_of(taut.Model("model.onnx"), **options)
    trainer.fit("data.npz", epochs=2, batch_size=256, progress=False)
    assert trainer.profile().runs == 40 + trainer.step_count
