"""The CTC loss and its gradient are PyTorch's in f64."""

import numpy as np
import pytest
import torch

from ctc_problems import problem
from taut import ctc


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-5)])
@pytest.mark.parametrize(
    ("time", "batch", "classes", "width", "sharpness"),
    [
        (50, 16, 6, 30, 1),
        (400, 4, 29, 80, 1),
        (60, 3, 5000, 20, 1),
        (10_000, 2, 29, 1500, 1),
        (300, 6, 12, 60, 30),
        (300, 6, 12, 60, 1000),
    ],
)
def test_loss_and_gradient(time, batch, classes, width, sharpness, dtype, tolerance):
    blank = time % classes
    x, *rest = problem(time, time, batch, classes, width, blank)
    x = (sharpness * x).astype(dtype)
    rest[2][0] = width
    logits = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(2), *map(torch.tensor, rest), blank, "none", True
    )
    expected.sum().backward()

    for memory in (None, "4MiB"):
        plan = ctc.plan_loss(batch, time, width, classes, dtype=dtype, memory=memory)
        loss, gradient = ctc.loss_and_gradient(x, *rest, blank, "none", True, True, plan)
        np.testing.assert_allclose(loss, expected.detach(), tolerance)
        np.testing.assert_allclose(gradient, logits.grad, 0, tolerance)
