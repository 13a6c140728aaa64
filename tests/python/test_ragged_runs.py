"""`taut run` gives each sample of its own length what onnxruntime gives it alone."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run
from small_models import run_onnxruntime
from text_models import build, f32, noise

RANDOM = np.random.default_rng(0)
SAMPLES = [f32(RANDOM.normal(size=(length, 3))) for length in (4, 7, 2, 7, 4, 7, 1)]
# Every result depends on all frames, and there is no mask.
BODY = """pooled = ReduceMean<axes=[1]>(x) c = Sub(x, pooled) logits = MatMul(c, w)
          by_time = Transpose<perm=[1,0,2]>(logits) t = Transpose<perm=[0,2,1]>(c)
          pairs = MatMul(c, t) total = ReduceSum<keepdims=0>(pairs)"""
DIMS = {
    "x": ["batch", "time", 3],
    "pooled": ["batch", 1, 3],
    "logits": ["batch", "time", 4],
    "by_time": ["time", "batch", 4],
    "pairs": ["batch", "time", "time"],
    "total": [],
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    taut.save_tensors("data.npz", {"x": SAMPLES})


def write_model(*outputs, batch="batch"):
    def declare(name):
        dims = [batch if dim == "batch" else dim for dim in DIMS[name]]
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)

    model = onnx.load_from_string(build(BODY, {}, {}, {"w": noise(3, 4)}, opset=17))
    model.graph.input.append(declare("x"))
    model.graph.output.extend(map(declare, outputs))
    onnx.save(model, "model.onnx")


def alone(name):
    write_model(name)
    return [run_onnxruntime("model.onnx", {"x": x[None]})[name] for x in SAMPLES]


@pytest.mark.parametrize(
    ("batch", "flags"),
    [
        ("batch", ""),
        ("batch", "--batch-size 1"),
        ("batch", "--batch-size 2"),
        (1, ""),
        (2, "--batch-size 2"),
    ],
)
def test_each_sample_has_its_own_result_and_length(batch, flags):
    pooled, logits, pairs = alone("pooled"), alone("logits"), alone("pairs")
    write_model("pooled", "logits", "by_time", "pairs", batch=batch)
    run(f"run model.onnx --data data.npz -o y.npz {flags}")
    lengths = np.int64([len(x) for x in SAMPLES])
    rows = np.concatenate([y[0] for y in logits])
    expected = {
        "pooled": np.concatenate(pooled),
        "logits": rows,
        "logits.lengths": lengths,
        "by_time": rows,
        "by_time.lengths": lengths,
        "pairs": np.concatenate([y.ravel() for y in pairs]),
        "pairs.lengths": lengths**2,
        "pairs.shapes": np.stack([lengths, lengths], 1),
    }
    actual = taut.load_tensors("y.npz")
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-5, strict=True)
    assert len(taut.Dataset.open("y.npz")) == len(SAMPLES)


def test_an_output_for_the_whole_batch_needs_batches_of_one():
    totals = alone("total")
    assert "--batch-size 1" in error_of("run model.onnx --data data.npz -o out.npz")
    run("run model.onnx --data data.npz -o y.npy --batch-size 1")
    np.testing.assert_allclose(np.load("y.npy"), totals, atol=1e-5)


def test_an_npy_file_cannot_hold_them():
    write_model("logits")
    assert "npz" in error_of("run model.onnx --data data.npz -o out.npy")


def test_decode_reads_what_run_writes():
    paths = [taut.ctc.beam_search(y[0], from_logits=True)[0] for y in alone("logits")]
    run("run model.onnx --data data.npz -o y.safetensors")
    Path("tokens.txt").write_text("<blank>\nA\nB\nC\n")
    lines = run("decode y.safetensors --vocab tokens.txt").stdout.splitlines()
    assert lines == ["".join("_ABC"[label] for label in path.labels) for path in paths]
