"""An input with a default takes the array that it is given, as in onnxruntime."""

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run, run_json
from small_models import run_onnxruntime
from text_models import assert_matches, build, f32, noise

X = noise(6, 3)
DEFAULTS = {"gain": f32(2), "order": np.int64([0, 1, 2]), "offset": np.zeros((1, 3), np.float32)}
GIVEN = [
    {},
    {"gain": f32(20)},
    {"order": np.int64([2, 0, 0])},
    {"offset": 1 - X},
    {"gain": f32(-1), "order": np.int64([1, 2, 0]), "offset": X},
]


def make_model():
    body = "p = MatMul(x, w) g = Gather<axis=1>(p, order) s = Mul(g, gain) y = Add(s, offset)"
    stored = DEFAULTS | {"w": noise(3, 3)}
    model = onnx.load_from_string(build(body, {"x": X} | stored, {"y": X}, stored))
    for value in (*model.graph.input, *model.graph.output):
        if value.name in ("x", "y", "offset"):
            value.type.tensor_type.shape.dim[0].dim_param = f"rows of {value.name}"
    return model.SerializeToString()


MODEL = make_model()


def expected_for(given):
    return run_onnxruntime(MODEL, {"x": X} | given)


def trainer_of(**options):
    return taut.Trainer(MODEL, taut.MeanSquaredError("y"), taut.SGD(0), train=["w"], **options)


def test_a_predictor_uses_it_for_that_run_alone():
    predictor = taut.Predictor(MODEL)
    assert [info.name for info in predictor.inputs] == ["x"]
    assert [info.name for info in predictor.optional_inputs] == [*DEFAULTS, "w"]
    for given in (*GIVEN, {"w": noise(3, 3) + 1}, *GIVEN):
        assert_matches(predictor.run({"x": X} | given), expected_for(given))
    with pytest.raises(taut.InputError, match=r'"order" must be i64\[3\]'):
        predictor.run({"x": X, "order": np.int64([0])})


def test_it_may_decide_a_shape():
    stored = {"shape": np.int64([3, 6])}
    model = onnx.load_from_string(
        build("y = Reshape(x, shape)", {"x": X} | stored, {"y": X}, stored)
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    predictor = taut.Predictor(model.SerializeToString())
    for shape in ([2, 9], [9, 2]):
        assert predictor.run({"x": X, "shape": np.int64(shape)})["y"].shape == tuple(shape)
    assert predictor.run({"x": X})["y"].shape == (3, 6)


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_trainer_uses_it(given, accumulate):
    trainer, data = trainer_of(accumulate=accumulate), {"x": X, "target": -X} | given
    expected = pytest.approx(np.square(expected_for(given)["y"] + X).mean(), rel=1e-5)
    assert trainer.step(data)["loss"] == expected
    assert trainer.evaluate(data)["loss"] == expected
    (epoch,) = trainer.fit(data, batch_size=2, validation=data, progress=False)
    assert (epoch.loss, epoch.validation_loss) == (expected, expected)
    assert trainer.fit([data], progress=False)[0].loss == expected


def test_a_weight_that_is_trained_cannot_be_fed():
    trainer, data = trainer_of(), {"x": X, "target": X, "w": noise(3, 3)}
    for call in (trainer.step, trainer.evaluate, trainer.fit):
        with pytest.raises(taut.InputError, match=r'"w", but that is a weight(.|\n)*freeze'):
            call(data)


@pytest.mark.parametrize("given", GIVEN[1:])
def test_the_command_uses_it(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.savez("data.npz", x=X, target=-X, **given)
    for flags in ("", "--batch-size 4"):
        run(f"run model.onnx --data data.npz -o y.npz {flags}")
        assert_matches(np.load("y.npz"), expected_for(given))
    job = "model.onnx --data data.npz --loss mse --train w --batch-size 3"
    run(f"plan {job}")
    (epoch,) = run_json(f"train {job} --lr 0 -o tuned.onnx")["epochs"]
    assert epoch["loss"] == pytest.approx(np.square(expected_for(given)["y"] + X).mean(), rel=1e-5)
    np.savez("data.npz", x=X, target=-X, w=noise(3, 3))
    assert "freeze" in error_of(f"train {job} -o out.onnx")
