"""OpenMP may give fewer threads than were asked for, and oneDNN must not count on more."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import taut
from text_models import assert_matches, build, noise


def compare_with_one_thread():
    batch = {"x": noise(8, 16, 20, 20), "target": noise(8, 32, 9, 9)}
    weights = {"w": noise(32, 16, 3, 3)}
    model = build(
        "y = Conv<strides=[2,2]>(x, w)", {"x": batch["x"]}, {"y": batch["target"]}, weights
    )
    one, many = (
        taut.Trainer(model, taut.MeanSquaredError("y"), fetch=["Gradient___w"], threads=threads)
        for threads in (1, os.cpu_count() + 2)
    )
    assert_matches(many.step(batch), one.step(batch), 1e-5)


@pytest.mark.parametrize("setting", [{"OMP_THREAD_LIMIT": "2"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_a_smaller_team_gives_the_same_gradient(setting):
    subprocess.run(
        [sys.executable, "-c", "import test_openmp; test_openmp.compare_with_one_thread()"],
        cwd=Path(__file__).parent,
        env=os.environ | setting,
        check=True,
        timeout=120,
    )
