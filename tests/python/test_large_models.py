"""Models that pass protobuf's 2 GB. Each test writes that much, and deletes it."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import taut
from text_models import build, f32, noise

WIDTH = 1024
ROW_BYTES = 4 * WIDTH


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def lookup(weights):
    """The gradient of each row that is looked up is `scale`."""
    body = "rows = Gather(table, ids) y = Mul(rows, scale) loss = ReduceSum<keepdims=0>(y)"
    return onnx.load_from_string(build(body, {"ids": np.arange(2)}, {"loss": f32(0)}, weights))


def stored(path, name, row=0):
    """One row of an initializer, read from its data file with no help from Taut."""
    model = onnx.load(path, load_external_data=False)
    (tensor,) = [each for each in model.graph.initializer if each.name == name]
    place = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(place["offset"]) + row * ROW_BYTES
    return np.fromfile(path.parent / place["location"], np.float32, WIDTH, offset=offset)


def test_a_weight_of_over_2_gib_loads_trains_and_saves(folder):
    rows, last, scale = 2**31 // ROW_BYTES + 8, noise(WIDTH), 1 - noise(WIDTH)
    model = lookup({})
    for name, shape, first in (("table", [rows, WIDTH], 0), ("scale", [WIDTH], rows)):
        tensor = model.graph.initializer.add(
            name=name, data_type=TensorProto.FLOAT, dims=shape, data_location=TensorProto.EXTERNAL
        )
        tensor.external_data.add(key="location", value="data")
        tensor.external_data.add(key="offset", value=str(first * ROW_BYTES))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with (folder / "data").open("wb") as sparse:
        sparse.seek((rows - 1) * ROW_BYTES)
        sparse.write(last.tobytes() + scale.tobytes())

    batch, saved = {"ids": [1, rows - 1]}, folder / "saved.onnx"
    trainer = taut.Trainer(folder / "model.onnx", optimizer=taut.SGD(0.5))
    assert trainer.step(batch)["loss"] == pytest.approx(last @ scale, rel=1e-4)
    trainer.save(saved)
    trainer.export(folder / "tuned.onnx")
    del trainer

    assert sorted(x.name for x in folder.glob("tuned*")) == ["tuned.onnx", "tuned.onnx.data"]
    exported = stored(folder / "tuned.onnx", "table", rows - 1)
    np.testing.assert_allclose(exported, last - scale / 2, atol=1e-6)

    expected = {1: -scale / 2, rows - 2: 0, rows - 1: last - scale / 2}
    for row, values in expected.items():
        np.testing.assert_allclose(stored(saved, "table", row), values, atol=1e-6)
    np.testing.assert_allclose(stored(saved, "scale"), scale - last / 2, atol=1e-6)
    resumed = taut.Trainer(saved, optimizer=taut.SGD(0.5))
    assert resumed.step_count == 1
    loss = (last - scale) @ (scale - last / 2)
    assert resumed.evaluate(batch)["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_checkpoint_that_its_optimizer_state_takes_over_2_gib_gets_external_data(folder):
    # AMSGrad keeps three tensors for each weight.
    rows, optimizer = 2**29 // ROW_BYTES + 8, taut.Adam(0.5, amsgrad=True)
    builder = taut.Builder()
    table = builder.parameter("table", np.zeros((rows, WIDTH), np.float32))
    found = builder.op("Gather", [table, builder.input("ids", "int64", [1])])
    builder.output(builder.op("ReduceSum", [found], name="loss", keepdims=0), "float32", [])

    batch, saved = {"ids": [rows - 1]}, folder / "saved.onnx"
    trainer = taut.Trainer(builder.build(), optimizer=optimizer)
    trainer.step(batch)
    trainer.save(saved)
    del trainer, builder

    assert saved.stat().st_size < 10_000
    for name, value in {"table": -0.5, "Accl1___table": 0.1, "Accl3___table": 0.001}.items():
        np.testing.assert_allclose(stored(saved, name, rows - 1), value, rtol=1e-4)
    resumed = taut.Trainer(saved, optimizer=optimizer)
    assert resumed.evaluate(batch)["loss"] == pytest.approx(-0.5 * WIDTH, rel=1e-4)
