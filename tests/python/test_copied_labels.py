"""A causal model is not trained to copy its input, unless the user says so."""

import numpy as np
import pytest

import taut
from command import error_of, run
from text_models import build, f32, noise, with_open_batch

IDS = np.random.default_rng(0).integers(0, 9, (4, 8))
ONES = np.ones((8, 8))
# Which positions each position sees.
CAUSAL, BOTH_WAYS, ONLY_EARLIER = np.tril(ONES), ONES, np.tril(ONES, -1)


def language_model(sight=CAUSAL, head=None, fixes_batch=False):
    body = """e = Gather(table, ids) h = MatMul(sight, e) logits = MatMul(h, head)
              same = Cast<to=6>(ids)"""
    weights = {"table": noise(9, 4), "sight": f32(sight)}
    weights["head"] = noise(4, 9) if head is None else head
    model = build(body, {"ids": IDS[:2]}, {"logits": noise(2, 8, 9)}, weights)
    return model if fixes_batch else with_open_batch(model)


def trainer_of(model, labels="labels", accumulate=1, **options):
    loss = taut.CrossEntropy("logits", labels, **options)
    return taut.Trainer(model, loss, freeze=["sight"], accumulate=accumulate)


def test_flattened_labels_and_time_major_sequences_are_refused_too():
    weights = {"table": noise(9, 4), "sight": f32(CAUSAL), "head": noise(4, 9)}
    flat = """e = Gather(table, ids) h = MatMul(sight, e) z = MatMul(h, head)
              logits = Flatten<axis=2>(z)"""
    time_major = """e = Gather(table, ids) h = Einsum<equation="st,tbf->sbf">(sight, e)
                    logits = MatMul(h, head)"""
    for body, ids, labels in [(flat, IDS, IDS.ravel()), (time_major, IDS.T, IDS.T)]:
        model = build(body, {"ids": ids}, {"logits": noise(*labels.shape, 9)}, weights)
        with pytest.raises(taut.InputError, match="shift=True"):
            trainer_of(model).step({"ids": ids, "labels": labels})
        trainer_of(model).step({"ids": ids, "labels": (labels + 1) % 9})


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ids", None),
        ("same", None),
        ("labels", IDS),
        ("labels", np.int32(IDS)),
        ("labels", np.where(np.arange(8) < 3, -100, IDS)),
    ],
)
@pytest.mark.parametrize("fixes_batch", [False, True])
def test_labels_that_repeat_the_input_need_a_word_on_shifting(name, labels, fixes_batch):
    model = language_model(fixes_batch=fixes_batch)
    batch = {"ids": IDS} if labels is None else {"ids": IDS, "labels": labels}
    trainer = trainer_of(model, name, accumulate=2)
    for call in (trainer.step, trainer.step, trainer.evaluate, trainer.fit):
        with pytest.raises(
            taut.InputError, match=r'input "ids"(.|\n)*shift=True(.|\n)*shift=False'
        ):
            call(batch)
    assert trainer.step_count == 0
    for shift in (True, False):
        trainer_of(model, name, accumulate=2, shift=shift).step(batch)


def test_a_model_whose_scores_show_nothing_yet_is_refused():
    with pytest.raises(taut.InputError, match="shift"):
        trainer_of(language_model(head=0 * noise(4, 9)), "ids").step({"ids": IDS})


@pytest.mark.parametrize("sight", [BOTH_WAYS, ONLY_EARLIER])
def test_an_autoencoder_and_a_model_that_shifts_by_itself_train_as_asked(sight):
    batch = {"ids": IDS, "labels": IDS}
    actual = trainer_of(language_model(sight)).steps([batch] * 2)
    expected = trainer_of(language_model(sight), shift=False).steps([batch] * 2)
    np.testing.assert_array_equal(actual["loss"], expected["loss"])


def test_a_model_with_no_context_passes_until_it_has_learnt_some():
    model, batch = language_model(np.eye(8)), {"ids": IDS, "labels": IDS}
    trainer_of(model).steps([batch] * 4)
    with pytest.raises(taut.InputError, match="shift"):
        trainer_of(model, "ids").step(batch)
    trainer = trainer_of(model)
    trainer.step(batch)
    trainer.weights["sight"] = f32(CAUSAL)
    with pytest.raises(taut.InputError, match="shift"):
        trainer.steps([batch] * 2)


def test_other_labels_pass_and_a_match_by_chance_does_too():
    trainer = trainer_of(language_model())
    trainer.step({"ids": 0 * IDS, "labels": 0 * IDS})
    trainer.step({"ids": IDS, "labels": np.roll(IDS, -1, 1)})
    trainer.step({"ids": IDS, "labels": IDS})
    assert trainer.step_count == 3


def test_labels_that_the_model_declares_are_judged_by_their_values():
    inputs, weights = {"ids": IDS, "labels": IDS}, {"table": noise(9, 9), "sight": f32(CAUSAL)}
    body = "e = Gather(table, ids) logits = MatMul(sight, e)"
    model = build(body, inputs, {"logits": noise(4, 8, 9)}, weights)
    taut.Trainer(model, taut.CrossEntropy("logits")).step(inputs | {"labels": 8 - IDS})
    with pytest.raises(taut.InputError, match='repeat the model\'s input "ids"'):
        taut.Trainer(model, taut.CrossEntropy("logits")).step(inputs)


def test_the_command_has_a_flag_for_each_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(language_model())
    np.savez("data.npz", ids=IDS, labels=IDS)
    job = "train model.onnx --data data.npz --loss cross-entropy -o out.onnx"
    assert "--no-shift" in error_of(job)
    run(f"{job} --shift")
    run(f"{job} --no-shift")
