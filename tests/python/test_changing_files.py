"""Whatever is done to a file while Taut has it open, nothing wrong is computed or written."""

import os
import resource
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import taut
from budgets import minimum_of
from command import error_of
from small_models import assert_same_arrays, mlp, samples, weights_of

LOSS = taut.CrossEntropy("logits")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewrite(path):
    """Every page changes, but not the size."""
    with open(path, "r+b") as file:
        file.write(b"\x3f" * os.path.getsize(path))


def rewrite_in_secret(path):
    before = os.stat(path)
    rewrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    Path("other").write_bytes(b"something else")
    Path("other").replace(path)


CHANGES = {
    "rewritten": rewrite,
    "rewritten under its old date": rewrite_in_secret,
    "cut": lambda path: os.truncate(path, 100),
    "replaced": replace,
    "deleted": os.remove,
    "touched": lambda path: os.utime(path, (1e9, 1e9)),
}
RECIPES = {
    "plain": {},
    "frozen": {"freeze": ["fc1.*"]},
    "lora": {"lora": taut.LoRA(2)},
    "budget": {"lora": taut.LoRA(2, frozen="int8"), "memory": "64MiB"},
    "offloaded": {"freeze": ["fc1.*"], "offload": "."},
}


def all_that_it_writes(trainer, folder):
    Path(folder).mkdir()
    trainer.save(f"{folder}/checkpoint.onnx")
    trainer.export(f"{folder}/export.onnx")
    results = {}
    for name in ("checkpoint", "export"):
        stored = weights_of(onnx.load(f"{folder}/{name}.onnx"))
        results |= {f"{name}/{key}": value for key, value in stored.items()}
    has_adapters = any(".lora_" in name for name in trainer.parameters)
    writers = [trainer.save_weights, trainer.save_adapters][: 1 + has_adapters]
    for write in writers:
        for suffix, read in (("npz", np.load), ("safetensors", safetensors.numpy.load_file)):
            name = f"{write.__name__}.{suffix}"
            write(f"{folder}/{name}")
            results |= {f"{name}/{key}": value for key, value in read(f"{folder}/{name}").items()}
    return results


@pytest.mark.parametrize("external", [False, True], ids=["one-file", "external"])
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_run_does_not_depend_on_its_models_file(change, recipe, external):
    # Each moment is met by several of the cases.
    moment = (list(CHANGES).index(change) + list(RECIPES).index(recipe) + external) % 4
    source = mlp(hidden=4096).SerializeToString()
    onnx.save(
        onnx.load_from_string(source), "m.onnx", save_as_external_data=external, location="m.data"
    )

    def train(model, folder, between):
        model = taut.Model(model)
        between(0)
        make = partial(taut.Trainer, model, LOSS, taut.SGD(0.01), threads=1, **RECIPES[recipe])
        if recipe == "offloaded":
            make = partial(make, memory=minimum_of(make, samples(1)))
        trainer = make()
        losses = {}
        for step in range(2):
            between(1 + step)
            losses[f"loss {step}"] = trainer.step(samples(1, step))["loss"]
        between(3)
        return losses | all_that_it_writes(trainer, folder)

    def strike(now):
        for path in ["m.onnx", "m.data"][: (now == moment) * (1 + external)]:
            CHANGES[change](path)

    assert_same_arrays(train("m.onnx", "struck", strike), train(source, "calm", lambda _: None))


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_and_a_predictor_stay_as_they_were_opened(change):
    source, batch = mlp(hidden=4096), {"x": samples(3)["x"]}
    onnx.save(source, "m.onnx")
    model, predictor = taut.Model("m.onnx"), taut.Predictor("m.onnx")
    CHANGES[change]("m.onnx")
    model.save("copy.onnx")
    assert onnx.load("copy.onnx") == source
    assert_same_arrays(predictor.run(batch), taut.Predictor(source.SerializeToString()).run(batch))


def test_a_model_that_is_being_exported_again_opens_whole_or_not_at_all():
    versions = []
    for value in (1, 2):
        model = mlp(hidden=2**14)
        for tensor in model.graph.initializer:
            tensor.raw_data = np.full(tensor.dims, value, np.float32).tobytes()
        versions.append(model.SerializeToString())
    Path("m.onnx").write_bytes(versions[0])
    done = threading.Event()

    def export_again_and_again():
        while not done.wait(0.001):
            versions.reverse()
            Path("m.onnx").write_bytes(versions[0])

    exporter = threading.Thread(target=export_again_and_again)
    exporter.start()
    opened, errors = [], []
    try:
        while len(opened) < 100:
            try:
                opened.append(taut.Model("m.onnx"))
            except taut.Error as error:
                errors.append(str(error))
    finally:
        done.set()
        exporter.join()
    assert all("m.onnx" in error for error in errors)
    whole = {taut.Model(version).to_bytes() for version in versions}
    assert all(model.to_bytes() in whole for model in opened)


WITHOUT_A_COPY_ON_DISK = """
import os, signal, taut
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
before = open("m.onnx", "rb").read()
model = taut.Model("m.onnx")
os.truncate("m.onnx", 0)
for _ in range(2):
    outputs = [taut.Predictor(each).run({"x": [[1.0] * 6]})["logits"] for each in (model, before)]
    assert (outputs[0] == outputs[1]).all()
"""


def test_a_process_that_can_write_no_file_is_just_as_safe():
    onnx.save(mlp(hidden=2**17), "m.onnx")
    subprocess.run(
        [sys.executable, "-B", "-c", WITHOUT_A_COPY_ON_DISK],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        check=True,
    )


def test_a_missing_temporary_folder_is_passed_over(monkeypatch):
    onnx.save(mlp(), "m.onnx")
    monkeypatch.setenv("TMPDIR", "absent")
    model = taut.Model("m.onnx")
    assert os.listdir() == ["m.onnx"]
    rewrite("m.onnx")
    assert onnx.load_from_string(model.to_bytes()) == mlp()


WRITERS = {
    "x.npy": lambda path, arrays: np.save(path, arrays["x"]),
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "data.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
}


@pytest.mark.parametrize("is_read_before", [False, True])
@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_data_set_stays_as_it_was_opened(change, path, is_read_before):
    arrays = samples(2000)
    WRITERS[path](path, arrays)
    data = taut.Dataset.open(path)
    if is_read_before:
        data.rows([5])
    CHANGES[change](path)
    np.testing.assert_array_equal(data.rows([1999, 0, 700])["x"], arrays["x"][[1999, 0, 700]])


def test_a_data_file_too_large_to_copy_may_be_touched_but_not_rewritten():
    np.save("x.npy", np.arange(1000))
    os.truncate("x.npy", 257 << 20)
    data = taut.Dataset.open("x.npy")
    os.utime("x.npy", (1e9, 1e9))
    assert data.rows([7])["x"] == 7
    np.save("x.npy", -np.arange(1000))
    try:
        outcome = data.rows([7])["x"].item()
    except taut.InputError as error:
        outcome = str(error)
    # A file system that has reflinks copies any file.
    assert outcome == 7 or '"x.npy" was cut short while it was in use' in outcome


def test_a_write_through_a_mapping_of_a_large_file_is_noticed():
    if subprocess.check_output(["stat", "-f", "-c", "%T", "."], text=True).strip() == "tmpfs":
        pytest.skip("tmpfs does not date a write through a mapping")
    mapped = np.lib.format.open_memmap("x.npy", "w+", np.int8, (257 << 20,))
    mapped[7] = 1
    data = taut.Dataset.open("x.npy")
    mapped[7] = 2
    try:
        outcome = data.rows([7])["x"].item()
    except taut.InputError as error:
        outcome = str(error)
    assert outcome == 1 or '"x.npy" was changed while it was in use' in str(outcome)


def write_damaged(path, arrays):
    """One bit of the middle of the file is wrong."""
    WRITERS[path](path, arrays)
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("role", ["data", "validation"])
@pytest.mark.parametrize("path", ["stored.npz", "compressed.npz"])
def test_a_damaged_npz_is_refused_before_the_first_step(path, role):
    write_damaged(path, samples(10_000))
    trainer = taut.Trainer(mlp().SerializeToString(), LOSS)
    files = {"data": samples(64), "validation": None} | {role: path}
    with pytest.raises(taut.InputError, match=f'(?s)"x" of "{path}".*damaged'):
        trainer.fit(files["data"], validation=files["validation"], progress=False)
    assert trainer.step_count == 0


def test_the_command_refuses_a_damaged_npz():
    onnx.save(mlp(), "m.onnx")
    write_damaged("stored.npz", samples(10_000))
    assert "damaged" in error_of("train m.onnx --data stored.npz --loss cross-entropy -o out.onnx")


def test_a_damaged_file_of_weights_changes_none():
    trainer = taut.Trainer(mlp(hidden=2**14).SerializeToString(), LOSS)
    before = dict(trainer.weights)
    first_to_last = ["fc1.bias", "fc2.weight", "fc2.bias"]
    arrays = {"fc1.weight": np.zeros_like(before["fc1.weight"], np.int8)}
    write_damaged("stored.npz", arrays | {name: before[name] + 1 for name in first_to_last})
    with pytest.raises(taut.InputError, match=r'(?s)"fc2\.weight".*damaged'):
        trainer.load_weights("stored.npz")
    assert_same_arrays(dict(trainer.weights), before)
