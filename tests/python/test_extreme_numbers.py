"""Updates whose weights or gradients lie at the ends of f32's range, against NumPy in f64."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import taut
from text_models import build, f32, noise

OPTIMIZERS = [
    taut.SGD(0.1),
    taut.SGD(0.1, momentum=0.9, nesterov=True),
    taut.SGD(0.1, momentum=0.9, combined_accumulator=True),
    taut.Adam(0.1),
    taut.AdamW(0.1),
    taut.Adamax(0.1),
    taut.Lamb(0.1),
    taut.Lamb(0.1, decoupled_weight_decay=False),
    taut.Adagrad(0.1),
    taut.RMSprop(0.1, centered=True),
    taut.RMSprop(0.1, momentum=0.5, tensorflow=True),
    taut.Adadelta(),
]


def linear(w, optimizer, **options):
    """A trainer whose weight has the gradient that is fed as "g"."""
    # The loss is computed from a zero, so that it is finite whatever the gradient is.
    body = "fixed = ai.graphcore.Detach(w) zero = Sub(w, fixed) terms = Mul(zero, g)"
    model = build(
        f"{body} loss = ReduceSum<keepdims=0>(terms)", {"g": w}, {"loss": f32(0)}, {"w": w}
    )
    return taut.Trainer(model, optimizer=optimizer, **options)


@pytest.mark.parametrize("size", [1e20, 1e30, 3e38])
@pytest.mark.parametrize("options", [{}, {"clip_as_popart": True}, {"loss_scale": 0.5}])
def test_huge_finite_gradients_are_clipped(size, options):
    g = f32(noise(1500) * size)
    trainer = linear(np.zeros_like(g), taut.SGD(1), clip_norm=0.5, **options)
    assert not trainer.step({"g": g})["skipped"]
    exact = np.float64(g) / np.linalg.norm(np.float64(g))
    np.testing.assert_allclose(trainer.weights["w"], -0.5 * exact, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-30, 1e-22, 1, 1e20, 1e35])
def test_the_reported_norm_neither_overflows_nor_underflows(size):
    g = f32(noise(1500) * size)
    norm = linear(np.zeros_like(g), taut.SGD(1), clip_norm=1).step({"g": g})["gradient_norm"]
    np.testing.assert_allclose(norm, np.linalg.norm(np.float64(g)), rtol=1e-6)


def test_a_loss_scale_skips_only_gradients_that_are_not_finite():
    trainer = linear(np.zeros(3, np.float32), taut.SGD(1), loss_scale=4)
    assert not trainer.step({"g": f32([1e25, 1, 0])})["skipped"]
    assert trainer.step({"g": f32([3e38, 1, 0])})["skipped"]
    np.testing.assert_array_equal(trainer.weights["w"], f32([-1e25, -1, 0]))


@pytest.mark.parametrize(("weight", "gradient"), [(1e-25, 1), (1e25, 1), (1, 1e-30)])
def test_lambs_step_is_in_proportion_to_the_weights_norm(weight, gradient):
    w, g = f32(noise(700) * weight), f32((2 + noise(701)[1:]) * gradient)
    trainer = linear(w, taut.Lamb(0.25, max_weight_norm=1e30))
    trainer.step({"g": g})
    w, g = np.float64(w), np.float64(g)
    direction = g / (np.abs(g) + 1e-6)
    expected = w - 0.25 * direction * np.linalg.norm(w) / np.linalg.norm(direction)
    np.testing.assert_allclose(trainer.weights["w"], expected, rtol=0, atol=1e-6 * weight)


@pytest.mark.parametrize("tensorflow", [False, True])
def test_centered_rmsprop_under_a_steady_gradient(tensorflow):
    g, w = 2 + noise(64), np.zeros(64)
    trainer = linear(f32(w), taut.RMSprop(1e-6, 0.9, centered=True, tensorflow=tensorflow))
    mean, square = 0, float(tensorflow)
    for _ in range(250):
        trainer.step({"g": g})
        mean, square = 0.9 * mean + 0.1 * np.float64(g), 0.9 * square + 0.1 * np.float64(g) ** 2
        variance = square - mean**2
        w -= 1e-6 * g / (np.sqrt(variance + 1e-8) if tensorflow else np.sqrt(variance) + 1e-8)
    # f32 cannot see so small a variance. Its steps must then be short, and not too long.
    assert np.all((trainer.weights["w"] < 0) & (trainer.weights["w"] > w))


@pytest.mark.parametrize("optimizer", OPTIMIZERS[3:], ids=repr)
def test_a_vanishing_gradient_with_no_eps_takes_no_wild_step(optimizer):
    trainer = linear(f32([1, 1, 1]), dataclasses.replace(optimizer, eps=0))
    trainer.step({"g": f32([0, 1e-25, 1])})
    assert np.abs(trainer.weights["w"] - 1).max() < 2


def masked_softmax(mask, optimizer, **options):
    body = "z = Add(x, w) p = Softmax(z) terms = Mul(p, x) loss = ReduceSum<keepdims=0>(terms)"
    model = build(body, {"x": mask}, {"loss": f32(0)}, {"w": mask})
    return taut.Trainer(model, optimizer=optimizer, train=["w"], **options)


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_a_weight_of_minus_infinity_stays_and_the_others_train_as_without_it(optimizer, decay):
    optimizer = dataclasses.replace(optimizer, weight_decay=decay)
    w, x = noise(6), noise(7)[:6]
    plain = masked_softmax(w, optimizer, clip_norm=1)
    masked = masked_softmax(f32([-np.inf, *w]), optimizer, clip_norm=1)
    for _ in range(3):
        plain.step({"x": x})
        masked.step({"x": f32([1, *x])})
    np.testing.assert_allclose(masked.weights["w"], [-np.inf, *plain.weights["w"]], 1e-4, 1e-5)


def test_a_trained_mask_is_saved_resumed_and_exported(tmp_path):
    trainer = masked_softmax(f32([-np.inf, 0, 1]), taut.Adam(0.1))
    for _ in range(2):
        trainer.step({"x": noise(3)})
        trainer.save(tmp_path / "checkpoint.onnx")
        trainer.export(tmp_path / "model.onnx")
        trainer = taut.Trainer(tmp_path / "checkpoint.onnx", optimizer=taut.Adam(0.1))
    (w,) = map(numpy_helper.to_array, onnx.load(tmp_path / "model.onnx").graph.initializer)
    assert w[0] == -np.inf
    assert np.isfinite(w[1:]).all()
