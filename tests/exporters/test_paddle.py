"""Files from paddle2onnx, against the layer that they came from."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training import STEPS, count_trained, losses_of, quiet_trainer

import taut


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    script = Path(__file__).with_name("paddle_model.py")
    subprocess.run([sys.executable, script, folder, str(STEPS)], check=True)
    return folder


@pytest.mark.parametrize("name", ["plain", "optimised"])
def test_a_model_trains_as_in_paddle(folder, name):
    run = np.load(folder / "run.npz")
    trainer = quiet_trainer(folder / f"{name}.onnx", taut.SGD(lr=0.2))
    assert count_trained(trainer) == run["count"]
    losses = losses_of(trainer, {"x": run["x"], "target": run["target"]})
    np.testing.assert_allclose(losses, run["losses"], 1e-3)
