"""What a save does to the files around it: data files, copies, links and leftovers."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import run
from small_models import (
    assert_same_arrays,
    cross_entropy,
    mlp,
    mlp_logits,
    samples,
    weights_of,
)
from taut import popart

HERE = Path(__file__).parent
LOSS = taut.CrossEntropy("logits")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def names(folder="."):
    return sorted(os.listdir(folder))


def mode_of(path):
    return Path(path).stat().st_mode & 0o777


def with_external_data(hidden):
    """Its `save` goes the way of a model of over 2 GB. The file lies outside the current folder."""
    path = Path(f"../{hidden}.onnx")
    if not path.exists():
        onnx.save(mlp(hidden=hidden), path, save_as_external_data=True, location=f"{hidden}.bin")
    return path


def version_of(path):
    """The width of the MLP at `path`, which must be whole."""
    weights = weights_of(onnx.load(path))
    assert_same_arrays(weights, weights_of(mlp(hidden=len(weights["fc1.bias"]))))
    assert_same_arrays(dict(taut.Trainer(path, LOSS).weights), weights)
    return len(weights["fc1.bias"])


def test_a_copy_of_an_export_or_a_checkpoint_outlives_the_next_run():
    np.savez("../data.npz", **samples(32))
    job = f"train {with_external_data(300)} --data ../data.npz --loss cross-entropy -o out.onnx"
    job += " --checkpoint out.checkpoint.onnx"
    run(job)
    assert [x for x in names() if not x.endswith(".lock")] == ["out.checkpoint.onnx", "out.onnx"]
    before = {name: weights_of(onnx.load(name)) for name in ("out.onnx", "out.checkpoint.onnx")}
    for name in before:
        shutil.copy(name, f"../copy-{name}")
    run(f"{job} --resume --epochs 2")
    for name, weights in before.items():
        assert_same_arrays(weights_of(onnx.load(f"../copy-{name}")), weights)


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_checkpoints_data_file_goes_with_the_last_model_that_names_it(is_copied):
    shutil.copytree(HERE.parent / "fixtures/external-data", ".", dirs_exist_ok=True)
    _, data = names()
    weights, batch = weights_of(onnx.load("run.onnx")), samples(8)
    trainer = taut.Trainer("run.onnx", LOSS, taut.SGD(0.1))
    expected = cross_entropy(mlp_logits(weights, batch["x"]), batch["labels"])
    assert trainer.step_count == 3
    assert trainer.step(batch)["loss"] == pytest.approx(expected)

    if is_copied:
        shutil.copy("run.onnx", "backup")
        trainer.save("run.onnx")
        assert names() == ["backup", "run.onnx", data]
        assert_same_arrays(weights_of(onnx.load("backup")), weights)
        os.remove("backup")
    trainer.save("run.onnx")
    assert names() == ["run.onnx"]


def test_external_data_has_a_fixed_name():
    for hidden in (300, 400):
        taut.Model(with_external_data(hidden)).save("m.onnx")
        assert names() == ["m.onnx", "m.onnx.data"]
        assert version_of("m.onnx") == hidden


@pytest.mark.parametrize("keep", [shutil.copy, os.rename, os.link])
def test_the_fixed_name_is_not_taken_from_another_model(keep):
    taut.Model(with_external_data(300)).save("m.onnx")
    keep("m.onnx", "kept.onnx")
    for hidden in (400, 500):
        taut.Model(with_external_data(hidden)).save("m.onnx")
        assert (version_of("kept.onnx"), version_of("m.onnx"), len(names())) == (300, hidden, 4)
    os.remove("kept.onnx")
    taut.Model(with_external_data(400)).save("m.onnx")
    assert names() == ["m.onnx", "m.onnx.data"]


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    library = tmp_path_factory.mktemp("injector") / "injector.so"
    command = ["cc", "-shared", "-fPIC", "-o", library, HERE / "fault_injector.c", "-ldl"]
    subprocess.run(command, check=True)
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}


# For each line, a child saves the model and is struck as the line says. It forks to start quickly.
SAVER = """
import os, sys, taut
model = taut.Model(sys.argv[1])
for line in sys.stdin:
    if not (child := os.fork()):
        os.environ["STRIKE"] = line
        model.save("m.onnx")
        os._exit(0)
    print(child, os.waitpid(child, os.WUNTRACED)[1], flush=True)
"""


class Saver(subprocess.Popen):
    def __init__(self, source, environment):
        command, pipe = [sys.executable, "-W", "ignore", "-c", SAVER, source], subprocess.PIPE
        super().__init__(command, env=os.environ | environment, stdin=pipe, stdout=pipe, text=True)

    def strike(self, call, number):
        """Returns the child's id and its status."""
        print(call, int(number), file=self.stdin, flush=True)
        return map(int, self.stdout.readline().split())


def test_a_kill_between_any_two_steps_leaves_a_whole_model(injector):
    old, versions, leftovers = taut.Model(with_external_data(300)), [], set()
    with Saver(with_external_data(400), injector) as saver:
        for call in itertools.count(1):
            old.save("m.onnx")
            assert names() == ["m.onnx", "m.onnx.data"]
            _, status = saver.strike(call, signal.SIGKILL)
            versions.append(version_of("m.onnx"))
            leftovers |= {Path(name).suffix for name in names() if ".taut-" in name}
            if status == 0:
                break
            assert status == signal.SIGKILL
    assert names() == ["m.onnx", "m.onnx.data"]
    assert (versions, set(versions)) == (sorted(versions), {300, 400})
    assert leftovers == {".tmp", ".data"}


@pytest.mark.parametrize("call", [1, 3])
def test_a_save_that_is_under_way_keeps_its_files(injector, call):
    """It is stopped with its data under a temporary name, or under one that no model names yet."""
    taut.Model(with_external_data(300)).save("m.onnx")
    with Saver(with_external_data(400), injector) as saver:
        child, _ = saver.strike(call, signal.SIGSTOP)
        try:
            its_files = names()
            taut.Model(mlp().SerializeToString()).save("m.onnx")
            assert sum(".taut-" in name for name in its_files) == 3
            assert names() == its_files
        finally:
            os.kill(child, signal.SIGCONT)
        # The child holds the pipe until it ends.
        saver.communicate()
    assert (version_of("m.onnx"), names()) == (400, ["m.onnx", "m.onnx.data"])


def trainer():
    model = mlp(hidden=300).SerializeToString()
    result = taut.Trainer(model, LOSS, lora=taut.LoRA(2), profile=True)
    result.step(samples(4))
    return result


def save_from_popart(path):
    builder = popart.Builder()
    builder.addInitializedInputTensor(np.ones(1000, np.float32))
    builder.saveModelProto(path)


WRITERS = {
    "checkpoint.onnx": lambda path: trainer().save(path),
    "export.onnx": lambda path: trainer().export(path),
    "weights.npz": lambda path: trainer().save_weights(path),
    "adapters.safetensors": lambda path: trainer().save_adapters(path),
    "popart.onnx": save_from_popart,
    "x.npy": lambda path: taut.save_tensors(path, {"x": np.ones(1000)}),
    "report.html": lambda path: trainer().plan(samples(4)).save_report(path),
    "trace.json": lambda path: trainer().profile().save_trace(path),
}
EVERY_FILE = pytest.mark.parametrize("name", WRITERS)


@EVERY_FILE
def test_the_next_save_removes_what_a_killed_one_left(name):
    code = f"""import signal, test_saving
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
test_saving.WRITERS["{name}"]("{name}")"""
    died = subprocess.run(
        [sys.executable, "-B", "-c", code],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert died.returncode == -signal.SIGXFSZ
    assert names()
    bystanders = [".taut-notes.tmp", f"{name}.taut-mine.data", "other.tmp"]
    for each in bystanders:
        Path(each).touch()
    WRITERS[name](name)
    assert names() == sorted([*bystanders, name])


@EVERY_FILE
@pytest.mark.parametrize("dangles", [False, True])
def test_a_link_is_written_through(name, dangles):
    Path("disk").mkdir()
    if not dangles:
        Path("disk/target").write_text("old")
    Path("disk/middle").symlink_to("target")
    Path(name).symlink_to("disk/middle")
    WRITERS[name](name)
    assert (os.readlink(name), names("disk")) == ("disk/middle", ["middle", "target"])
    assert Path("disk/target").stat().st_size > 100


@EVERY_FILE
def test_a_replaced_file_keeps_its_permissions(name):
    WRITERS[name](name)
    assert mode_of(name) == 0o644
    for mode in (0o600, 0o664, 0o444):
        Path(name).chmod(mode)
        WRITERS[name](name)
        assert mode_of(name) == mode


def test_a_data_file_is_as_private_as_its_model():
    model = taut.Model(with_external_data(300))
    Path("m.onnx").touch(0o640)
    for mode in (0o640, 0o600):
        Path("m.onnx").chmod(mode)
        model.save("m.onnx")
        assert [mode_of(name) for name in names()] == [mode, mode]


def test_the_data_of_a_linked_model_lies_beside_its_target():
    Path("disk").mkdir()
    Path("link.onnx").symlink_to("disk/m.onnx")
    for hidden in (300, 400):
        taut.Model(with_external_data(hidden)).save("link.onnx")
        assert (version_of("disk/m.onnx"), names("disk")) == (hidden, ["m.onnx", "m.onnx.data"])
        assert len(taut.Trainer("link.onnx", LOSS).weights["fc1.bias"]) == hidden
    assert Path("m.onnx.data").samefile("disk/m.onnx.data")
    os.remove("m.onnx.data")
    assert len(taut.Trainer("link.onnx", LOSS).weights["fc1.bias"]) == 400


def test_a_blob_of_hugging_faces_cache_is_never_written():
    for folder in ("models--a--b/blobs", "models--a--b/snapshots/1"):
        Path(folder).mkdir(parents=True)
    blob, cached = Path("models--a--b/blobs/2e"), Path("models--a--b/snapshots/1/model.onnx")
    onnx.save(mlp(), blob)
    cached.symlink_to("../../blobs/2e")
    Path("mine.onnx").symlink_to(cached)
    for path in (Path("mine.onnx"), cached):
        taut.Model(mlp(hidden=300).SerializeToString()).save(path)
        assert (version_of(path), onnx.load(blob)) == (300, mlp())
        assert cached.is_symlink() == (path != cached)


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("x.npy", "Too many levels of symbolic links"),
        ("absent/x.npy", 'absent/x.npy": its folder does not exist'),
        ("stored", 'a link to the read-only file "stored"'),
    ],
)
def test_a_link_that_cannot_be_written_through_stays(target, complaint):
    Path("stored").touch(0o444)
    Path("x.npy").symlink_to(target)
    with pytest.raises(taut.Error, match=complaint):
        WRITERS["x.npy"]("x.npy")
    assert (os.readlink("x.npy"), names()) == (target, ["stored", "x.npy"])


def test_a_checkpoint_and_a_dangling_link_to_it_share_one_lock():
    Path("link.onnx").symlink_to("run.onnx")

    def batches():
        with pytest.raises(taut.InputError, match="another job"):
            trainer().fit(samples(4), checkpoint="run.onnx", progress=False)
        yield samples(4)

    trainer().fit(batches(), checkpoint="link.onnx", progress=False)
    assert names() == ["link.onnx", "run.onnx"]
