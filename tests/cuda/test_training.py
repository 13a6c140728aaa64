"""Small jobs through the public interfaces, beside the same jobs on the CPU."""

import numpy as np
import onnx
import pytest

import taut
from budgets import LAYERS, SHAPE, language_model, minimum_of, stack, with_overhead
from command import run_json
from padded_models import Transformer
from small_models import mlp, mlp_logits, noisy_net, run_onnxruntime, samples, weights_of
from taut.experimental import CompilerOptions
from text_models import build, noise


def trainers(model, loss, **options):
    """Adam would turn the rounding of a gradient that is truly 0 into a whole step."""
    options.setdefault("optimizer", taut.SGD(lr=0.05, momentum=0.9))
    return [taut.Trainer(model, loss, device=device, **options) for device in ("cuda", "cpu")]


def assert_follows(gpu, cpu, batch, tolerance=1e-4):
    losses = np.array([[each.step(batch)["loss"] for each in (gpu, cpu)] for _ in range(3)])
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], rtol=tolerance)
    assert losses[0, 1] != losses[-1, 1]
    for name, value in cpu.weights.items():
        np.testing.assert_allclose(gpu.weights[name], value, tolerance, tolerance, err_msg=name)


def classifiers(**options):
    return trainers(noisy_net().SerializeToString(), taut.CrossEntropy("logits"), **options)


def every_layer():
    model, loss = stack(range(len(LAYERS)), np.random.default_rng(0))
    return model, loss, {"x0": noise(*SHAPE), "target": -noise(*SHAPE)}


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate": 2},
        {"lora": taut.LoRA(rank=2, targets=["fc1.weight"])},
    ],
    ids=lambda options: next(iter(options)),
)
def test_recipes(options):
    assert_follows(*classifiers(**options), samples(8))


def test_adam_with_clipping():
    options = {"optimizer": taut.AdamW(lr=0.01), "clip_norm": 0.1}
    loss = taut.CrossEntropy("logits")
    assert_follows(*trainers(mlp().SerializeToString(), loss, **options), samples(8))


@pytest.mark.parametrize("precision", ["tf32", "bf16", "f16"])
@pytest.mark.filterwarnings("ignore:.*f16")
def test_lower_precision(precision):
    assert_follows(*classifiers(precision=precision), samples(8), tolerance=2**-7)


def test_every_kind_of_layer():
    model, loss, batch = every_layer()
    assert_follows(*trainers(model, loss), batch)


def test_generated_loops_stand_in_for_a_library_that_declines(events, monkeypatch):
    monkeypatch.setenv("TAUT_SIMULATOR", "decline")
    model, loss, batch = every_layer()
    assert_follows(*trainers(model, loss), batch)


def test_a_tied_table_and_the_fused_projection():
    model, loss, batch = language_model(dropout=True)
    assert_follows(*trainers(model, loss, optimizer=taut.SGD(lr=0.01)), batch)


def test_padded_rows_are_skipped():
    transformer = Transformer(np.random.default_rng(0), "shifted")
    batch, options = transformer.batch(4, 24, is_tame=True), CompilerOptions(pack_rows="always")
    gpu, cpu = trainers(transformer.model, transformer.loss, experimental=options)
    assert gpu.plan(batch).row_share < 1
    assert_follows(gpu, cpu, batch)


def test_a_step_is_one_graph_and_one_wait(events, monkeypatch):
    # The extra checks poison the arena between the steps.
    monkeypatch.delenv("TAUT_CHECK")
    gpu, _ = classifiers(optimizer=taut.AdamW(), clip_norm=1)
    gpu.step(samples(8))
    before = len(events("wait")), len(events("graph"))
    for seed in range(3):
        gpu.step(samples(8, seed))
    assert (len(events("wait")), len(events("graph"))) == (before[0] + 3, before[1] + 3)


def wide_layers():
    weights = {f"w{i}": np.roll(noise(256, 256), i) / 8 for i in range(6)}
    body = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(p{i})" for i in range(6))
    batch = {"x0": noise(2, 256), "target": -noise(2, 256)}
    model = build(body, {"x0": batch["x0"]}, {"x6": batch["x0"]}, weights)
    return lambda **options: trainers(model, taut.MeanSquaredError("x6"), **options), batch


def test_a_budget_below_the_weights_offloads_to_the_host():
    both, batch = wide_layers()
    budget = with_overhead(lambda: both()[0], batch, 5 * 2**18)
    gpu = both(memory=budget)[0]
    assert gpu.plan(batch).offloaded_bytes > 0
    assert_follows(gpu, both()[1], batch)


def test_the_device_holds_no_more_than_the_least_budget(events):
    both, batch = wide_layers()
    budget = minimum_of(lambda **options: both(**options)[0], batch)
    gpu, before = both(memory=budget)[0], len(events("held"))
    gpu.step(batch)
    assert 0 < max(events("held")[before:]) <= budget - gpu.plan(batch).overhead_bytes + 4096
    assert events("pin")


def test_a_bad_label_changes_nothing():
    gpu, cpu = classifiers()
    with pytest.raises(taut.InputError, match='"labels" holds the label 7'):
        gpu.step(samples(8) | {"labels": np.full(8, 7)})
    assert_follows(gpu, cpu, samples(8))


def test_a_checkpoint_resumes_on_the_other_device(tmp_path):
    gpu, cpu = classifiers()
    assert_follows(gpu, cpu, samples(8))
    gpu.save(tmp_path / "gpu.onnx"), cpu.save(tmp_path / "cpu.onnx")
    gpu = taut.Trainer(tmp_path / "cpu.onnx", device="cuda")
    assert_follows(gpu, taut.Trainer(tmp_path / "gpu.onnx"), samples(8, 2))


def test_a_predictor():
    x = samples(5)["x"]
    logits = taut.Predictor(mlp().SerializeToString(), device="cuda").run({"x": x})["logits"]
    np.testing.assert_allclose(logits, mlp_logits(weights_of(mlp()), x), 1e-5, 1e-5)


def test_an_op_without_a_kernel_is_named():
    inputs = {"x": noise(3, 3)}
    model = onnx.load_from_string(build("y = Det(x)", inputs, {"y": np.float32(0)}))
    model.graph.node[0].name = "volume"
    with pytest.raises(taut.UnsupportedError, match=r'(?s)Det node "volume".*"cuda" has no kernel'):
        taut.Predictor(model.SerializeToString(), device="cuda").run(inputs)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **samples(16))
    for device in ("cuda", "cpu"):
        run_json(
            "train model.onnx --data data.npz --loss cross-entropy --optimizer sgd --lr 0.1 "
            f"--batch-size 8 --epochs 2 --device {device} -o {device}.onnx"
        )
    gpu, cpu, untrained = (
        run_onnxruntime(f"{name}.onnx", {"x": samples(4)["x"]})["logits"]
        for name in ("cuda", "cpu", "model")
    )
    np.testing.assert_allclose(gpu, cpu, 1e-4, 1e-4)
    assert not np.allclose(gpu, untrained, 1e-2, 1e-2)
