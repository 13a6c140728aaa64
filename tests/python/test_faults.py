"""A folder that cannot be written, and a run that goes wrong, lose nothing."""

import ctypes
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run
from small_models import assert_same_arrays, mlp, samples, weights_of
from text_models import build, f32, with_open_batch

TRAIN = "train locked/model.onnx --data locked/data.npz --loss cross-entropy"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def _locked():
    """A read-only folder with a model, data and an earlier result, which must stay as it is."""
    folder = Path("locked")
    folder.mkdir()
    for name in ("model.onnx", "old.onnx"):
        onnx.save(mlp(), folder / name)
    np.savez_compressed(folder / "data.npz", **samples(64))
    before = contents_of(folder)
    folder.chmod(0o555)
    yield
    folder.chmod(0o755)
    assert contents_of(folder) == before


def bound_by_permissions(*command):
    """Root would write anywhere, so the command runs without the capability that lets it."""
    prctl, pr_capbset_drop, cap_dac_override = ctypes.CDLL(None).prctl, 24, 1
    paths = [str(Path(__file__).parent), *sys.path]
    return subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        preexec_fn=lambda: prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0),
        capture_output=True,
        text=True,
    )


def write_to_the_locked_folder():
    def refused(name):
        return pytest.raises(taut.Error, match=f'"locked/?{name}".*Permission denied')

    job = "locked/model.onnx", taut.CrossEntropy("logits")
    trainer = taut.Trainer(*job)
    for option in ("checkpoint", "log", "report"):
        with refused("new"):
            trainer.fit("locked/data.npz", **{option: "locked/new"})
    assert trainer.step_count == 0
    with refused(""):
        taut.Trainer(*job, offload="locked")

    trainer.fit("locked/data.npz", progress=False)
    for name, write in (
        ("old.onnx", trainer.save),
        ("new.onnx", trainer.export),
        ("new.npz", trainer.save_weights),
        ("new.safetensors", trainer.save_weights),
    ):
        with refused(name):
            write(f"locked/{name}")
    trainer.save("elsewhere.onnx")
    assert_same_arrays(dict(taut.Trainer("elsewhere.onnx", job[1]).weights), dict(trainer.weights))


@pytest.mark.usefixtures("_locked")
def test_a_trainer_reads_from_a_read_only_folder_and_saves_elsewhere():
    code = "import test_faults; test_faults.write_to_the_locked_folder()"
    result = bound_by_permissions(sys.executable, "-c", code)
    assert result.returncode == 0, result.stderr


@pytest.mark.usefixtures("_locked")
@pytest.mark.parametrize(
    "arguments",
    [
        f"{TRAIN} -o locked/old.onnx",
        f"{TRAIN} -o out.onnx --checkpoint locked/new.onnx",
        f"{TRAIN} -o out.onnx --log locked/log.jsonl",
        f"{TRAIN} -o out.onnx --report locked/report.html",
        f"{TRAIN} -o out.onnx --patience 1 --best locked/old.onnx",
        f"{TRAIN} --save-weights locked/weights.npz",
        "run locked/model.onnx --data locked/data.npz -o locked/y.npz",
    ],
)
def test_the_command_refuses_a_read_only_folder_before_it_works(arguments):
    result = bound_by_permissions("taut", *shlex.split(arguments))
    assert (result.returncode, result.stdout) == (1, "")
    assert f'"{arguments.split()[-1]}": Permission denied' in result.stderr
    assert not Path("out.onnx").exists()


def root_of_product():
    """Where x is 0, the loss is finite but its gradient is not."""
    body = "p = Mul(x, w) r = Sqrt(p) loss = ReduceMean<keepdims=0>(r)"
    model = onnx.load_from_string(
        with_open_batch(build(body, {"x": f32([[1]])}, {}, {"w": f32([4])}))
    )
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, [])
    )
    return model.SerializeToString()


def test_a_step_that_ruins_a_weight_spares_the_checkpoint():
    Path("model.onnx").write_bytes(root_of_product())
    np.save("x.npy", f32([[1], [1], [0], [1]]))
    flags = "--optimizer sgd --lr 1 --batch-size 1 --no-shuffle --checkpoint-every 1 -o out.onnx"
    error = run(f"train model.onnx --data x.npy {flags}", status=1).stderr
    assert 'after step 3, the weight "w" is not finite, so "out.checkpoint.onnx" is left' in error
    expected = 4
    for _ in range(2):
        expected -= 0.5 / np.sqrt(expected)
    assert weights_of(onnx.load("out.checkpoint.onnx"))["w"] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("method", "path"), [("save", "a.onnx"), ("export", "a.onnx"), ("save_weights", "a.npz")]
)
def test_ruined_weights_are_never_written(method, path):
    trainer = taut.Trainer(root_of_product())
    write = getattr(trainer, method)
    write(path)
    before = contents_of(".")
    assert trainer.step({"x": f32([[0]])})["loss"] == 0
    for name in (path, f"new-{path}"):
        with pytest.raises(taut.InputError, match='the weight "w" is not finite'):
            write(name)
    assert contents_of(".") == before


def test_a_weight_that_began_with_infinities_is_not_ruined():
    body = "s = Add(x, mask) y = Softmax(s)"
    x = {"x": f32([[1, 2, 3]])}
    model = build(body, x, {"y": x["x"]}, {"mask": f32([0, 1, -np.inf])})
    trainer = taut.Trainer(model, taut.MeanSquaredError("y"), taut.SGD(1), train=["mask"])
    trainer.save("a.onnx")
    trainer.weights["mask"] = f32([5, 1, -np.inf])
    trainer.save("a.onnx")
    trainer.weights["mask"] = f32([5, 1, np.nan])
    with pytest.raises(taut.InputError, match='the weight "mask" is not finite'):
        trainer.save("a.onnx")
    assert weights_of(onnx.load("a.onnx"))["mask"].tolist() == [5, 1, -np.inf]


def test_no_output_replaces_the_config_file():
    Path("model.onnx").write_bytes(root_of_product())
    np.save("x.npy", f32([[1]]))
    Path("job.json").write_text('{"data": "x.npy"}')
    assert "reads" in error_of("run model.onnx --config job.json --trace ./job.json", status=2)
    assert Path("job.json").read_text() == '{"data": "x.npy"}'
