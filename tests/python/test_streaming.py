"""The command's peak memory does not grow with the data, the steps or the weights."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import taut
from peaks import minimum_of_command, peak_bytes
from text_models import build, noise, with_open_batch

# What a plan sets aside for all buffers and touched pages of files, in MiB.
STREAMING = 6


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def peak(arguments):
    return peak_bytes(f"{arguments} --threads 1") / 2**20


def growth(make_job, small, large):
    """`make_job` writes the files for a size, and returns the command's arguments."""
    before = peak(make_job(small))
    return peak(make_job(large)) - before


def save_model(body, inputs, outputs, weights, open_axes=None):
    model = onnx.load_from_string(with_open_batch(build(body, inputs, outputs, weights)))
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in (open_axes or {}).get(value.name, {}).items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, "model.onnx")


def save_widener():
    """Each number of a sample becomes a row of 1024."""
    w, axes = noise(1024), {1: "length"}
    inputs, outputs = {"x": noise(1, 1, 1)}, {"y": noise(1, 1, 1024)}
    save_model("y = Mul(x, w)", inputs, outputs, {"w": w}, {"x": axes, "y": axes})
    return w


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_run_streams_its_outputs(suffix):
    w, x = save_widener(), noise(4001, 2, 1)

    def job(count):
        np.save("x.npy", x[:count])
        return f"run model.onnx --data x.npy --batch-size 8 -o y.{suffix}"

    assert growth(job, 9, len(x)) < STREAMING
    np.testing.assert_array_equal(taut.load_tensors(f"y.{suffix}")["y"], x * w)


def test_run_streams_ragged_outputs():
    w, lengths = save_widener(), np.arange(4000) * 7 % 3 + 1
    x = noise(lengths.sum(), 1)

    def job(count):
        np.savez("x.npz", **{"x": x[: lengths[:count].sum()], "x.lengths": lengths[:count]})
        return "run model.onnx --data x.npz --batch-size 8 -o y.npz"

    assert growth(job, 30, len(lengths)) < STREAMING
    np.testing.assert_array_equal(np.load("y.npz")["y"], x * w)
    np.testing.assert_array_equal(np.load("y.npz")["y.lengths"], lengths)


def test_run_streams_samples_along_axis_1():
    w, x = noise(1024), noise(3001, 3, 1)
    body = "m = Mul(x, w) y = Transpose<perm=[1,0,2]>(m)"
    axes = {"y": {0: "time", 1: "batch"}}
    save_model(body, {"x": x[:1]}, {"y": noise(3, 1, 1024)}, {"w": w}, axes)

    def job(count):
        np.save("x.npy", x[:count])
        return "run model.onnx --data x.npy --batch-size 8 -o y.npy"

    assert growth(job, 9, len(x)) < STREAMING
    np.testing.assert_array_equal(np.load("y.npy"), (x * w).transpose(1, 0, 2))


def test_train_streams_its_results():
    w, x = noise(1024), noise(8000, 1)
    body = "y = Mul(x, w) loss = ReduceMean<keepdims=0>(y)"
    model = onnx.load_from_string(with_open_batch(build(body, {"x": x}, {}, {"w": w})))
    model.graph.output.append(helper.make_tensor_value_info("loss", 1, []))
    onnx.save(model, "model.onnx")

    def job(count):
        np.save("x.npy", x[:count])
        return (
            "train model.onnx --data x.npy --train w --lr 0 --batch-size 8 --no-shuffle "
            "--fetch y --results results.npz"
        )

    assert growth(job, 8, len(x)) < STREAMING
    np.testing.assert_array_equal(np.load("results.npz")["y"], (x * w).reshape(-1, 8, 1024))


TRAIN = "train model.onnx --data data.npz --loss mse"


@pytest.mark.parametrize("layout", ["plain", "compressed", "fortran"])
def test_tables_do_not_grow_with_the_samples(layout):
    save_model("y = Mul(x, w)", {"x": noise(1, 2)}, {"y": noise(1, 2)}, {"w": noise(2)})

    def job(count):
        x = np.ones((count, 2), order="F" if layout == "fortran" else "C")
        (np.savez_compressed if layout == "compressed" else np.savez)("data.npz", x=x, target=x)
        return f"{TRAIN} --train w --batch-size 1000 -o out.onnx"

    assert growth(job, 1000, 1_000_000) < STREAMING


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a folder in memory")
def test_an_archive_is_not_unpacked_into_memory(monkeypatch):
    def open_files():
        return {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}

    np.savez_compressed("data.npz", x=np.arange(100_000))
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    data, before = taut.Dataset.open("data.npz"), open_files()
    assert data.rows([99_999])["x"] == [99_999]
    (unpacked,) = (path for path in open_files() - before if "/taut-" in path)
    assert not unpacked.startswith("/dev/shm")


def test_buckets_do_not_grow_with_the_samples():
    body, weights = "m = Mul(x, w) y = ReduceMean(m, axes)", {"w": noise(1), "axes": np.array([1])}
    save_model(body, {"x": noise(1, 1)}, {"y": noise(1, 1)}, weights, {"x": {1: "length"}})

    def job(count):
        lengths = np.arange(count) % 2 * 2 + 2
        arrays = {"x": np.ones(lengths.sum(), "f"), "x.lengths": lengths}
        np.savez("data.npz", **arrays, target=np.ones((count, 1), "f"))
        return f"{TRAIN} --train w --batch-size 1000 -o out.onnx"

    assert growth(job, 4000, 400_000) < STREAMING


def save_layers(width, dtype=np.float32, is_raw=True):
    """Saves layers whose results are in turn this wide and narrow, and a batch for them."""
    weights = {f"fc{i}.weight": noise(*(64, width)[:: (-1) ** i]) / 64 for i in range(20)}
    weights = {name: value.astype(dtype) for name, value in weights.items()}
    body = " ".join(f'h{i + 1} = MatMul(h{i}, "{name}")' for i, name in enumerate(weights))
    x = noise(2, 64).astype(dtype)
    model = onnx.load_from_string(build(body, {"h0": x}, {"h20": x}, weights))
    for tensor in [] if is_raw else model.graph.initializer:
        value = numpy_helper.to_array(tensor)
        tensor.ClearField("raw_data")
        field = tensor.float_data if dtype == np.float32 else tensor.int32_data
        field.extend(value.view(dtype if dtype == np.float32 else np.uint16).ravel().tolist())
    onnx.save(model, "model.onnx")
    np.savez("data.npz", h0=x, target=x)


def assert_keeps_its_minimum(job):
    """With offload the minimum is mostly overhead, so one weight that is held whole would show."""
    job += " --offload . --threads 1"
    minimum = minimum_of_command(job)
    assert peak_bytes(f"{job} --memory {minimum}") <= minimum


@pytest.mark.parametrize(
    ("dtype", "is_raw", "flags"),
    [
        (np.float32, True, ""),
        (np.float32, True, "--lora-rank 1"),
        (np.float16, True, ""),
        (np.float32, False, ""),
        (np.float16, False, ""),
    ],
)
def test_weights_stay_in_their_files(dtype, is_raw, flags):
    def job(width):
        save_layers(width, dtype, is_raw)
        return f"{TRAIN} {flags} -o out.onnx --save-weights out.safetensors"

    assert_keeps_its_minimum(job(8192))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_loading_holds_no_whole_weight(dtype):
    def job(rows):
        table, ids = noise(rows, 64), np.arange(2)
        body, weights = "e = Gather(table, ids) y = Mul(e, w)", {"table": table, "w": noise(64)}
        model = build(body, {"ids": ids}, {"y": table[:2]}, weights)
        onnx.save(onnx.load_from_string(model), "model.onnx")
        np.savez("data.npz", ids=ids, target=table[:2])
        np.savez("in.npz", table=-table.astype(dtype), w=noise(64))
        return f"{TRAIN} --train w --load-weights in.npz --save-weights out.npz"

    assert_keeps_its_minimum(job(240_000))
    np.testing.assert_array_equal(np.load("out.npz")["table"], np.load("in.npz")["table"])
