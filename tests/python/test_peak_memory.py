"""A budget is what the system sees: the command's whole peak, and all that a library adds."""

import subprocess
import sys

import numpy as np
import pytest

import taut
from budgets import assert_same_steps, savings_of
from command import run_json
from peaks import Net, draw_job, minimum_of_command, peak_bytes, perceptron


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.mark.parametrize("seed", range(24))
def test_the_command_stays_within_its_own_minimum(seed):
    job = draw_job(seed)
    minimum = minimum_of_command(job)
    assert peak_bytes(f"{job} --memory {minimum}") <= minimum, job


def test_the_overhead_is_part_of_the_total_repeats_and_counts_the_threads():
    data, _ = perceptron(Net(np.random.default_rng(0)), 4)
    np.savez("data.npz", **data)
    job = "plan model.onnx --data data.npz --loss cross-entropy"
    plan = run_json(f"{job} --threads 1")
    parts = ("weight", "state", "constant", "arena", "overhead")
    assert plan["total_bytes"] == sum(plan[f"{part}_bytes"] for part in parts)
    assert plan["overhead_bytes"] < run_json(f"{job} --threads 64")["overhead_bytes"]
    ours = taut.Trainer("model.onnx", taut.CrossEntropy("logits"), threads=1).plan(data)
    assert ours.overhead_bytes == plan["overhead_bytes"]


MANY_SHAPES = """
import re, sys, numpy as np, taut
def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
clip, idle = np.ones((1, 1, 9000), "f"), status("VmRSS")
try:
    taut.Predictor("model.onnx", memory=0).run({"x": clip})
except taut.BudgetError as error:
    budget = error.minimum_bytes
predictor = taut.Predictor("model.onnx", memory=budget)
for length in range(9000, 2000, -97):
    predictor.run({"x": clip[..., :length]})
print(status("VmHWM") - idle, budget)
"""


def test_a_predictor_stays_within_its_budget_on_any_number_of_shapes():
    net, channels = Net(np.random.default_rng(0)), 1
    x = net.builder.input("x", "float32", [1, 1, "length"])
    for size, stride in [(10, 5), (3, 2), (3, 2), (2, 2)]:
        x, channels = net.op("Conv", x, net.weight(256, channels, size), strides=[stride]), 256
    net.finish(x, [1, 256, "frames"])
    growth, budget = map(int, subprocess.check_output([sys.executable, "-c", MANY_SHAPES]).split())
    assert growth <= budget


def test_a_job_that_fits_on_two_threads_fits_on_many_with_room_for_their_stacks():
    net = Net(np.random.default_rng(0))
    x = net.builder.input("x", "float32", [4, 128, 28, 28])
    for _ in range(2):
        x = net.op("Conv", x, net.weight(128, 128, 3, 3), pads=[1] * 4)
    net.finish(x, [4, 128, 28, 28])
    batch = {"x": net.noise(4, 128, 28, 28), "target": net.noise(4, 128, 28, 28)}

    def make(**options):
        return taut.Trainer("model.onnx", taut.MeanSquaredError("logits"), taut.SGD(0.1), **options)

    few, many = make(threads=2).plan(batch), make(threads=64).plan(batch)
    budget = few.total_bytes - few.overhead_bytes + many.overhead_bytes
    assert many.arena_bytes > 2 * few.arena_bytes
    tight = make(threads=64, memory=budget)
    assert "fewer threads" in savings_of(tight, batch)
    assert_same_steps(tight, make(threads=2), batch)
