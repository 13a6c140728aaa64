"""Losses and running statistics, on modules exported without their loss."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import taut
from following import assert_follows, assert_same_weights, torch_step

BATCH_SIZES = [16, 16, 5, 16, 9, 16, 2, 16, 16, 7]
BOTH_EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def perceptron():
    return nn.Sequential(nn.Linear(7, 19), nn.Tanh(), nn.Linear(19, 5))


def exported(module, example, folder, dynamo=False):
    """The module as it trains, with a dynamic batch axis and its parameters' own names."""
    if dynamo:
        options = {"dynamic_shapes": [{0: torch.export.Dim("batch")}], "optimize": False}
    else:
        options = {
            "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}},
            "training": torch.onnx.TrainingMode.TRAINING,
            "do_constant_folding": False,
        }
    path = folder / "module.onnx"
    torch.onnx.export(
        module, (example,), path, input_names=["x"], output_names=["y"], dynamo=dynamo, **options
    )
    return path


def assert_trains_alike(trainer, module, optimizer, criterion, batches):
    inputs = [info.name for info in trainer.inputs]
    losses = [float(trainer.step(dict(zip(inputs, b, strict=True)))["loss"]) for b in batches]
    expected = [torch_step(optimizer, criterion(module(x), target)) for x, target in batches]

    assert_follows(losses, expected)
    assert_same_weights(trainer, module, [name for name, _ in module.named_parameters()])


@BOTH_EXPORTERS
def test_mean_squared_error(tmp_path, dynamo):
    module = perceptron()
    batches = [(torch.randn(size, 3, 7), torch.randn(size, 3, 5)) for size in BATCH_SIZES]
    path = exported(module, batches[0][0], tmp_path, dynamo)

    trainer = taut.Trainer(path, taut.MeanSquaredError("y"), taut.SGD(lr=0.5))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)

    assert_trains_alike(trainer, module, optimizer, functional.mse_loss, batches)


@BOTH_EXPORTERS
def test_cross_entropy_over_tokens_with_ignored_labels(tmp_path, dynamo):
    module = nn.Sequential(nn.Embedding(11, 7), nn.LayerNorm(7), *perceptron())
    batches = [(torch.randint(11, (n, 6)), torch.randint(5, (n, 6))) for n in BATCH_SIZES]
    for _, labels in batches:
        labels[::2, 4:] = -100
    path = exported(module, batches[0][0], tmp_path, dynamo)

    trainer = taut.Trainer(path, taut.CrossEntropy("y"), taut.SGD(lr=0.5))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)

    def criterion(logits, labels):
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    assert_trains_alike(trainer, module, optimizer, criterion, batches)


@BOTH_EXPORTERS
def test_cross_entropy_with_classes_on_the_channel_axis(tmp_path, dynamo):
    module = nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 4, 1))
    batches = [(torch.randn(n, 2, 5, 5), torch.randint(4, (n, 5, 5))) for n in BATCH_SIZES]
    path = exported(module, batches[0][0], tmp_path, dynamo)

    trainer = taut.Trainer(path, taut.CrossEntropy("y", axis=1), taut.SGD(lr=0.5))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)

    assert_trains_alike(trainer, module, optimizer, functional.cross_entropy, batches)


def test_batch_norm_keeps_the_running_statistics_of_pytorch(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(2, 6, 3, bias=False),
        nn.BatchNorm2d(6, momentum=0.3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(24, 4),
    )
    batches = [(1 + 2 * torch.randn(n, 2, 4, 4), torch.randint(4, (n,))) for n in BATCH_SIZES]
    # Distinct values, so that the exporter merges no two of these.
    for tensor in (*module[1].parameters(), module[1].running_mean, module[1].running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    path = exported(module, batches[0][0], tmp_path)

    trainer = taut.Trainer(path, taut.CrossEntropy("y"), taut.SGD(lr=0.05), fetch=["y"])
    optimizer = torch.optim.SGD(module.parameters(), lr=0.05)

    assert_trains_alike(trainer, module, optimizer, functional.cross_entropy, batches)
    assert_same_weights(trainer, module, ["1.running_mean", "1.running_var"])
    x, labels = batches[0]
    evaluated = trainer.evaluate({"x": x, "labels": labels})["y"]
    np.testing.assert_allclose(evaluated, module.eval()(x).detach(), rtol=1e-4, atol=1e-5)


class Experts(nn.Module):
    """Each row goes to two of four, so the router decides the shape of each expert's input."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(7, 4)
        self.experts = nn.ModuleList(perceptron() for _ in range(4))

    def forward(self, x):
        shares, chosen = self.router(x).softmax(-1).topk(2)
        y = x.new_zeros(x.shape[0], 5)
        for number, expert in enumerate(self.experts):
            rows, places = torch.where(chosen == number)
            y = y.index_add(0, rows, expert(x[rows]) * shares[rows, places, None])
        return y


@BOTH_EXPORTERS
def test_a_mixture_of_experts(tmp_path, dynamo):
    module = Experts()
    batches = [(torch.randn(size, 7), torch.randn(size, 5)) for size in BATCH_SIZES]
    path = exported(module, batches[0][0], tmp_path, dynamo)

    trainer = taut.Trainer(path, taut.MeanSquaredError("y"), taut.SGD(lr=0.5))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)

    assert_trains_alike(trainer, module, optimizer, functional.mse_loss, batches)
