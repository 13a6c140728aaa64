"""A new head computes what NumPy does from the tensor that it is put on."""

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run, run_json
from small_models import assert_same_arrays, mlp, run_onnxruntime, samples, weights_of
from text_models import assert_matches, build, noise, with_open_batch

MASK = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0]])


def masked_mean(h):
    return (h * MASK[..., None]).sum(1) / np.maximum(MASK.sum(1, keepdims=True), 1)


@pytest.mark.parametrize("opset", [11, 13, 20])
@pytest.mark.parametrize(
    ("shape", "options", "pool"),
    [
        ((4, 5), {}, lambda h: h),
        ((4, 3, 5), {}, lambda h: h),
        ((4, 3, 5), {"pooling": "mean"}, lambda h: h.mean(1)),
        ((4, 3, 5), {"pooling": "first"}, lambda h: h[:, 0]),
        ((4, 3, 5), {"mask": "mask"}, masked_mean),
        ((4, 5, 1, 1), {}, lambda h: h[..., 0, 0]),
        ((4, 5, 2, 3), {"pooling": "mean"}, lambda h: h.mean((2, 3))),
    ],
)
def test_the_head_pools_and_classifies(shape, options, pool, opset, tmp_path):
    x, gain = noise(*shape), noise(shape[-1])
    body = "h = Mul(x, gain) logits = Relu(h)"
    model = with_open_batch(build(body, {"x": x}, {"logits": x}, {"gain": gain}, opset))
    head = taut.LinearHead("h", 2, **options)
    trainer = taut.Trainer(
        model, taut.CrossEntropy("logits"), taut.SGD(0.5), head=head, fetch=["logits"]
    )
    inputs = {"x": x} | ({"mask": MASK} if head.mask else {})
    batch = inputs | {"labels": (pool(x)[..., 0] > 0).astype(int)}
    losses = trainer.steps([batch] * 10)["loss"]
    assert losses[-1] < losses[0]

    w = trainer.weights
    expected = {"logits": pool(x * w["gain"]) @ w["head.weight"].T + w["head.bias"]}
    assert_matches(trainer.evaluate(batch), expected)
    trainer.export(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx", full_check=True)
    assert_matches(run_onnxruntime(tmp_path / "tuned.onnx", inputs), expected)


def open_trainer(model=None, head=None, **options):
    return taut.Trainer(
        model or mlp().SerializeToString(), taut.CrossEntropy("logits"), head=head, **options
    )


def test_the_old_head_goes_even_if_it_is_not_supported():
    model = mlp()
    model.graph.node[2].op_type = "Frobnicate"
    trainer = open_trainer(model.SerializeToString(), taut.LinearHead("hidden", 7))
    assert trainer.parameters == ["fc1.weight", "fc1.bias", "head.weight", "head.bias"]
    assert trainer.weights["head.weight"].shape == (7, 16)


def test_the_features_are_found_for_a_model_that_needs_large_inputs():
    x = noise(1, 2, 50, 50)
    model = onnx.load_from_string(
        build("h = Conv(x, w)", {"x": x}, {"h": x}, {"w": noise(3, 2, 40, 40)})
    )
    for axis in (0, 2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    trainer = open_trainer(model.SerializeToString(), taut.LinearHead("h", 4, pooling="mean"))
    assert trainer.weights["head.weight"].shape == (4, 3)


@pytest.mark.parametrize("lora", [None, taut.LoRA(2)])
def test_a_checkpoint_has_its_head(lora, tmp_path):
    head, batch = taut.LinearHead("hidden", 3), samples(8)
    trainer = open_trainer(head=head, lora=lora)
    assert "head.weight" in trainer.parameters
    assert ("fc1.weight" in trainer.parameters) == (lora is None)
    trainer.step(batch)
    trainer.save(tmp_path / "checkpoint.onnx")
    trainer.step(batch)
    for again in (None, head):
        resumed = open_trainer(tmp_path / "checkpoint.onnx", again)
        resumed.step(batch)
        assert_same_arrays(dict(resumed.weights), dict(trainer.weights))
    with pytest.raises(taut.InputError, match="export it" if lora else "resume=False"):
        open_trainer(tmp_path / "checkpoint.onnx", taut.LinearHead("hidden", 4))


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (taut.LinearHead("hiden", 2), 'no tensor "hiden" .* outputs are "logits"'),
        (taut.LinearHead("logits", 2), "needs another name"),
        (taut.LinearHead("hidden", 0), "at least 1 class"),
        (taut.LinearHead("hidden", 2, pooling="mean"), "nothing to pool"),
        (taut.LinearHead("hidden", 2, mask="m"), r"needs \[batch, positions, features\]"),
        (taut.LinearHead("fc1.bias", 2), "features for each sample"),
    ],
)
def test_a_head_that_cannot_work_is_refused(head, message):
    with pytest.raises(taut.InputError, match=message):
        open_trainer(head=head)


def test_the_command_trains_a_head_with_cross_entropy_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **samples(256))
    job = "train model.onnx --data data.npz --head hidden --classes 3 --lr 0.05 --freeze 'fc1.*'"
    run(f"{job} --epochs 2 --resume -o resumed.onnx")
    run(f"{job} --epochs 5 --resume -o resumed.onnx")
    report = run_json(f"{job} --epochs 5 --validation data.npz -o whole.onnx")
    assert report["epochs"][-1]["validation_accuracy"] > 0.8
    assert_same_arrays(weights_of(onnx.load("resumed.onnx")), weights_of(onnx.load("whole.onnx")))
    assert "--classes" in error_of("train model.onnx --data data.npz --head hidden", 2)


def test_features_whose_number_may_vary_are_refused():
    model = onnx.load_from_string(
        build("h = Relu(x)", {"x": noise(1, 5, 9)}, {"h": noise(1, 5, 9)})
    )
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "time"
    with pytest.raises(taut.InputError, match="depends on the size of the input"):
        open_trainer(model.SerializeToString(), taut.LinearHead("h", 3, pooling="mean"))
