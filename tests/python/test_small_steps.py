"""What a step does to the process around it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import taut
from text_models import build, f32, noise


def test_subnormals_are_flushed_in_a_run_and_not_after_it():
    x = f32([2.0**-100] * 4)
    model = build("y = Mul(x, z)", {"x": x, "z": x}, {"y": x})
    inputs = {"x": x, "z": f32([2.0**-40] * 4)}
    assert not taut.Predictor(model, threads=1).run(inputs)["y"].view(np.uint32).any()
    assert (inputs["x"] * inputs["z"]).view(np.uint32).all()


COUNT_THREADS = """
import os, sys, numpy as np, taut
x = np.ones((int(sys.argv[2]), 64), "f")
before = len(os.listdir("/proc/self/task"))
taut.Trainer(sys.argv[1], taut.MeanSquaredError("y"), threads=2).step({"x": x, "target": x})
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.parametrize(("rows", "threads"), [(2, 0), (4096, 1)])
def test_tiny_work_starts_no_thread(rows, threads, tmp_path):
    x, path = noise(rows, 64), tmp_path / "model.onnx"
    path.write_bytes(build("y = MatMul(x, w)", {"x": x}, {"y": x}, {"w": noise(64, 64)}))
    command = [sys.executable, "-c", COUNT_THREADS, path, str(rows)]
    assert int(subprocess.check_output(command)) == threads


def advised_bytes():
    areas = re.findall(
        r"^Size: +(\d+) kB.*?^VmFlags:([^\n]*)", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return sum(1024 * int(size) for size, flags in areas if "hg" in flags.split())


@pytest.mark.skipif(
    not os.path.exists("/sys/kernel/mm/transparent_hugepage"), reason="the kernel has no huge pages"
)
def test_a_large_arena_asks_for_huge_pages():
    x = np.ones(40_000_000, np.float32)
    predictor = taut.Predictor(build("y = ReduceSum<keepdims=0>(x)", {"x": x}, {"y": f32(0)}))
    before = advised_bytes()
    predictor.run({"x": x})
    assert advised_bytes() - before >= x.nbytes // 2
