"""What the tests of every exporter do with a file."""

import warnings

import onnx

import taut

STEPS = 8


def quiet_trainer(path, optimizer, **options):
    """A Trainer on the first output, which must open without a warning."""
    output = onnx.load(path).graph.output[0].name
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return taut.Trainer(path, taut.MeanSquaredError(output), optimizer, **options)


def losses_of(trainer, batch):
    return [trainer.step(batch)["loss"] for _ in range(STEPS)]


def count_trained(trainer):
    return sum(trainer.weights[name].size for name in trainer.parameters)
