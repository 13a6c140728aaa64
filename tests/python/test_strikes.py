"""`taut train --resume` is struck at random moments, and must end with the undisturbed model."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import default_signals, run
from small_models import assert_same_arrays, noisy_net, samples, weights_of

DATA, EPOCHS, STEPS_PER_EPOCH = samples(400), 12, 50
FILES = "train net.onnx --data x.npy --data labels.npy --threads 1 --resume -o out.onnx"
JOB = (
    f"{FILES} --loss cross-entropy --optimizer sgd --momentum 0.9 --lr 0.05 --lr-schedule cosine "
    f"--batch-size 8 --epochs {EPOCHS} --checkpoint-every 7 --log log.jsonl"
)
GENTLE = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]
INPUTS = ["net.onnx", "x.npy", "labels.npy"]


def write_inputs(data=DATA, is_large=False):
    onnx.save(noisy_net(), "net.onnx")
    for name, array in data.items():
        np.save(name, array)
    if is_large:
        # A large file is read where it lies, whereas Taut has its own copy of a small one.
        os.truncate("x.npy", 300 << 20)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("undisturbed"))
        write_inputs()
        run(JOB)
        return weights_of(onnx.load("out.onnx"))


def logged_steps():
    lines = Path("log.jsonl").read_text().split("\n")[:-1] if Path("log.jsonl").exists() else []
    return [x["step"] for x in map(json.loads, lines) if x["event"] == "step"]


def saved_step():
    path = Path("out.checkpoint.onnx")
    return taut.Trainer(path).step_count if path.exists() else 0


def strike(kind, random):
    """Starts the job, harms it, and returns its status and whether it must have lost no step."""
    data = {name: array.copy() for name, array in DATA.items()}
    if kind == "bad row":
        name, value = [("x", np.nan), ("labels", 77)][random.integers(2)]
        data[name][row := random.integers(len(DATA["x"]))] = value
    write_inputs(data, is_large=random.random() < 0.5)
    Path("log.jsonl").unlink(missing_ok=True)
    moment = random.integers(1, 2 * STEPS_PER_EPOCH)
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["taut", *shlex.split(JOB)], preexec_fn=default_signals, **output) as job:
        if kind == "early signal":
            time.sleep(random.uniform(0, 0.03))
        while kind != "early signal" and job.poll() is None and len(logged_steps()) < moment:
            time.sleep(0.001)
        path = random.choice(INPUTS)
        if kind.endswith("signal"):
            job.send_signal(random.choice(GENTLE))
        elif kind == "kill":
            job.kill()
        elif kind == "cut":
            os.truncate(path, random.integers(200))
        elif kind == "rewrite":
            with open(path, "r+b") as file:
                file.seek(128)
                file.write(random.bytes(min(os.path.getsize(path), 10_000) - 128))
        errors = job.communicate(timeout=120)[1]
    if kind == "bad row" and job.returncode != 0 and saved_step() < EPOCHS * STEPS_PER_EPOCH:
        assert f"sample {row} " in errors
    assert job.returncode != -signal.SIGBUS
    return job.returncode, kind != "kill"


@pytest.mark.parametrize("seed", range(4))
def test_a_struck_job_is_done_or_says_so_and_goes_on(seed, undisturbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(seed)
    # A change to a file may leave the job unharmed, and then nothing is left to strike.
    kinds = [
        "bad row",
        *random.permutation(["signal", "early signal", "kill", "bad row"]),
        *np.roll(["cut", "rewrite"], seed),
    ]
    failures = 0
    for kind in kinds:
        before = saved_step()
        status, loses_nothing = strike(kind, random)
        steps = logged_steps()
        assert steps == list(range(before + 1, before + 1 + len(steps))), kind
        if status == 0:
            break
        failures += 1
        last = before + len(steps)
        assert saved_step() == last if loses_nothing else before <= saved_step() >= last - 7, kind
    else:
        write_inputs()
        saved = saved_step()
        # The checkpoint has the recipe, so the files are all that need be named.
        assert re.search(rf"resuming after step {saved}\b", run(FILES).stderr)

    assert failures > 0
    assert saved_step() == EPOCHS * STEPS_PER_EPOCH
    assert_same_arrays(weights_of(onnx.load("out.onnx")), undisturbed)
    assert {path.name for path in Path().iterdir()} <= {
        *INPUTS,
        "log.jsonl",
        "out.checkpoint.onnx",
        "out.onnx",
    }
