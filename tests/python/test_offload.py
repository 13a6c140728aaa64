"""Offloading changes where tensors lie, and nothing else."""

import gc
import multiprocessing
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import taut
from budgets import (
    LAYERS,
    RECIPES,
    SHAPE,
    assert_same_steps,
    language_model,
    minimum_of,
    savings_of,
    stack,
    with_overhead,
)
from command import error_of, run, run_json
from text_models import assert_matches, build, noise, with_open_batch

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path", "ignore:the offload folder")


def assert_keeps_budgets(make, batch, folder, random):
    def offloaded(**budget):
        return make(offload=folder, **budget)

    minimum, in_memory = minimum_of(offloaded, batch), minimum_of(make, batch)
    assert minimum < in_memory
    for budget in (minimum, *random.integers(minimum, in_memory, 2)):
        tight = offloaded(memory=budget)
        plan = tight.plan(batch)
        assert plan.total_bytes <= budget
        assert plan.offloaded_bytes > 0
        assert_same_steps(tight, make(), batch)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("seed", range(21))
def test_any_budget_from_the_minimum_up_is_kept_with_the_same_results(seed, tmp_path):
    random, recipe = np.random.default_rng(seed), RECIPES[seed % len(RECIPES)]
    model, loss = stack(random.integers(len(LAYERS), size=random.integers(4, 9)), random)
    shape = (SHAPE[0] * recipe.get("accumulate", 1), *SHAPE[1:])

    def make(**budget):
        return taut.Trainer(model, loss, taut.SGD(0.1, 0.5), seed=seed, **recipe, **budget)

    assert_keeps_budgets(make, {"x0": noise(*shape), "target": -noise(*shape)}, tmp_path, random)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"optimizer": taut.Lamb(1e-2, eps=1e-3)},
        {"clip_norm": 0.1},
        {"accumulate": 3},
        {"accumulate": 3, "accumulation": "running_mean", "loss_scale": 8},
        {"freeze": ["table", "up"]},
    ],
)
def test_a_table_larger_than_the_budget_trains_in_slices(tied, recipe, tmp_path):
    model, loss, batch = language_model(tied, dropout=True)
    batch = {name: np.concatenate([x] * recipe.get("accumulate", 1)) for name, x in batch.items()}

    def make(**budget):
        options = {"optimizer": taut.AdamW(1e-2, eps=1e-3), "threads": 1} | recipe | budget
        return taut.Trainer(model, loss, **options)

    assert_keeps_budgets(make, batch, tmp_path, np.random.default_rng(0))
    table = with_overhead(make, batch, make().weights["table"].nbytes)
    assert 'sliced: "' in savings_of(make(offload=tmp_path, memory=table), batch)


@pytest.fixture
def job(tmp_path):
    """A trainer's arguments, for a model in a file and a budget below its weights."""
    model, loss, batch = language_model()
    (tmp_path / "model.onnx").write_bytes(model)
    options = {"loss": loss, "optimizer": taut.AdamW(1e-2, eps=1e-3), "threads": 1}
    memory = with_overhead(
        partial(taut.Trainer, tmp_path / "model.onnx", **options), batch, 550_000
    )
    return tmp_path / "model.onnx", options, {"memory": memory, "offload": tmp_path}, batch


@pytest.mark.parametrize("memory", [550_000, 1_500_000, 2_500_000])
def test_state_follows_evaluations_edits_and_checkpoints(job, memory, tmp_path):
    path, options, budget, batch = job
    budget["memory"] += memory - 550_000
    tight, free = taut.Trainer(path, **options, **budget), taut.Trainer(path, **options)
    for edit in ("table", "up"):
        for _ in range(2):
            assert_matches(tight.evaluate(batch), free.evaluate(batch), 1e-5)
            tight.weights[edit] = free.weights[edit] = free.weights[edit] / 2
            assert_matches(tight.evaluate(batch), free.evaluate(batch), 1e-5)
            assert_same_steps(tight, free, batch)
        with pytest.raises(taut.InputError, match="labels"):
            tight.step(batch | {"labels": batch["labels"] + 10**6})
        tight.save(path)
        assert_same_steps(tight, free, batch, steps=0)
        tight = taut.Trainer(path, **options, **budget)
    tight.export(tmp_path / "tuned.onnx")
    free.export(tmp_path / "free.onnx")
    actual, expected = (
        taut.Predictor(tmp_path / f"{n}.onnx").run(batch) for n in ("tuned", "free")
    )
    np.testing.assert_allclose(actual["z"], expected["z"], 1e-4, 1e-4)


def offload_files(folder):
    links = [Path(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    return [
        link
        for link in links
        if link.resolve().name.startswith("taut-") and link.resolve().parent == folder
    ]


def test_a_predictor_reads_its_weights_from_the_model(tmp_path):
    x, weights = noise(2, 300), {"u": noise(300, 400), "v": noise(400, 300)}
    path = tmp_path / "model.onnx"
    path.write_bytes(build("p = MatMul(x, u) y = MatMul(p, v)", {"x": x}, {"y": x}, weights))
    make = partial(taut.Predictor, path, offload=tmp_path, threads=1)
    predictor = make(memory=minimum_of(make, {"x": x}))
    plan = predictor.plan({"x": x})
    assert plan.total_bytes - plan.overhead_bytes < 200 * 1024
    expected = x @ weights["u"] @ weights["v"]
    np.testing.assert_allclose(predictor.run({"x": x})["y"], expected, 1e-4, 1e-3)
    assert sum(file.stat().st_size for file in offload_files(tmp_path)) < weights["u"].nbytes / 4

    path.write_bytes(path.read_bytes()[::-1])
    np.testing.assert_allclose(predictor.run({"x": x})["y"], expected, 1e-4, 1e-3)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_without_room_is_found_before_any_work(job):
    path, options, budget, batch = job
    tight = taut.Trainer(path, **options, **budget)
    with pytest.raises(taut.Error, match="cannot reserve"), files_limited_to(200_000):
        tight.step(batch)
    assert_same_steps(tight, taut.Trainer(path, **options), batch)


def test_a_write_that_fails_before_the_update_loses_nothing(job):
    path, options, budget, batch = job
    tight, free = taut.Trainer(path, **options, **budget), taut.Trainer(path, **options)
    assert_same_steps(tight, free, batch, 1)
    with pytest.raises(taut.Error, match="cannot write"), files_limited_to(0):
        tight.step(batch)
    assert_same_steps(tight, free, batch)


def test_a_failed_write_spares_the_last_checkpoint(tmp_path):
    # The activations are too small to be offloaded, so the first write is one of the update.
    x, weights = noise(1, 128), {"up": noise(128, 128), "down": -noise(128, 128)}
    path, batch = tmp_path / "model.onnx", {"x": x, "target": x}
    body = "p = MatMul(x, up) h = Tanh(p) y = MatMul(h, down)"
    path.write_bytes(build(body, {"x": x}, {"y": x}, weights))
    make = partial(taut.Trainer, path, taut.MeanSquaredError("y"), offload=tmp_path)
    tight = make(memory=with_overhead(make, batch, 300 * 1024))
    tight.step(batch)
    tight.save(path)
    saved = path.read_bytes()
    with pytest.raises(taut.Error, match="cannot write"), files_limited_to(0):
        tight.step(batch)
    for use in (lambda: tight.step(batch), lambda: tight.save(path), lambda: tight.weights["up"]):
        with pytest.raises(taut.Error, match="half updated"):
            use()
    assert path.read_bytes() == saved


def test_a_momentum_that_comes_back_starts_afresh_in_its_old_place(job, tmp_path):
    path, options, budget, batch = job
    options["optimizer"] = taut.SGD(0.1, 0.5)
    tight, free = taut.Trainer(path, **options, **budget), taut.Trainer(path, **options)
    sizes = []
    for momentum in (0, 0.5) * 5:
        for trainer in (tight, free):
            trainer.set_hyperparameters(momentum=momentum)
        assert_same_steps(tight, free, batch)
        sizes.append(sum(file.stat().st_size for file in offload_files(tmp_path)))
    # Small tensors go to the file only to make room for compiling, and so a little later.
    assert sizes[-1] == sizes[5] < 1.01 * sizes[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_leaves_the_files_alone(job):
    path, options, budget, batch = job
    trainers = [taut.Trainer(path, **options, **budget)]
    trainers[0].step(batch)

    def use_and_drop():
        with pytest.raises(taut.Error, match="forked"):
            trainers[0].step(batch)
        trainers.clear()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=use_and_drop, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_command_offloads(job, tmp_path):
    path, _, budget, batch = job
    taut.save_tensors(tmp_path / "data.npz", batch)
    command = f"{path} --data {tmp_path}/data.npz --loss cross-entropy --threads 1"
    command += f" --memory {budget['memory']}"
    assert "offload folder" in error_of(f"plan {command}", 3)
    assert "No such file" in error_of(f"plan {command} --offload {tmp_path}/none")
    assert run_json(f"plan {command} --offload {tmp_path}")["offloaded_bytes"] > 2_000_000
    command += f" --offload {tmp_path} --validation {tmp_path}/data.npz"
    run(f"train {command} -o {tmp_path}/o.onnx")
    assert taut.Predictor(tmp_path / "o.onnx").run(batch)["z"].shape[:2] == (4, 24)


MEASURE = """
import re, sys, numpy as np, taut
def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
idle, path, folder = status("VmRSS"), *sys.argv[1:]
batch = {"ids": np.arange(8), "labels": np.arange(8)}
for _ in range(2):
    recipe = taut.CrossEntropy("z"), taut.SGD(1, 0.5)
    trainer = taut.Trainer(path, *recipe, memory="64MiB", offload=folder)
    trainer.step(batch), trainer.evaluate(batch), trainer.step(batch)
    trainer.save(path)
    trainer.save_weights(folder + "/weights.safetensors")
    trainer.save_weights(folder + "/weights.npz")
    del trainer
print(status("VmHWM") - idle)
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_process_keeps_the_budget_through_loading_training_and_saving(dtype, tmp_path):
    table = noise(80_000, 256).astype(dtype)
    weights = {"table": table, "onnx::MatMul_1": table.T.copy()}
    model = build(
        'e = Gather(table, ids) z = MatMul(e, "onnx::MatMul_1")',
        {"ids": np.arange(8)},
        {"z": noise(8, len(table)).astype(dtype)},
        weights,
    )
    (tmp_path / "model.onnx").write_bytes(model)
    command = [sys.executable, "-W", "ignore", "-c", MEASURE, tmp_path / "model.onnx", tmp_path]
    assert int(subprocess.check_output(command)) < 64 * 2**20 < 4 * table.size


MEASURE_SHAPES = (
    MEASURE.partition("batch =")[0]
    + """
trainer = taut.Trainer(path, taut.MeanSquaredError("y"), train=["w"], memory="80MiB", threads=1)
for count in range(1, 5):
    batch = {"ids": np.arange(count), "target": np.zeros((count, 256), "f")}
    trainer.step(batch), trainer.evaluate(batch)
print(status("VmHWM") - idle)
"""
)


def test_the_constants_of_all_programs_are_held_once(tmp_path):
    weights = {"table": (100 * noise(160_000, 256)).astype(np.int8), "w": noise(256)}
    body = "e = Gather(table, ids) f = Cast<to=1>(e) y = Mul(f, w)"
    model = build(body, {"ids": np.arange(1)}, {"y": noise(1, 256)}, weights)
    (tmp_path / "model.onnx").write_bytes(with_open_batch(model))
    command = [sys.executable, "-c", MEASURE_SHAPES, tmp_path / "model.onnx", tmp_path]
    assert int(subprocess.check_output(command)) < 80 * 2**20
