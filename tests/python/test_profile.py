"""Profiles: what they count and what they call it. How long things take is not tested."""

import json
from pathlib import Path

import numpy as np
import pytest

import taut
from command import error_of, run, run_json
from text_models import build, noise

LAYERS = 6
BATCH = {"x0": noise(8, 16), "target": -noise(8, 16)}
BODY = " ".join(
    f"[product{i}] h{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(h{i})" for i in range(LAYERS)
)
WEIGHTS = {f"w{i}": noise(16, 16) / (i + 1) for i in range(LAYERS)}
MODEL = build(BODY, {"x0": BATCH["x0"]}, {f"x{LAYERS}": BATCH["x0"]}, WEIGHTS)
LOSS = taut.MeanSquaredError(f"x{LAYERS}")


def test_each_layer_has_its_own_name_its_flops_and_its_bytes():
    predictor = taut.Predictor(MODEL, profile=True)
    for _ in range(3):
        predictor.run(BATCH)
    profile = predictor.profile()
    assert profile.runs == 3
    products = {k.name: (k.calls, k.flops, k.bytes) for k in profile.kernels if k.flops}
    counts = 1, 2 * 8 * 16 * 16, 4 * (8 + 16 + 8) * 16
    assert products == {f'matmul+map for MatMul node "product{i}"': counts for i in range(LAYERS)}
    seconds = [kernel.seconds for kernel in profile.kernels]
    assert seconds == sorted(seconds, reverse=True)
    assert profile.seconds == pytest.approx(sum(seconds))


def test_timing_changes_no_result_and_counts_only_the_steps_that_were_made():
    timed, plain = (taut.Trainer(MODEL, LOSS, profile=wish) for wish in (True, False))
    for _ in range(2):
        assert timed.step(BATCH)["loss"] == plain.step(BATCH)["loss"]
    timed.evaluate(BATCH)
    with pytest.raises(taut.InputError):
        timed.step(BATCH | {"target": np.nan * BATCH["target"]})
    assert timed.profile().runs == 2
    assert sum(kernel.flops for kernel in timed.profile().kernels) == plain.plan(BATCH).flops
    with pytest.raises(taut.InputError, match="the option profile is off"):
        plain.profile()


def test_the_command_prints_a_profile_and_writes_a_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.onnx").write_bytes(MODEL)
    np.savez("data.npz", **BATCH)
    train = "train net.onnx --data data.npz --loss mse --epochs 2"
    assert 'MatMul node "product' in run(f"{train} --profile").stdout
    assert "GFLOP/s" in run("run net.onnx --data data.npz --profile").stdout
    assert ".json" in error_of(f"{train} --trace net.onnx", 2)

    profile = run_json(f"{train} --profile --trace trace.json")["profile"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert profile["runs"] == 2
    assert len(events) == sum(kernel["calls"] for kernel in profile["kernels"])
    ends = [0] + [event["ts"] + event["dur"] for event in events]
    assert all(event["ts"] >= end - 1e-6 for event, end in zip(events, ends, strict=False))
    in_order = [event["name"] for event in events if event["cat"] == "matmul+map"][:LAYERS]
    assert in_order == [f'matmul+map for MatMul node "product{i}"' for i in range(LAYERS)]
