import pickle
import re

import numpy as np
import pytest

import taut
from small_models import FEATURES, mlp, mlp_with_unknown_op, samples

MODEL = mlp().SerializeToString()
LOSS = taut.CrossEntropy("logits")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(taut.Error, match=r"absent\.onnx"):
        taut.Model(tmp_path / "absent.onnx")


def test_cut_bytes_are_a_model_error():
    with pytest.raises(taut.ModelError):
        taut.Model(MODEL[: len(MODEL) // 2])


def test_an_unknown_op_is_unsupported():
    with pytest.raises(taut.UnsupportedError, match="Frobnicate"):
        taut.Predictor(mlp_with_unknown_op().SerializeToString()).run(samples(2))


def test_a_message_survives_names_that_are_not_utf8():
    damaged = mlp_with_unknown_op().SerializeToString().replace(b"Frobnicate", b"Frob\xffnicat")
    with pytest.raises(taut.Error, match="Frob"):
        taut.Predictor(damaged).run(samples(2))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"y": np.zeros((2, FEATURES), np.float32)}, '"x"'),
        ({"x": np.zeros((2, FEATURES + 1), np.float32)}, f"[2,{FEATURES + 1}]"),
        ({"x": [["a"] * FEATURES]}, '"x" must hold booleans, integers or floats'),
        ({"x": np.zeros((2, FEATURES), np.complex64)}, "complex64"),
        ({"x": [[1.0], [1.0, 2.0]]}, '"x" is not an array'),
    ],
)
def test_unsuitable_data_is_an_input_error(inputs, message):
    with pytest.raises(taut.InputError, match=re.escape(message)):
        taut.Predictor(MODEL).run(inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": taut.CrossEntropy("scores")}, "scores"),
        ({"fetch": ["nothing"]}, "nothing"),
        ({"train": ["fc7.*"]}, "fc7"),
        ({"mode": "training"}, "mode must be"),
        ({"memory": "lots"}, "lots"),
        ({"threads": -1}, "threads must be at least 0"),
        ({"optimizer": taut.SGD(lr=-1)}, "-1"),
    ],
)
def test_an_unsuitable_option_is_an_input_error(options, message):
    with pytest.raises(taut.InputError, match=message):
        taut.Trainer(MODEL, **{"loss": LOSS} | options).step(samples(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": mlp()}, "model must be a path, .* not ModelProto"),
        ({"loss": taut.CrossEntropy}, "loss must be .* not the class CrossEntropy"),
        ({"loss": taut.CrossEntropy(0)}, "logits must be a string, not int"),
        ({"optimizer": "adam"}, "optimizer must be .* not str"),
        ({"optimizer": taut.Adam(lr="1e-3")}, "lr must be a number, not str"),
        ({"optimizer": taut.Adam(betas=0.9)}, "betas must be a pair"),
        ({"fetch": "logits"}, "fetch must be a list of strings, not str"),
        ({"memory": 1.5}, "memory must be .* not float"),
        ({"threads": 2.0}, "threads must be an integer, not float"),
        ({"learning_rate": 0.1}, "learning_rate"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(options, message):
    with pytest.raises(TypeError, match=message):
        taut.Trainer(**{"model": MODEL, "loss": LOSS} | options)


def test_a_batch_must_be_a_mapping():
    with pytest.raises(TypeError, match="batch must be a dict of arrays by name, not ndarray"):
        taut.Trainer(MODEL, LOSS).step(samples(2)["x"])


def test_a_budget_error_crosses_between_processes():
    error = pickle.loads(pickle.dumps(taut.BudgetError("too large", 4096)))
    assert (type(error), str(error), error.minimum_bytes) == (taut.BudgetError, "too large", 4096)
