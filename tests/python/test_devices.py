"""What a build without the plug-in for GPUs makes of the options that are meant for one."""

import onnx
import pytest

import taut
from command import error_of
from small_models import assert_same_arrays, mlp, samples


def trainer(**options):
    return taut.Trainer(mlp().SerializeToString(), taut.CrossEntropy("logits"), **options)


def test_cuda_is_refused_with_what_it_needs(tmp_path, monkeypatch):
    with pytest.raises(taut.Error, match=r'(?s)cannot use the device "cuda".*TAUT_WITH_CUDA'):
        trainer(device="cuda")
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    assert 'the device "cuda"' in error_of("plan model.onnx --shape x=2,6 --device cuda")


def test_an_unknown_device_is_refused_with_the_choices():
    with pytest.raises(taut.InputError, match=r"cpu.*cuda"):
        trainer(device="gpu")


def test_tf32_is_f32_on_the_cpu():
    narrow, full = trainer(precision="tf32"), trainer()
    assert_same_arrays(narrow.step(samples(8)), full.step(samples(8)))
    assert_same_arrays(narrow.weights, full.weights)
