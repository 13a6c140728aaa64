"""Weights that stay in 16, 8 or 4 bits while adapters are trained beside them."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import taut
from budgets import assert_same_steps, minimum_of
from decoders import WIDTH, built_decoder, texts
from llamas import write_llama
from small_models import assert_close, run_onnxruntime

NEXT_TOKEN = taut.CrossEntropy("logits", shift=True)
BATCH = texts([6, 4], 6)
pytestmark = pytest.mark.filterwarnings("ignore:quantised weights are not trained")


def tuner(model, frozen, **options):
    lora = taut.LoRA(rank=2, targets=["q_proj", "o_proj"], frozen=frozen)
    return taut.Trainer(model, NEXT_TOKEN, taut.SGD(lr=0.1), lora=lora, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_four_bits_round_each_weight_to_the_nearest_level_of_its_block(dtype, tmp_path):
    weights = write_llama(tmp_path / "base", width=64, dtype=dtype)
    tuner(tmp_path / "base", "int4").export(f"{tmp_path}/rounded/")
    for name, value in load_file(tmp_path / "rounded/model.safetensors").items():
        if value.ndim == 1:
            continue
        blocks = weights[name].astype(np.float32).reshape(-1, 32)
        scales = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1) / -8
        codes = value.reshape(-1, 32) / scales
        assert_close(codes, codes.round())
        assert (abs(codes - np.minimum(blocks / scales, 7)) <= 0.5001).all(), name


@pytest.mark.parametrize("frozen", ["bf16", "int8", "int4"])
def test_narrow_weights_train_as_their_rounded_values_do(frozen, tmp_path):
    write_llama(tmp_path / "base", width=64)
    narrow = tuner(tmp_path / "base", frozen, fetch=["logits"])
    narrow.export(f"{tmp_path}/rounded/")
    assert_same_losses(narrow, tuner(tmp_path / "rounded", "f32"))

    narrow.save(tmp_path / "checkpoint.onnx")
    inputs = {"input_ids": BATCH["input_ids"][:1], "position_ids": np.arange(6)[None]}
    inputs["attention_mask"] = np.ones((1, 6), np.int64)
    inputs |= {x.name: np.zeros((1, 2, 0, 16), np.float32) for x in narrow.inputs[3:-1]}
    expected = run_onnxruntime(tmp_path / "checkpoint.onnx", inputs)["logits"]
    np.testing.assert_allclose(narrow.evaluate(BATCH)["logits"][:1], expected, 1e-4, 1e-4)


def assert_same_losses(*trainers):
    losses = np.array([[each.step(BATCH)["loss"] for each in trainers] for _ in range(4)])
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], rtol=1e-5)
    assert losses[-1, 0] < losses[0, 0]


@pytest.mark.parametrize(
    ("frozen", "bits", "is_tied"), [("f32", 16, False), ("int8", 8, True), ("int4", 5, True)]
)
def test_a_budget_never_widens_a_table_whole(frozen, bits, is_tied, tmp_path):
    # A smaller table would hide behind the memory that compiling takes.
    words = 1 << 17
    sizes = {"width": 128, "words": words, "tie_word_embeddings": is_tied}
    weights = write_llama(tmp_path / "base", dtype=np.float16, **sizes)
    free = tuner(tmp_path / "base", frozen)
    assert free.plan(BATCH).weight_bytes < 1.05 * bits / 8 * sum(x.size for x in weights.values())

    def make(**budget):
        return tuner(tmp_path / "base", frozen, offload=tmp_path, **budget)

    tight = make(memory=minimum_of(make, BATCH))
    plan = tight.plan(BATCH)
    assert plan.arena_bytes < 4 * 128 * words / 3
    assert_same_steps(tight, free, BATCH)


def test_the_packed_weights_of_a_file_are_sliced_and_offloaded(tmp_path):
    model = built_decoder(True, words=1 << 19).SerializeToString()

    def make(**budget):
        return tuner(model, "f32", offload=tmp_path, **budget)

    tight = make(memory=minimum_of(make, BATCH))
    plan = tight.plan(BATCH)
    assert plan.constant_bytes < 1 << 16
    assert plan.weight_bytes < 1 << 16
    assert plan.arena_bytes < 4 * WIDTH * (1 << 19) / 3
    assert_same_steps(tight, tuner(model, "f32"), BATCH)
