"""CTC as a trainer's loss, and as PopART's ops."""

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run
from ctc_problems import log_softmax, problem, repeated
from small_models import assert_same_arrays, weights_of
from taut import ctc
from text_models import assert_matches, build, f32, noise, with_open_batch

X, TARGETS, _, _ = problem(0, 12, 3, 5, 4)
X = f32(log_softmax(X))
LABELS = {"targets": TARGETS, "input_lengths": [12, 9, 5], "target_lengths": [4, 0, 2]}
LABELS = {name: np.asarray(values) for name, values in LABELS.items()}


def trainer_of(x, **options):
    """The scores are its weight."""
    model = build("y = Identity(w)", {}, {"y": x}, {"w": x})
    return taut.Trainer(model, taut.CTC("y", **options), taut.SGD(lr=0), fetch=["Gradient___w"])


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("batch_major", [False, True])
def test_a_trainer_has_the_librarys_loss_and_gradient(reduction, from_logits, batch_major):
    x = np.ascontiguousarray(X.swapaxes(0, 1)) if batch_major else X
    options = {"reduction": reduction, "from_logits": from_logits, "batch_major": batch_major}
    loss, gradient = ctc.loss_and_gradient(x, **LABELS, **options)
    trainer = trainer_of(x, **options)
    for _ in range(2):
        result = trainer.step(LABELS)
        np.testing.assert_allclose(result["loss"], loss, 1e-5)
        np.testing.assert_allclose(result["Gradient___w"], gradient, atol=1e-6)
    np.testing.assert_allclose(trainer.evaluate(LABELS)["loss"], loss, 1e-5)


def test_lengths_may_be_left_out():
    padded = np.where(np.arange(4) < LABELS["target_lengths"][:, None], TARGETS, -100)
    trainer = trainer_of(X, input_lengths=None, target_lengths=None)
    expected = ctc.loss(X, TARGETS, [12] * 3, LABELS["target_lengths"])
    np.testing.assert_allclose(trainer.step({"targets": padded})["loss"], expected, 1e-5)


def test_a_bad_sample_is_refused_and_the_weights_stay():
    model = build("y = Identity(w)", {}, {"y": X}, {"w": X})
    trainer = taut.Trainer(model, taut.CTC("y", "text"), taut.SGD(lr=1))
    batch = LABELS | {"text": TARGETS}
    del batch["targets"]
    for change, message in [
        ({"text": TARGETS * [[1], [1], [0]]}, '"text" gives sample 2 the label 0'),
        ({"input_lengths": np.array([12, 13, 5])}, "sample 1 the length 13"),
        ({"input_lengths": np.array([12, 9, 1])}, r"(?s)sample 2 need .*zero_infinity"),
    ]:
        with pytest.raises(taut.InputError, match=message):
            trainer.step(batch | change)
    np.testing.assert_array_equal(trainer.weights["w"], X)

    short = LABELS | {"input_lengths": np.array([12, 9, 1])}
    actual = trainer_of(X, zero_infinity=True).step(short)["loss"]
    np.testing.assert_allclose(actual, ctc.loss(X, **short, zero_infinity=True), 1e-5)


def test_a_bad_sample_has_its_number_in_the_data():
    x, targets = noise(8, 6, 3), np.ones((8, 2), np.int64)
    targets[7, 1] = 0
    model = build("y = Mul(x, w)", {"x": x[:2]}, {"y": x[:2]}, {"w": noise(3)})
    loss = taut.CTC("y", "targets", None, None, from_logits=True, batch_major=True)
    data = {"x": x, "targets": targets}
    with pytest.raises(taut.InputError, match="sample 7 the label 0"):
        taut.Trainer(model, loss, accumulate=4).step(data)
    with pytest.raises(taut.InputError, match="sample 7 the label 0"):
        taut.Trainer(model, loss, accumulate=2).fit(data, progress=False)


def test_too_little_scratch_is_a_budget_error():
    with pytest.raises(taut.BudgetError, match="no CTC loss plan fits in 10 bytes"):
        trainer_of(X, memory=10).step(LABELS)


@pytest.mark.parametrize("accumulation", ["mean", "running_mean", "sum"])
def test_a_sum_over_the_batch_does_not_depend_on_the_micro_batches(accumulation):
    data = LABELS | {"x": noise(3, 12, 6)}
    model = build("y = MatMul(x, w)", {"x": data["x"]}, {"y": noise(3, 12, 5)}, {"w": noise(6, 5)})
    model, loss = with_open_batch(model), taut.CTC("y", reduction="sum", batch_major=True)
    whole = taut.Trainer(model, loss, fetch=["Gradient___w"]).step(data)
    cut = taut.Trainer(model, loss, fetch=["Gradient___w"], accumulate=3, accumulation=accumulation)
    if accumulation != "sum":
        assert_matches(cut.evaluate(data), {"loss": whole["loss"]})
    assert_matches(cut.step(data), whole)


def test_the_arena_holds_the_scratch_that_the_plan_states():
    x, targets, _, _ = problem(0, 2000, 1, 3, 300)
    batch = {"targets": targets, "input_lengths": [2000], "target_lengths": [300]}
    batch = {name: np.asarray(values) for name, values in batch.items()}
    results = []
    for memory in (None, "1MiB"):
        trainer = trainer_of(f32(x), from_logits=True, memory=memory)
        scratch = ctc.plan_loss(1, 2000, 300, 3, memory=memory).scratch_bytes
        assert scratch <= trainer.plan(batch).arena_bytes <= scratch + 4 * f32(x).nbytes
        results.append(trainer.step(batch)["Gradient___w"])
    np.testing.assert_allclose(*results, atol=1e-8)


@pytest.mark.parametrize("reduction", ["Mean", "Sum", "None"])
def test_graphcores_loss_op(reduction):
    x, labels = log_softmax(X), {name: array.astype(np.uint32) for name, array in LABELS.items()}
    loss, gradient = ctc.loss_and_gradient(x, **LABELS, reduction=reduction.lower())
    unreduced = ctc.loss_and_gradient(x, **LABELS, reduction="none", from_logits=True)[1]
    body = f"""y, g = ai.graphcore.Ctc<reduction="{reduction}">(w, {", ".join(labels)})
               loss = ReduceSum<keepdims=0>(y)"""
    model = build(body, labels, {"y": loss, "g": x, "loss": f32(0)}, {"w": x})
    outputs = taut.Predictor(model).run(labels)
    np.testing.assert_allclose(outputs["y"], loss, 1e-5)
    np.testing.assert_allclose(outputs["g"], unreduced, atol=1e-6)
    slopes = taut.Trainer(model, fetch=["Gradient___w"]).step(labels)["Gradient___w"]
    np.testing.assert_allclose(slopes, gradient, atol=1e-6)


def test_graphcores_decoder_pads_and_marks_missing_paths():
    x = f32(np.stack([repeated([0.5, 0.5], 3), repeated([0.6, 0.4], 3)], axis=1))
    inputs = {"x": x, "lengths": np.uint32([3, 2])}
    expected = {
        "scores": f32([[-0.287682, -2.079442, -2.079442], [-0.446287, -1.021651, -np.inf]]),
        "counts": np.uint32([[1, 0, 2], [1, 0, 0]]),
        "labels": np.uint32([[[1, 0, 0], [0, 0, 0], [1, 1, 0]], [[1, 0, 0], [0, 0, 0], [0, 0, 0]]]),
    }
    body = """scores, counts, labels =
              ai.graphcore.CtcBeamSearchDecoder<beam_width=3, top_paths=3>(x, lengths)"""
    predictor = taut.Predictor(build(body, inputs, expected))
    for name, actual in predictor.run(inputs).items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-6, strict=True)
    with pytest.raises(taut.InputError, match='"lengths" gives sample 1 the length 4'):
        predictor.run(inputs | {"lengths": np.uint32([3, 4])})


def test_the_command_trains_as_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = LABELS | {"x": noise(3, 12, 6)}
    model = build("y = MatMul(x, w)", {"x": data["x"]}, {"y": noise(3, 12, 5)}, {"w": noise(6, 5)})
    (tmp_path / "net.onnx").write_bytes(model)
    np.savez("data.npz", **data)
    train = "train net.onnx --data data.npz --batch-size 3 --epochs 4 -o out.onnx --loss ctc"
    assert "batch" in error_of(train)

    run(f"{train} --batch-major")
    trainer = taut.Trainer(model, taut.CTC("y", from_logits=True, batch_major=True))
    trainer.fit(data, batch_size=3, epochs=4, progress=False)
    assert_same_arrays(weights_of(onnx.load("out.onnx")), dict(trainer.weights))
