"""One ONNX node with its inputs, and seeded ways to draw those."""

from dataclasses import dataclass

import numpy as np

rng = np.random.default_rng(0)


@dataclass
class Case:
    op: str
    opset: int
    inputs: list  # None where an optional input is left out.
    attributes: dict
    outputs: int
    # Whether to ask onnx.reference, for what onnxruntime lacks.
    by_reference: bool


def case(op, opset, *inputs, outputs=1, by_reference=False, **attributes):
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    return Case(op, opset, arrays, attributes, outputs, by_reference)


def normal(*shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def positive(*shape):
    return np.asarray(rng.uniform(0.5, 2, shape), np.float32)


def flags(*shape):
    return rng.random(shape) < 0.5


def integers(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def pick(*choices):
    return choices[rng.integers(len(choices))]


def some_shape(rank):
    return integers(1, 6, rank).tolist()


def some_axes(rank, count):
    """Distinct, in any order, and some of them negative."""
    return [int(axis) - pick(0, rank) for axis in rng.permutation(rank)[:count]]
