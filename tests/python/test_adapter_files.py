"""Weights load only into a trainer in which they mean what they meant."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import taut
from small_models import assert_same_arrays, cross_entropy, mlp, mlp_logits, samples, weights_of
from text_models import build, noise, with_open_batch

FIXTURES = Path(__file__).parents[1] / "fixtures"
READERS = {"npz": lambda path: dict(np.load(path)), "safetensors": safetensors.numpy.load_file}
BOTH_FORMATS = pytest.mark.parametrize("suffix", READERS)
BATCH = samples(8)


def trainer_with(lora):
    model = mlp().SerializeToString()
    return taut.Trainer(model, taut.CrossEntropy("logits"), taut.Adam(0.05), lora=lora)


@pytest.fixture(scope="module")
def trained():
    trainer = trainer_with(taut.LoRA(2, alpha=0.1 + 0.2))
    trainer.steps([BATCH] * 5)
    return trainer


@BOTH_FORMATS
@pytest.mark.parametrize("kind", ["adapters", "weights"])
def test_other_settings_are_refused_by_name(trained, kind, suffix, tmp_path):
    path = tmp_path / f"saved.{suffix}"
    getattr(trained, f"save_{kind}")(path)

    for lora, complaint in (
        (taut.LoRA(2), "alpha 0.30000000000000004, but this trainer has 2"),
        (taut.LoRA(3, alpha=0.1 + 0.2), "rank 2, but this trainer has 3"),
    ):
        other = trainer_with(lora)
        before = dict(other.weights)
        with pytest.raises(taut.InputError, match=complaint):
            getattr(other, f"load_{kind}")(path)
        assert_same_arrays(dict(other.weights), before)

    same = trainer_with(taut.LoRA(2, alpha=0.1 + 0.2))
    getattr(same, f"load_{kind}")(path)
    assert same.evaluate(BATCH)["loss"] == trained.evaluate(BATCH)["loss"]


@BOTH_FORMATS
def test_other_tools_find_only_the_arrays(trained, suffix, tmp_path):
    trained.save_adapters(tmp_path / f"saved.{suffix}")
    expected = {name: trained.weights[name] for name in trained.parameters}
    assert_same_arrays(READERS[suffix](tmp_path / f"saved.{suffix}"), expected)


@BOTH_FORMATS
@pytest.mark.parametrize("lora", [None, taut.LoRA(2, alpha=0.1 + 0.2, targets=["fc1"])])
def test_loading_weights_does_not_drop_their_adapters(trained, lora, suffix, tmp_path):
    trained.save_weights(tmp_path / f"saved.{suffix}")
    with pytest.raises(taut.InputError, match=r"adapters that this trainer lacks.*fc2\.lora_A"):
        trainer_with(lora).load_weights(tmp_path / f"saved.{suffix}")


@BOTH_FORMATS
def test_a_file_that_states_no_settings_opens_whole(suffix):
    path = FIXTURES / f"adapters-without-settings.{suffix}"
    trainer = trainer_with(taut.LoRA(2, alpha=8))
    trainer.load_adapters(path)

    stored, weights = READERS[suffix](path), weights_of(mlp())
    for layer in ("fc1", "fc2"):
        change = stored[f"{layer}.lora_B.weight"] @ stored[f"{layer}.lora_A.weight"]
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + 8 / 2 * change
    expected = cross_entropy(mlp_logits(weights, BATCH["x"]), BATCH["labels"])
    assert trainer.evaluate(BATCH)["loss"] == pytest.approx(expected, rel=1e-5)


@BOTH_FORMATS
@pytest.mark.parametrize(
    ("tensor", "pooling", "complaint"), [("y", "first", "pooling mean"), ("h", "mean", "tensor y")]
)
def test_a_head_is_not_moved_or_pooled_in_another_way(tensor, pooling, complaint, suffix, tmp_path):
    x = noise(2, 5, 4)
    model = build("h = MatMul(x, w) y = Tanh(h)", {"x": x}, {"y": x}, {"w": noise(4, 4)})

    def with_head(tensor, pooling):
        head, loss = taut.LinearHead(tensor, 3, pooling=pooling), taut.CrossEntropy("logits")
        return taut.Trainer(with_open_batch(model), loss, head=head, lora=taut.LoRA(2))

    path = tmp_path / f"saved.{suffix}"
    with_head("y", "mean").save_adapters(path)
    with_head("y", "mean").load_adapters(path)
    with pytest.raises(taut.InputError, match=complaint):
        with_head(tensor, pooling).load_adapters(path)


@pytest.mark.filterwarnings("ignore:the weights in")
def test_loading_weights_does_not_pass_over_another_value_for_a_constant(tmp_path):
    x, stored = noise(2, 4), {"w": noise(4, 4), "order": np.array([2, 0, 1, 3])}
    model = build("h = MatMul(x, w) y = Gather<axis=1>(h, order)", {"x": x}, {"y": x}, stored)
    trainer, path = taut.Trainer(model, taut.L1("y")), tmp_path / "weights.npz"
    np.savez(path, **stored)
    trainer.load_weights(path)

    np.savez(path, w=-stored["w"], order=np.arange(4))
    with pytest.raises(taut.InputError, match='another value for "order"'):
        trainer.load_weights(path)
    np.testing.assert_array_equal(trainer.weights["w"], stored["w"])
    trainer.load_weights(path, strict=False)
    np.testing.assert_array_equal(trainer.weights["w"], -stored["w"])
