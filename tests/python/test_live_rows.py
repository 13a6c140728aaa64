"""Rows that cannot reach a result are not computed, and the results are the dense program's."""

import json
import warnings

import numpy as np
import pytest

import taut
from budgets import minimum_of
from command import run
from padded_models import HEADS_OF_MODELS, IGNORED, LOWEST, MIXERS, WORDS, Transformer
from ranks import layouts, own_rows, passes_on_ranks
from small_models import run_onnxruntime
from taut.experimental import CompilerOptions
from text_models import assert_matches

ALWAYS = CompilerOptions(pack_rows="always")


def draw(seed, head=None, **options):
    head = head or HEADS_OF_MODELS[seed % len(HEADS_OF_MODELS)]
    return Transformer(np.random.default_rng(seed), head, **options)


def assert_same(actual, expected, tolerance=1e-4):
    """One dropout mask that differed would change the gradients by far more than this."""
    assert actual.keys() == expected.keys()
    largest = max(np.abs(x).max() for name, x in expected.items() if name.startswith("Gradient"))
    for name, value in expected.items():
        assert np.isfinite(value).all(), name
        np.testing.assert_allclose(
            actual[name], value, tolerance, tolerance * largest, err_msg=name
        )


def assert_steps_agree(net, batches, tolerance=1e-4, **options):
    packed, dense = net.trainer("always", **options), net.trainer("never", **options)
    for batch in batches:
        assert_same(packed.step(batch), dense.step(batch), tolerance)
    return packed


@pytest.mark.parametrize("seed", range(96))
def test_losses_gradients_and_dropout_are_those_of_the_dense_program(seed):
    net = draw(seed)
    sizes = [(net.choose([1, 2, 5]), net.choose([2, 5, 12, 55])) for _ in range(3)]
    tame = net.batch(4, 24, is_tame=True)
    packed = assert_steps_agree(net, [tame, *(net.batch(*size) for size in sizes)])
    plan = packed.plan(tame)
    assert plan.row_share < 0.75
    assert plan.rows_kept_by == ""


@pytest.mark.parametrize("seed", range(16))
def test_evaluation_counts_the_same_labels(seed):
    net = draw(seed)
    batch = net.batch(5, 12)
    packed, dense = (net.trainer(how).evaluate(batch) for how in ("always", "never"))
    assert_matches(packed, dense, 1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mixer", MIXERS)
def test_an_op_that_mixes_positions_keeps_them_and_is_named(mixer, seed):
    net = draw(seed, ["tokens", "mean"][seed % 2], mixer=mixer)
    batch = net.batch(4, 24, is_tame=True)
    plan = assert_steps_agree(net, [batch, net.batch(3, 9)]).plan(batch)
    assert '"mixer"' in plan.rows_kept_by
    assert f"padding is kept by {plan.rows_kept_by}" in str(plan)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["hidden", "Gradient___hidden", "logits", "Gradient___mask"])
def test_a_fetch_is_whole(name, seed):
    net = draw(seed, hiding=-np.inf)
    assert_steps_agree(net, [net.batch(4, 12)], fetch=[name])


def test_a_plan_names_the_fetch_that_keeps_the_padding():
    net = draw(0, "mean")
    plan = net.trainer("always", fetch=["hidden"]).plan(net.batch(4, 24, is_tame=True))
    assert plan.rows_kept_by == 'the result "hidden"'


def test_a_mask_that_scores_can_overcome_hides_nothing():
    net = draw(1, "first", hiding=-1000.0)
    batch = net.batch(4, 24, is_tame=True)
    packed, dense = net.trainer("always"), net.trainer("never")
    for trainer in (packed, dense):
        for name in net.weights:
            trainer.weights[name] = 12 * trainer.weights[name]
    assert_same(packed.step(batch), dense.step(batch), 1e-3)
    assert "-1000" in packed.plan(batch).rows_kept_by


def test_a_weight_that_is_added_to_the_scores_may_hide_keys_too():
    net = draw(0, "tokens", hiding=LOWEST, learns_bias=True)
    batch = net.batch(4, 24, is_tame=True)
    packed, dense = net.trainer("always"), net.trainer("never")
    assert packed.plan(batch).row_share < 0.7
    for trainer in (packed, dense):
        trainer.weights[net.learnt] = np.full_like(trainer.weights[net.learnt], LOWEST)
    assert_same(packed.step(batch), dense.step(batch))


@pytest.mark.parametrize("seed", range(4))
def test_a_constant_in_a_learnt_term_may_hide_keys_too(seed):
    net = draw(seed, "tokens", hiding=LOWEST, learns_bias=True, hides_in_term=True)
    batch = net.batch(4, 12, is_tame=True)
    axis = 0 if net.is_time_major else 1
    batch["mask"] = np.flip(batch["mask"], axis).copy()
    batch["labels"] = np.full_like(batch["labels"], IGNORED)
    np.moveaxis(batch["labels"], axis, 0)[3] = 1
    assert_steps_agree(net, [batch])


def test_a_batch_with_no_label_changes_nothing():
    net = draw(0, "tokens")
    batch = net.batch(3, 12)
    batch["labels"][:] = IGNORED
    results = net.trainer("always").step(batch)
    assert not any(np.any(value) for value in results.values())


@pytest.mark.parametrize("name", ["ids", "labels"])
def test_a_bad_number_is_refused_even_on_padding(name):
    net = draw(0, "tokens")
    batch = net.batch(3, 12, is_tame=True)
    batch[name][-1, -1] = WORDS
    with pytest.raises(taut.InputError, match=f'"{name}"'):
        net.trainer("always").step(batch)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("head", ["mean", "mean-by-product", "first", "last"])
def test_a_predictor_pools_as_onnxruntime_does(head, seed):
    net = draw(seed, head, dropout=0, hiding=LOWEST)
    predictor = taut.Predictor(net.model, experimental=ALWAYS, profile=True)
    batch = net.batch(4, 24, is_tame=True)
    del batch["labels"]
    expected = run_onnxruntime(net.model.to_bytes(), batch)["logits"]
    np.testing.assert_allclose(predictor.run(batch)["logits"], expected, 1e-4, 1e-5)
    assert predictor.profile().row_share == predictor.plan(batch).row_share < 0.7


@pytest.mark.parametrize("seed", range(1, 8))
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"accumulate": 3}, 1e-4),
        ({"precision": "bf16"}, 3e-2),
        ({"recompute": taut.Recompute("all")}, 1e-4),
        ({"threads": 5, "clip_norm": 0.1}, 1e-4),
    ],
)
def test_other_options_work_on_packed_rows(options, tolerance, seed):
    net = draw(seed, HEADS_OF_MODELS[3 + seed % 5] if seed % 2 else "shifted")
    warnings.filterwarnings("ignore", "with accumulate|there is no fast path")
    assert_steps_agree(net, [net.batch(6, 12), net.batch(6, 20)], tolerance, **options)


def test_adapters_train_on_packed_rows():
    net = draw(1, "shifted")
    batch = net.batch(4, 24)
    packed, dense = (
        taut.Trainer(
            net.model,
            net.loss,
            taut.SGD(0.1),
            lora=taut.LoRA(2),
            experimental=CompilerOptions(pack_rows=how),
        )
        for how in ("always", "never")
    )
    for _ in range(3):
        assert packed.step(batch)["loss"] == pytest.approx(dense.step(batch)["loss"], 1e-5)
    for name in packed.parameters:
        np.testing.assert_allclose(packed.weights[name], dense.weights[name], 1e-3, 1e-5)


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("head", ["shifted", "mean"])
def test_a_budget_that_suits_the_dense_program_takes_any_batch(head, offloads, tmp_path):
    net = draw(2, head)
    batches = [net.batch(16, 60, is_tame=True) for _ in range(2)]
    batches[1] = {k: np.ones_like(x) for k, x in batches[0].items()}
    options = {"offload": tmp_path if offloads else None}
    least = minimum_of(lambda memory: net.trainer("always", memory=memory, **options), batches[0])
    packed, dense = net.trainer("always", memory=least, **options), net.trainer("never")
    for batch in batches:
        assert_same(packed.step(batch), dense.step(batch))


def replicas_follow_one_process():
    net = draw(3, "mean", dropout=0)
    ours, alone = net.trainer("always", threads=1, **layouts()[0]), net.trainer("never", threads=1)
    for _ in range(3):
        batch = net.batch(6, 20)
        ours.step(own_rows(ours, batch)), alone.step(batch)
    for name in net.weights:
        np.testing.assert_allclose(ours.weights[name], alone.weights[name], 1e-3, 1e-5)


def test_each_replica_packs_its_own_rows():
    passes_on_ranks(2, replicas_follow_one_process)


def test_large_jobs_pack_by_default_and_batches_share_programs():
    net = draw(1, "shifted", words=50_000)
    trainer = taut.Trainer(net.model, net.loss, profile=True)
    batch = net.batch(32, 60, is_tame=True)
    for sample in range(8):
        # Each of these batches has one more token than the last.
        batch["mask"][sample, int(batch["mask"][sample].sum())] = 1
        batch["labels"] = np.where(batch["mask"], 1, IGNORED)
        trainer.step(batch)
    profile = trainer.profile()
    assert profile.row_share < 0.4
    assert f"{profile.row_share:.0%} of the rows run" in str(profile)
    assert 1 <= sum(k.name.startswith("projected_entropy") for k in profile.kernels) <= 2
    assert trainer.plan({name: x.shape for name, x in batch.items()}).row_share == 1


def test_the_command_plans_with_the_share_of_its_first_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = draw(1, "shifted", words=50_000)
    net.model.save("model.onnx")
    np.savez("data.npz", **net.batch(32, 60, is_tame=True))
    plan = json.loads(
        run("plan model.onnx --data data.npz --batch-size 32 --loss loss --json").stdout
    )
    assert plan["row_share"] < 0.4
