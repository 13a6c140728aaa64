"""Formulas whose intermediate values do not fit their operands' type."""

import numpy as np
import pytest

import taut
from text_models import build


def f16(values):
    return np.asarray(values, np.float16)


SIDES = f16([[[300, 400]]])
LABELS = np.zeros((1, 256, 256), int)
# The node, its inputs, and its result as worked out by hand.
CASES = [
    ("AveragePool<kernel_shape=[49]>", [f16(np.full((1, 1, 49), 2000))], [[[2000]]]),
    ("LpNormalization", [SIDES], [[[0.6, 0.8]]]),
    ("LpPool<kernel_shape=[2]>", [SIDES], [[[500]]]),
    ("GlobalLpPool", [SIDES], [[[500]]]),
    ("MeanVarianceNormalization<axes=[0]>", [f16([300, -300])], [1, -1]),
    ("Mean", [f16([40000]), f16([40000])], [40000]),
    ("Cosh", [f16([11.5])], [np.cosh(11.5)]),
    ("Sinh", [f16([11.5])], [np.sinh(11.5)]),
    ("Pow", [f16([-1]), np.int64([2049])], [-1]),
    ("Gemm<alpha=0.001>", [f16([[300, 300]]), f16([[300], [300]])], [[180]]),
    ("SoftmaxCrossEntropyLoss", [f16(np.zeros((1, 4, 256, 256))), LABELS], np.log(4)),
    ("NegativeLogLikelihoodLoss", [f16(np.full((1, 1, 256, 256), -0.5)), LABELS], 0.5),
    ("BatchNormalization", [f16([[1000.5]]), *f16([[1], [0], [1000], [0.09]])], [[0.5 / 0.3]]),
    ("Gemm<alpha=0.5,beta=0.5>", [np.int32([[4]])] * 3, [[10]]),
    ("Shrink<bias=1.0,lambd=1.0>", [np.uint8([0, 1, 2, 5])], [0, 0, 1, 4]),
    ("Shrink<bias=1.5,lambd=1.5>", [np.int32([-2, 2, 5])], [0, 0, 3]),
]


@pytest.mark.parametrize(("node", "arrays", "expected"), CASES, ids=[case[0] for case in CASES])
def test_only_the_result_is_rounded(node, arrays, expected):
    inputs = {f"x{i}": x for i, x in enumerate(arrays)}
    y = np.asarray(expected, arrays[0].dtype)
    model = build(f"y = {node}({', '.join(inputs)})", inputs, {"y": y})
    np.testing.assert_allclose(taut.Predictor(model).run(inputs)["y"], y, rtol=1e-3, strict=True)


@pytest.mark.parametrize("op", ["Cosh", "Sinh", "Tan"])
def test_functions_of_reals_refuse_integers(op):
    inputs = {"x": np.int32([1])}
    with pytest.raises(taut.ModelError, match="floating point"):
        taut.Predictor(build(f"y = {op}(x)", inputs, {"y": inputs["x"]})).run(inputs)
