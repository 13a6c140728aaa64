"""A step over micro-batches against one step on the whole batch."""

import numpy as np
import pytest

import taut
from layered_models import FUNCTION_HEADER, noise, parse, transformer, transformer_batch
from small_models import assert_close, batch_norm_net, mlp, rigid_mlp, rows, samples

LOSS = taut.CrossEntropy("logits")
SGD = taut.SGD(lr=0.5, momentum=0.5)


def unevenly_labelled(seed=1):
    """Of four micro-batches, one has no label and the others have unequal numbers."""
    batch = samples(12, seed)
    batch["labels"][[0, 3, 4, 5, 7, 8]] = -100
    return batch


def assert_same_training(trainer, whole, batches):
    for batch in batches:
        actual, expected = trainer.step(batch), whole.step(batch)
        assert sorted(actual) == sorted(expected)
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-5, atol=1e-5, strict=True)
    for name in whole.parameters:
        assert_close(trainer.weights[name], whole.weights[name])


@pytest.mark.parametrize("accumulation", ["mean", "running_mean"])
@pytest.mark.parametrize(
    "loss", [LOSS, taut.CrossEntropy("logits", class_weights=[1, 3, 0.5], label_smoothing=0.1)]
)
def test_a_mean_equals_the_large_batchs_however_labels_are_ignored(loss, accumulation):
    fetch = ["hidden", "fc2.bias", "Gradient___hidden", "Gradient___x", "Gradient___fc1.weight"]
    options = {"fetch": fetch, "clip_norm": 0.5}
    whole = taut.Trainer(mlp().SerializeToString(), loss, SGD, **options)
    trainer = taut.Trainer(
        mlp().SerializeToString(), loss, SGD, accumulate=4, accumulation=accumulation, **options
    )
    assert_same_training(trainer, whole, [unevenly_labelled(seed) for seed in range(3)])
    for size in (12, 7):
        batch = rows(unevenly_labelled(), 0, size)
        actual, expected = trainer.evaluate(batch), whole.evaluate(batch)
        for name in ("loss", "accuracy", "hidden"):
            assert_close(actual[name], expected[name])


OWN_LOSSES = [
    "loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(z, labels)",
    "mean = local.score(z, labels) \n half = Constant<value_float=0.5>() \n loss = Mul(half, mean)",
    """zero = Constant<value_int=0>()
       counts = GreaterOrEqual(labels, zero)
       mask = Cast<to=1>(counts)
       squares = ReduceSumSquare<keepdims=0>(z, last)
       total = MatMul(squares, mask)
       count = ReduceSum<keepdims=0>(mask)
       one = Constant<value_float=1.0>()
       guarded = Max(count, one)
       loss = Div(total, guarded)""",
]
OWN_LOSSES += [
    OWN_LOSSES[-1].replace("Max(count, one)", guard)
    for guard in (
        "Identity(count)",
        "Max(one, count)",
        "Clip(count, one)",
        "Add(count, tiny)",
        "Greater(count, tiny) \n chosen = Where(guarded, count, one)",
    )
]
OWN_LOSSES[-1] = OWN_LOSSES[-1].replace("Div(total, guarded)", "Div(total, chosen)")


@pytest.mark.parametrize("loss", OWN_LOSSES, ids=range(len(OWN_LOSSES)))
def test_a_models_own_mean_is_recognised(loss):
    model = parse(
        f"""own (float[N,6] x, int64[N] labels) => (float loss) {{ z = MatMul(x, w) \n {loss} }}
        {FUNCTION_HEADER} score (z, labels) => (loss) {{ {OWN_LOSSES[0]} }}""",
        w=noise(6, 3) / 4,
        last=[1],
        tiny=np.float32(1e-8),
    )
    trainer, whole = (taut.Trainer(model, optimizer=taut.SGD(0.1), accumulate=n) for n in (4, 1))
    assert_same_training(trainer, whole, [unevenly_labelled(seed) for seed in range(3)])


def test_a_sum_adds_the_micro_batches_up():
    options = {"fetch": ["Gradient___fc2.bias"], "optimizer": taut.SGD(lr=0)}
    batch, single = samples(6), taut.Trainer(mlp().SerializeToString(), LOSS, **options)
    parts = single.steps([rows(batch, i, i + 2) for i in (0, 2, 4)])
    results = taut.Trainer(
        mlp().SerializeToString(), LOSS, accumulate=3, accumulation="sum", **options
    ).step(batch)
    for name, values in parts.items():
        assert_close(results[name], values.sum(axis=0))


def test_layers_with_a_tied_table_accumulate_and_the_update_has_its_own_context():
    batch = {name: np.tile(x, (2, 1)) for name, x in transformer_batch(0).items()}
    loss = taut.CrossEntropy("logits", "ids", shift=True)
    trainer, whole = (taut.Trainer(transformer(True), loss, SGD, accumulate=n) for n in (3, 1))
    assert_same_training(trainer, whole, [batch])

    schedule = taut.experimental.schedule(trainer.plan(batch))
    first, last = schedule.span_of(taut.experimental.Context.accumulate_outer)
    assert (schedule[first - 1].kind, last) == ("exit", len(schedule) - 1)
    assert schedule.tensors("Accum___l0_up")


def test_memory_is_one_micro_batch_and_one_accumulator_for_each_weight():
    shapes = {"x": (4096, 6)}
    whole, cut = (
        taut.Trainer(mlp(hidden=512).SerializeToString(), LOSS, accumulate=n).plan(shapes)
        for n in (1, 16)
    )
    assert cut.arena_bytes < whole.arena_bytes / 10

    plan = taut.Trainer(mlp(hidden=2**16).SerializeToString(), LOSS, accumulate=2).plan(
        {"x": (2, 6)}
    )
    assert plan.arena_bytes < 2 * plan.weight_bytes


def test_running_statistics_see_each_micro_batch_in_turn():
    loss, batch = taut.MeanSquaredError("logits", "x"), samples(12)
    single = taut.Trainer(batch_norm_net(True).SerializeToString(), loss, taut.SGD(lr=0))
    single.steps([rows(batch, i, i + 4) for i in (0, 4, 8)])
    trainer = taut.Trainer(
        batch_norm_net(True).SerializeToString(), loss, taut.SGD(lr=0), accumulate=3
    )
    trainer.step(batch)
    for name in ("mean", "variance"):
        assert_close(trainer.weights[name], single.weights[name])


def test_a_bad_label_in_the_last_micro_batch_changes_nothing():
    trainer, batch = taut.Trainer(mlp().SerializeToString(), LOSS, accumulate=3), samples(6)
    before = dict(trainer.weights)
    batch["labels"][-1] = 3
    with pytest.raises(taut.InputError, match='"labels" holds the label 3'):
        trainer.step(batch)
    with pytest.raises(taut.InputError, match=r'"x" has 7 samples.* 3 equal'):
        trainer.step(samples(7))
    assert trainer.step_count == 0
    for name, value in before.items():
        np.testing.assert_array_equal(trainer.weights[name], value)


@pytest.mark.parametrize(("model", "count"), [(mlp(), 23), (mlp(batch=4), 23), (rigid_mlp(4), 20)])
def test_fit_accumulates_also_over_a_short_last_batch(model, count):
    data = samples(count)
    trainer = taut.Trainer(model.SerializeToString(), LOSS, SGD, accumulate=3)
    whole = taut.Trainer(mlp().SerializeToString(), LOSS, SGD)
    reports = [
        each.fit(data, batch_size=12, epochs=2, validation=data, progress=False)[-1]
        for each in (trainer, whole)
    ]
    assert_close(reports[0].validation_loss, reports[1].validation_loss)
    assert_same_training(trainer, whole, [])


def test_batch_norm_never_sees_a_short_batch_in_tiny_parts():
    model, loss = batch_norm_net(True).SerializeToString(), taut.MeanSquaredError("logits", "x")
    trainer = taut.Trainer(model, loss, accumulate=2)
    with pytest.warns(UserWarning, match="1 of the 125 training samples"):
        trainer.fit(samples(125), batch_size=64, progress=False)
    assert trainer.weights["variance"].min() > 0.8


def test_an_input_of_its_declared_size_is_shared_and_other_sizes_must_agree():
    model = parse(
        """shared (float[N,2] x, float[2] gain, float[M] bias) => (float loss) {
          y = Mul(x, gain)
          z = MatMul(y, w)
          shifted = Add(z, bias)
          loss = ReduceMean<keepdims=0>(shifted)
        }""",
        w=noise(2),
    )
    trainer, whole = (taut.Trainer(model, optimizer=SGD, accumulate=n) for n in (2, 1))
    batch = {"x": noise(6, 2), "gain": noise(2), "bias": noise(6)}
    assert_close(trainer.evaluate(batch)["loss"], whole.evaluate(batch)["loss"])
    assert_same_training(trainer, whole, [batch])
    with pytest.raises(taut.InputError, match='"x" has 6 and "bias" has 2'):
        trainer.step(batch | {"bias": noise(2)})

    fixed = taut.Trainer(rigid_mlp(4).SerializeToString(), LOSS, accumulate=2)
    assert fixed.plan({}).total_bytes == fixed.plan(samples(8)).total_bytes
    assert_close(
        fixed.evaluate(samples(4))["loss"], fixed.evaluate(rows(samples(12), 0, 4))["loss"]
    )
    with pytest.raises(taut.InputError, match=r"2 samples at a time, but .* batches of 4"):
        fixed.step(samples(4))
