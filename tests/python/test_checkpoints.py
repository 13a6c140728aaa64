"""Stopping and going on."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import taut
from small_models import (
    PARAMETERS,
    assert_close,
    assert_same_arrays,
    mlp,
    mlp_logits,
    noisy_net,
    run_onnxruntime,
    samples,
    weights_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path")
LOSS = taut.CrossEntropy("logits")
DATA = samples(46)
RECIPE = {
    "loss": LOSS,
    "accumulate": 2,
    "precision": "f16",
    # So large that steps are skipped, and the scale both falls and rises.
    "loss_scale": taut.AutomaticLossScale(initial=2**19, growth_interval=3),
    "clip_norm": 1,
    "lr_schedule": taut.LRSchedule("cosine", warmup_steps=3),
    "groups": {"*.bias": {"weight_decay": 0}},
}
FIT = {"batch_size": 8, "epochs": 3, "validation": DATA, "progress": False}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.onnx"


def contents(path):
    model = onnx.load(path)
    return weights_of(model), {entry.key: entry.value for entry in model.metadata_props}


def assert_same_checkpoints(a, b):
    assert_same_arrays(contents(a)[0], contents(b)[0])
    assert contents(a)[1] == contents(b)[1]


def interrupt_after(steps, monkeypatch):
    countdown = iter(range(steps - 1, -(10**6), -1))

    def show_step(*_):
        if next(countdown) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(taut._progress.EpochBars, "show_step", show_step)


@pytest.mark.parametrize("steps", [1, 6, 8, 17])
@pytest.mark.parametrize(
    "optimizer",
    [
        taut.AdamW(0.02, amsgrad=True),
        taut.Lamb(0.02, scaled_state=True),
        taut.SGD(0.1, 0.9, 0.2, 0.01, combined_accumulator=True),
        taut.RMSprop(momentum=0.5, centered=True, tensorflow=True),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_resuming_is_bit_for_bit_the_same(optimizer, steps, path, monkeypatch):
    options = {**RECIPE, "optimizer": optimizer}
    straight = path.with_name("straight.onnx")
    expected = taut.Trainer(noisy_net().SerializeToString(), seed=7, **options).fit(
        DATA, checkpoint=straight, **FIT
    )
    assert 0 < sum(report.skipped_steps for report in expected) < 12

    interrupt_after(steps, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        taut.Trainer(noisy_net().SerializeToString(), seed=7, **options).fit(
            DATA, checkpoint=path, **FIT
        )
    resumed = taut.Trainer(path, **options)
    assert resumed.step_count == steps
    reports = resumed.fit(DATA, checkpoint=path, **FIT)

    assert_same_checkpoints(path, straight)
    for report, other in zip(reports, expected[-len(reports) :], strict=True):
        for field in ("epoch", "loss", "validation_loss", "skipped_steps"):
            assert getattr(report, field) == getattr(other, field)


def test_a_finished_fit_is_followed_by_more_epochs(path):
    fit = {"batch_size": 8, "progress": False}
    straight, first = (taut.Trainer(noisy_net().SerializeToString(), LOSS) for _ in range(2))
    straight.fit(DATA, epochs=3, **fit)
    first.fit(DATA, epochs=2, checkpoint=path, **fit)
    for more in ({"epochs": 1}, {"epochs": 3, "epochs_are_total": True}):
        resumed = taut.Trainer(path, LOSS)
        assert len(resumed.fit(DATA, **more, **fit)) == 1
        assert_same_arrays(dict(resumed.weights), dict(straight.weights))


def saved(path, model=None, steps=3, **options):
    trainer = taut.Trainer(model or mlp().SerializeToString(), LOSS, **options)
    trainer.steps([DATA] * steps)
    trainer.save(path)
    return trainer


@pytest.mark.parametrize("ir_version", [3, 9])
def test_a_checkpoint_is_a_model_for_other_tools(path, ir_version):
    model = mlp()
    if ir_version == 3:
        model.ir_version, model.opset_import[0].version = 3, 8
        for name, w in weights_of(model).items():
            model.graph.input.append(helper.make_tensor_value_info(name, 1, w.shape))
    trainer = saved(path, model.SerializeToString())

    onnx.checker.check_model(path, full_check=True)
    expected = mlp_logits(trainer.weights, DATA["x"])
    assert_close(run_onnxruntime(path, {"x": DATA["x"]})["logits"], expected)
    assert_close(taut.Predictor(path).run(DATA)["logits"], expected)
    tensors, _ = contents(path)
    np.testing.assert_array_equal(tensors["Step___fc1.bias"], np.int64(3), strict=True)
    assert tensors["Accl2___fc1.weight"].all(axis=1).any()

    taut.Trainer(path, LOSS).export(path)
    assert (sorted(contents(path)[0]), contents(path)[1]) == (sorted(PARAMETERS), {})


def test_the_manifest_says_what_is_trained_and_resume_false_takes_only_the_weights(path):
    trainer = saved(path, freeze=["fc1.*"])
    roles = {info.name: info.role for info in taut.inspect(path).initializers}
    assert (roles["fc1.bias"], roles["Accl1___fc2.bias"]) == ("frozen", "optimizer_state")
    assert taut.Trainer(path, LOSS).parameters == PARAMETERS[2:]

    trainer.export(path.with_name("plain.onnx"))
    fresh, plain = (
        taut.Trainer(path, LOSS, resume=False),
        taut.Trainer(path.with_name("plain.onnx"), LOSS),
    )
    thawed = taut.Trainer(path, LOSS, train=["*"])
    for each in (fresh, plain, thawed, trainer):
        each.step(DATA)
    assert fresh.step_count == 1
    assert_same_arrays(dict(fresh.weights), dict(plain.weights))
    # Each weight counts its own updates, so a thawed one starts as in a new optimizer.
    np.testing.assert_array_equal(thawed.weights["fc1.bias"], fresh.weights["fc1.bias"])
    assert_close(thawed.weights["fc2.bias"], trainer.weights["fc2.bias"])


def test_another_optimizer_says_what_state_is_dropped(path):
    saved(path, optimizer=taut.AdamW(amsgrad=True))
    with pytest.warns(
        UserWarning, match=r"adamw's and the optimizer is now sgd: .Accl1___fc1\.bias"
    ):
        other = taut.Trainer(path, LOSS, taut.SGD(0.1, 0.9))
    with pytest.warns(UserWarning, match='do not use it: "Accl3___fc1.bias"'):
        taut.Trainer(path, LOSS, taut.AdamW())

    fresh = taut.Trainer(path, LOSS, taut.SGD(0.1, 0.9), resume=False)
    for each in (other, fresh):
        each.step(DATA)
    assert_same_arrays(dict(other.weights), dict(fresh.weights))


def edit(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)


def edit_manifest(path, **fields):
    def change(model):
        (entry,) = model.metadata_props
        entry.value = json.dumps(json.loads(entry.value) | fields)

    edit(path, change)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"format": 2, "roles": 5}, taut.UnsupportedError, "has format 2.*only up to format 1"),
        ({"steps": "many"}, taut.ModelError, "manifest is damaged"),
        ({"steps": -1}, taut.ModelError, "manifest is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(path, fields, error, message):
    saved(path)
    edit_manifest(path, **fields)
    with pytest.raises(error, match=message):
        taut.Trainer(path, LOSS)


def test_state_that_another_tool_has_removed_is_missed(path):
    saved(path)
    edit(path, lambda model: model.graph.initializer.pop())
    with pytest.raises(taut.ModelError, match=r'lost its tensor "Accl2___fc2\.weight"'):
        taut.Trainer(path, LOSS)
    taut.Trainer(path, LOSS, resume=False).step(DATA)


def test_state_under_poparts_names_is_resumed_without_a_manifest(path):
    trainer = saved(path)

    def as_popart(model):
        del model.metadata_props[:]
        for tensor in model.graph.initializer:
            tensor.CopyFrom(
                numpy_helper.from_array(np.float32(numpy_helper.to_array(tensor)), tensor.name)
            )

    edit(path, as_popart)
    resumed = taut.Trainer(path, LOSS)
    for each in (trainer, resumed):
        each.step(DATA)
    assert_same_arrays(dict(resumed.weights), dict(trainer.weights))


def test_the_checkpoint_of_format_1_goes_on_as_it_did():
    """It is noisy_net() after 8 steps of RECIPE, FIT and seed 7, with AdamW(0.02)."""
    fixture = Path(__file__).parents[1] / "fixtures/checkpoint-format-1.onnx"
    resumed = taut.Trainer(fixture, optimizer=taut.AdamW(0.02), **RECIPE)
    straight = taut.Trainer(
        noisy_net().SerializeToString(), optimizer=taut.AdamW(0.02), seed=7, **RECIPE
    )
    assert resumed.step_count == 8
    assert [report.epoch for report in resumed.fit(DATA, **FIT)] == [2, 3]
    straight.fit(DATA, **FIT)
    for name, value in straight.weights.items():
        # The fixture's steps were rounded by another machine's kernels.
        np.testing.assert_allclose(resumed.weights[name], value, atol=2e-3, err_msg=name)


SAVER = """
import sys, numpy as np, taut
trainer = taut.Trainer(sys.argv[1], taut.CrossEntropy("logits"), threads=1)
for version in range(1, int(sys.argv[2])):
    for name, value in trainer.weights.items():
        trainer.weights[name] = np.full_like(value, version)
    print(flush=True)
    trainer.save(sys.argv[1])
"""


def version_of(path):
    (version,) = {x for w in taut.Trainer(path, LOSS).weights.values() for x in np.unique(w)}
    return version


@pytest.mark.parametrize("external", [False, True])
def test_a_process_killed_while_it_saves_leaves_a_whole_checkpoint(path, external):
    model = mlp(hidden=2**13)
    for tensor in model.graph.initializer:
        tensor.raw_data = bytes(len(tensor.raw_data))
    onnx.save(model, path, save_as_external_data=external)
    taut.Trainer(path, LOSS).save(path)

    # At a chosen byte of what it writes.
    for limit in (0, 100, 2000, 300_000):

        def restrict(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        fatal = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        command = [sys.executable, "-B", "-c", fatal + SAVER, path, "2"]
        died = subprocess.run(command, preexec_fn=restrict, stdout=subprocess.DEVNULL)
        assert died.returncode == -signal.SIGXFSZ
        assert version_of(path) == 0

    # At any time, between its writes, syncs and renames too.
    for delay in np.random.default_rng(0).uniform(0, 0.02, 10):
        command = [sys.executable, "-c", SAVER, path, "1000000"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as saver:
            saver.stdout.read(2)
            time.sleep(delay)
            saver.kill()
        assert version_of(path) > 0
        onnx.checker.check_model(path)


def test_saving_makes_no_second_copy_of_the_weights(path):
    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    trainer = taut.Trainer(mlp(hidden=2**20).SerializeToString(), LOSS)
    trainer.step(samples(1))
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    trainer.save(path)
    trainer.export(path.with_name("plain.onnx"))
    trainer.save_weights(path.with_name("weights.safetensors"))
    assert os.path.getsize(path) > 120e6
    assert peak() - before < 4e6


def test_weights_go_to_and_come_from_safetensors(tmp_path):
    file = tmp_path / "weights.safetensors"
    trainer, other = saved(tmp_path / "unused.onnx"), taut.Trainer(mlp().SerializeToString(), LOSS)
    trainer.save_weights(file)
    assert_same_arrays(safetensors.numpy.load_file(file), dict(trainer.weights))
    other.load_weights(file)
    assert_same_arrays(dict(other.weights), dict(trainer.weights))

    safetensors.numpy.save_file({"fc2.bias": np.ones(3, np.float16), "extra": np.ones(1)}, file)
    with pytest.raises(taut.InputError, match=r'(?s)model has "fc1.weight".*file has "extra"'):
        other.load_weights(file)
    assert_same_arrays(dict(other.weights), dict(trainer.weights))
    with pytest.warns(UserWarning, match="not those of the model"):
        other.load_weights(file, strict=False)
    np.testing.assert_array_equal(other.weights["fc2.bias"], [1, 1, 1])

    safetensors.numpy.save_file({"fc2.bias": np.ones(4)}, file)
    with pytest.raises(taut.InputError, match=r'"fc2.bias" is f32\[3\].*\[4\]'):
        other.load_weights(file, strict=False)
