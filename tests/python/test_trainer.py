import threading

import numpy as np
import onnx
import pytest

import taut
from small_models import (
    CLASSES,
    FEATURES,
    PARAMETERS,
    assert_close,
    assert_same_arrays,
    batch_norm_net,
    cross_entropy,
    mlp,
    mlp_logits,
    mlp_with_own_loss,
    samples,
    softmax,
    weights_of,
)

INITIAL = weights_of(mlp())


def make_trainer(model=None, **options):
    defaults = {"loss": taut.CrossEntropy("logits"), "optimizer": taut.SGD(lr=0.1)}
    return taut.Trainer((model or mlp()).SerializeToString(), **defaults | options)


def changed_weights(trainer):
    return [name for name in PARAMETERS if not np.array_equal(trainer.weights[name], INITIAL[name])]


def test_step_returns_the_loss_and_gradients_from_before_its_update():
    trainer = make_trainer(fetch=["logits", "Gradient___fc2.bias"])
    batch = samples(8)

    result = trainer.step(batch)

    logits = mlp_logits(INITIAL, batch["x"])
    gradient = (softmax(logits) - np.eye(CLASSES)[batch["labels"]]).mean(axis=0)
    assert set(result) == {"loss", "logits", "Gradient___fc2.bias"}
    assert result["loss"].shape == ()
    assert_close(result["loss"], cross_entropy(logits, batch["labels"]))
    assert_close(result["logits"], logits)
    assert_close(result["Gradient___fc2.bias"], gradient)
    assert_close(trainer.weights["fc2.bias"], INITIAL["fc2.bias"] - 0.1 * gradient)


def test_a_result_outlives_later_steps_and_the_trainer():
    trainer = make_trainer(fetch=["logits"])
    first = trainer.step(samples(8))
    kept = {name: array.copy() for name, array in first.items()}

    trainer.step(samples(8, seed=2))
    del trainer

    assert_same_arrays(first, kept)


@pytest.mark.parametrize("optimizer", [taut.SGD(0.1, 0.9), taut.Adam(0.02), taut.AdamW(0.02)])
def test_the_loss_falls_across_changing_batch_sizes(optimizer):
    trainer = make_trainer(optimizer=optimizer)
    before = trainer.evaluate(samples(64))["loss"]
    for step in range(60):
        trainer.step(samples(30 + step % 3, seed=step))
    assert trainer.evaluate(samples(64))["loss"] < before / 3


def test_the_loss_defaults_to_the_tensor_of_that_name():
    batch = samples(8)
    loss = taut.Trainer(mlp_with_own_loss().SerializeToString()).step(batch)["loss"]
    assert_close(loss, np.mean(mlp_logits(INITIAL, batch["x"]) ** 2))


def test_a_model_with_no_loss_gets_a_hint():
    with pytest.raises(taut.InputError, match='outputs are "logits"\n  hint: name a loss'):
        taut.Trainer(mlp().SerializeToString())


def test_mean_squared_error_adds_its_target_as_an_input():
    trainer = make_trainer(loss=taut.MeanSquaredError("logits", "wanted"))
    x, wanted = samples(8)["x"], np.ones((8, CLASSES), np.float32)

    assert [info.name for info in trainer.inputs] == ["x", "wanted"]
    loss = trainer.step({"x": x, "wanted": wanted})["loss"]
    assert_close(loss, np.mean((mlp_logits(INITIAL, x) - wanted) ** 2))


def test_ignored_labels_do_not_count():
    batch = samples(16)
    kept = batch["labels"] != 1
    loss = make_trainer(loss=taut.CrossEntropy("logits", ignore_index=1)).step(batch)["loss"]
    assert_close(loss, cross_entropy(mlp_logits(INITIAL, batch["x"][kept]), batch["labels"][kept]))


def test_evaluate_reports_accuracy_and_changes_nothing():
    trainer = make_trainer()
    batch = samples(40)

    result = trainer.evaluate(batch)

    logits = mlp_logits(INITIAL, batch["x"])
    assert_close(result["loss"], cross_entropy(logits, batch["labels"]))
    assert_close(result["accuracy"], np.mean(logits.argmax(axis=1) == batch["labels"]))
    assert changed_weights(trainer) == []


@pytest.mark.parametrize(
    ("options", "trained"),
    [
        ({}, PARAMETERS),
        ({"train": ["fc2.*"]}, ["fc2.weight", "fc2.bias"]),
        ({"freeze": ["*.bias"]}, ["fc1.weight", "fc2.weight"]),
    ],
)
def test_globs_choose_what_is_trained(options, trained):
    trainer = make_trainer(**options)
    trainer.step(samples(8))
    assert trainer.parameters == trained
    assert changed_weights(trainer) == trained


@pytest.mark.parametrize(
    ("exported_training", "mode", "trains"),
    [(1, None, True), (0, None, False), (0, "train", True), (1, "eval", False)],
)
def test_mode_overrides_what_the_file_states(exported_training, mode, trains):
    trainer = make_trainer(batch_norm_net(exported_training), mode=mode)
    batch = samples(8)
    trainer.step(batch)
    assert_close(trainer.weights["mean"], 0.1 * batch["x"].mean(axis=0) if trains else 0)


def test_weights_is_a_mapping_of_read_only_copies():
    trainer = make_trainer()
    before = dict(trainer.weights)

    trainer.step(samples(8))

    assert_same_arrays(before, INITIAL)
    with pytest.raises(ValueError, match="read-only"):
        before["fc1.bias"][0] = 1
    assert "fc1.bias" in trainer.weights
    assert "fc9.bias" not in trainer.weights
    assert trainer.weights.get("fc9.bias") is None
    with pytest.raises(taut.InputError, match=r"fc9\.bias"):
        trainer.weights["fc9.bias"]


def test_an_assigned_weight_is_used_by_the_next_step():
    trainer = make_trainer()
    trainer.step(samples(8))

    trainer.weights["fc2.weight"] = np.zeros_like(INITIAL["fc2.weight"])
    trainer.weights["fc2.bias"] = [0.0] * CLASSES

    assert_close(trainer.step(samples(8))["loss"], np.log(CLASSES))
    with pytest.raises(taut.InputError, match=r"fc2\.bias"):
        trainer.weights["fc2.bias"] = np.zeros(CLASSES + 1, np.float32)


@pytest.mark.parametrize(("name", "bad", "message"), [("labels", 77, "77"), ("x", np.inf, "NaN")])
def test_a_refused_step_changes_nothing(name, bad, message):
    trainer = make_trainer()
    batch = samples(8)
    batch[name][5] = bad

    with pytest.raises(taut.InputError, match=message):
        trainer.step(batch)

    assert changed_weights(trainer) == []


def test_a_plan_is_the_same_from_arrays_and_from_shapes():
    trainer = make_trainer(optimizer=taut.Adam())
    plan = trainer.plan(samples(8))

    assert repr(trainer.plan({"x": (8, FEATURES)})) == repr(plan)
    assert plan.weight_bytes >= sum(weight.nbytes for weight in INITIAL.values())
    assert plan.state_bytes >= 2 * sum(weight.nbytes for weight in INITIAL.values())
    assert 0 < plan.lower_bound_bytes <= plan.arena_bytes
    parts = plan.weight_bytes + plan.state_bytes + plan.constant_bytes + plan.arena_bytes
    assert plan.total_bytes == parts + plan.overhead_bytes
    assert "arena" in str(plan).lower()
    assert trainer.plan({"x": (4096, FEATURES)}).arena_bytes > plan.arena_bytes


def test_a_budget_error_names_a_budget_that_works():
    batch = samples(4096)
    with pytest.raises(taut.BudgetError) as refusal:
        make_trainer(memory="64KiB").step(batch)

    minimum = refusal.value.minimum_bytes
    assert minimum > 64 * 1024
    assert make_trainer(memory=minimum).step(batch)["loss"] > 0


def test_export_writes_the_current_weights_and_nothing_else(tmp_path):
    trainer = make_trainer(optimizer=taut.Adam())
    trainer.step(samples(8))

    trainer.export(tmp_path / "tuned.onnx")

    assert_same_arrays(weights_of(onnx.load(tmp_path / "tuned.onnx")), dict(trainer.weights))


def test_steps_from_several_threads_take_turns():
    shared, alone = make_trainer(), make_trainer()
    batch = samples(8)

    def train(trainer, steps):
        for _ in range(steps):
            trainer.step(batch)

    threads = [threading.Thread(target=train, args=(shared, 25)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    train(alone, 100)

    assert_same_arrays(dict(shared.weights), dict(alone.weights))
