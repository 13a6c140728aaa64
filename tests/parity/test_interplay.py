"""Taut in one process with PyTorch and the other ONNX packages."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import taut
from small_models import assert_same_arrays, mlp, samples

MODEL = mlp(hidden=2048).SerializeToString()
DATA = samples(512)


def open_trainer():
    return taut.Trainer(MODEL, taut.CrossEntropy("logits"), threads=2)


@pytest.mark.parametrize(
    "order", ["taut, torch, onnx, onnxruntime", "onnxruntime, onnx, torch, taut"]
)
def test_the_order_of_imports_does_not_matter(order):
    script = Path(__file__).parents[2] / "scripts/use_beside_others.py"
    subprocess.run([sys.executable, script, *order.split(", ")], check=True, timeout=300)


def test_cpu_tensors_are_read_where_they_are():
    x = torch.zeros(4, 3, requires_grad=True)
    data = taut.Dataset({"x": x})
    with torch.no_grad():
        x += 1
    assert data.rows([2])["x"].tolist() == [[1, 1, 1]]


def test_anything_with_dlpack_goes_in_and_results_come_out_by_it():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    predictor, x = taut.Predictor(MODEL), torch.from_numpy(DATA["x"]).bfloat16()
    expected = predictor.run({"x": x.float().numpy()})
    for value in (x, Foreign(x.float().numpy()), x.double().T.contiguous().T):
        assert_same_arrays(predictor.run({"x": value}), expected)
    assert torch.from_dlpack(expected["logits"]).data_ptr() == expected["logits"].ctypes.data
    with pytest.raises(taut.InputError, match='"x" is not an array'):
        predictor.run({"x": x.to("meta")})


@pytest.mark.parametrize("workers", [0, 2])
def test_fit_takes_a_data_loader(workers):
    loaded, stored = open_trainer(), open_trainer()
    stored.fit(DATA, batch_size=100, epochs=2, shuffle=False, progress=False)
    tensors = TensorDataset(*map(torch.from_numpy, DATA.values()))
    loaded.fit(DataLoader(tensors, 100, num_workers=workers), epochs=2, progress=False)
    assert_same_arrays(dict(loaded.weights), dict(stored.weights))


class Labelled(IterableDataset):
    """Each worker runs a model of its own."""

    def __iter__(self):
        logits = taut.Predictor(MODEL, threads=2).run(DATA)["logits"]
        return itertools.repeat({"x": DATA["x"], "labels": np.argmax(logits, axis=1)}, 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_workers_of_a_data_loader_can_use_taut_while_it_trains(method):
    trainer = open_trainer()
    trainer.step(DATA)
    loader = DataLoader(
        Labelled(), None, num_workers=2, timeout=120, multiprocessing_context=method
    )
    trainer.fit(loader, epochs=2 if method == "fork" else 1, progress=False)
    assert trainer.step_count == (9 if method == "fork" else 5)
