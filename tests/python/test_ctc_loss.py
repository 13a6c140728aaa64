"""The CTC loss on arrays, and its plans."""

import copy
import itertools
import json

import numpy as np
import pytest

import taut
from ctc_problems import log_softmax, paths_by_labels, problem, repeated, total_of
from taut import ctc


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("y", "labels", "loss", "gradient"),
    [
        ([0.6, 0.4], [1], 0.446287, [[0.225, -0.225]] * 2),
        ([0.6, 0.4], [], 1.021651, [[-0.4, 0.4]] * 2),
        ([0.5, 0.5], [1, 1], 2.079442, [[0.5, -0.5], [-0.5, 0.5], [0.5, -0.5]]),
        ([1 / 3] * 3, [1, 2], 1.686399, np.array([[2, -7, 5], [2, -1, -1], [2, 5, -7]]) / 15),
    ],
)
def test_values_worked_out_on_paper(y, labels, loss, gradient, dtype):
    x = repeated(y, len(gradient)).astype(dtype)
    arguments = x, labels, len(x), len(labels), 0, "sum"
    for from_logits, expected in ((True, gradient), (False, gradient - np.exp(x))):
        value, slopes = ctc.loss_and_gradient(*arguments, from_logits=from_logits)
        assert value.dtype == slopes.dtype == dtype
        assert value == pytest.approx(loss, abs=1e-6)
        assert ctc.loss(*arguments, from_logits=from_logits) == pytest.approx(loss, abs=1e-6)
        np.testing.assert_allclose(slopes, expected, atol=1e-6)


def test_the_reductions():
    x = np.stack([repeated([0.6, 0.4], 3), repeated([0.5, 0.5], 3)], axis=1)
    expected = {"none": [0.446287, 2.079442], "sum": 2.525729, "mean": 0.743004}
    for reduction, value in expected.items():
        for targets in ([[1, 0], [1, 1]], [1, 1, 1]):
            actual = ctc.loss(x, targets, [2, 3], [1, 2], reduction=reduction)
            np.testing.assert_allclose(actual, value, atol=1e-6)


def test_too_few_frames_give_infinity_or_zero():
    arguments = repeated([0.6, 0.4], 2), [1, 1], 2, 2
    assert ctc.loss(*arguments) == np.inf
    value, gradient = ctc.loss_and_gradient(*arguments, zero_infinity=True)
    assert value == 0
    assert not gradient.any()


def test_a_huge_loss_is_not_taken_for_infinite():
    x = np.float32([[0, -65504]])
    assert ctc.loss(x, [1], 1, 1, zero_infinity=True) == pytest.approx(65504)


def test_huge_masks():
    x = np.zeros((3, 1, 4), np.float32)
    x[1] = -1e30
    assert ctc.loss(x, [[1]], [3], [1], from_logits=True) == pytest.approx(np.log(64 / 6))
    x[:, :, 1:] = np.finfo(x.dtype).min
    assert ctc.loss(x, [[1, 2]], [3], [2], zero_infinity=True) == 0


@pytest.mark.parametrize("seed", range(12))
def test_loss_and_gradient_equal_a_sum_over_all_paths(seed):
    """The scores are not normalised, so only the true gradient passes."""
    blank = seed % 3
    x, targets, frames, counts = problem(seed, 6, 5, 3, 4, blank)
    x[np.random.default_rng(seed).random(x.shape) < 0.05] = -np.inf
    losses, gradient = np.zeros(5), np.zeros_like(x)
    for n in range(5):
        paths = paths_by_labels(x[: frames[n], n], blank)[tuple(targets[n, : counts[n]])]
        losses[n] = -total_of(paths)
        for path, score in paths.items() if np.isfinite(losses[n]) else ():
            gradient[range(frames[n]), n, list(path)] -= np.exp(score + losses[n])

    arguments = x, targets, frames, counts, blank, "none"
    np.testing.assert_allclose(ctc.loss(*arguments), losses, atol=1e-12)
    value, slopes = ctc.loss_and_gradient(*arguments, zero_infinity=True)
    np.testing.assert_allclose(value, np.nan_to_num(losses, posinf=0), atol=1e-12)
    np.testing.assert_allclose(slopes, gradient, atol=1e-12)


def test_layout_and_precision_change_nothing_else():
    x, *rest = problem(0, 20, 4, 7, 5)
    x = x.astype(np.float16)
    options = {"from_logits": True, "zero_infinity": True}
    value, gradient = ctc.loss_and_gradient(x.astype(np.float64), *rest, **options)
    for dtype, tolerance in ((np.float32, 1e-6), (np.float16, 1e-3)):
        turned = x.astype(dtype).swapaxes(0, 1)
        actual, slopes = ctc.loss_and_gradient(turned, *rest, **options, batch_major=True)
        assert slopes.dtype == dtype
        np.testing.assert_allclose(actual, value, tolerance)
        np.testing.assert_allclose(slopes.swapaxes(0, 1), gradient, atol=tolerance)


def test_frames_past_the_length_are_never_read_and_a_nan_inside_shows():
    x, targets, _, _ = problem(0, 8, 2, 4, 2)
    x[5:] = np.nan
    value, gradient = ctc.loss_and_gradient(x, targets, [5, 6], [2, 2], 0, "none", True, True)
    assert np.isfinite(value[0])
    assert np.isfinite(gradient[:, 0]).all()
    assert not gradient[5:, 0].any()
    assert np.isnan(value[1])


@pytest.mark.parametrize("function", [ctc.loss, ctc.loss_and_gradient, ctc.align])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": [[1, 2], [2, 0]]}, "sample 1 the label 0 at position 1, which is the blank"),
        ({"targets": [[1, 2], [3, 1]]}, "sample 1 the label 3 .* the classes are 0 to 2"),
        ({"targets": [[-1, 2], [1, 2]]}, "sample 0 the label -1"),
        ({"input_lengths": [4, 5]}, '"input_lengths" gives sample 1 the length 5'),
        ({"target_lengths": [3, 1]}, '"target_lengths" gives sample 0 the length 3'),
        ({"target_lengths": [1, -1]}, "sample 1 the length -1"),
        ({"input_lengths": [4]}, "input_lengths"),
        ({"targets": [[1.5, 2], [1, 2]]}, "targets"),
        ({"blank": 3}, "the blank is 3, but there are 3 classes"),
    ],
)
def test_bad_labels_and_lengths_are_refused(function, change, message):
    good = {"targets": [[1, 2], [2, 1]], "input_lengths": [4, 4], "target_lengths": [2, 2]}
    with pytest.raises(taut.InputError, match=message):
        function(np.zeros((4, 2, 3)), **good | change)


def splits_of(plan):
    profile = json.loads(plan.profile())
    return tuple(profile[key] for key in ("parallel.batch", "parallel.time", "serial.time"))


@pytest.mark.parametrize("from_logits", [False, True])
def test_every_plan_gives_the_same_result(from_logits):
    x, *rest = problem(3, 23, 7, 5, 9)
    arguments = log_softmax(x), *rest, 0, "none", True, from_logits
    expected = ctc.loss_and_gradient(*arguments)
    for batch, time, segments in itertools.product([1, 2, 3], [1, 2], [1, 2, 3, 5, 12]):
        constraints = {"parallel": {"batch": batch, "time": time}, "serial.time": segments}
        plan = ctc.plan_loss(7, 23, 9, 5, dtype=np.float64, threads=6, constraints=constraints)
        assert splits_of(plan) == (batch, time, segments)
        for actual, value in zip(ctc.loss_and_gradient(*arguments, plan), expected, strict=True):
            np.testing.assert_allclose(actual, value, atol=1e-12)
        np.testing.assert_allclose(ctc.loss(*arguments, plan), expected[0], atol=1e-12)


def test_spare_threads_meet_in_the_middle_unless_the_problem_is_tiny():
    assert splits_of(ctc.plan_loss(8, 400, 80, 29, threads=4)) == (4, 1, 1)
    assert splits_of(ctc.plan_loss(2, 400, 80, 29, threads=4)) == (2, 2, 1)
    assert splits_of(ctc.plan_loss(2, 4, 1, 3, threads=4)) == (1, 1, 1)


def test_short_memory_first_takes_fewer_samples_and_then_checkpoints():
    plans = [ctc.plan_loss(8, 1000, 100, 29, threads=4)]
    while splits_of(plans[-1])[2] == 1:
        plans.append(ctc.plan_loss(8, 1000, 100, 29, threads=4, memory=plans[-1].scratch_bytes - 1))
    assert [plan.scratch_bytes for plan in plans] == sorted({p.scratch_bytes for p in plans})[::-1]
    assert splits_of(plans[0])[0] == 4
    assert splits_of(plans[-2])[0] == 1

    with pytest.raises(taut.BudgetError, match="no CTC loss plan fits in 100 bytes") as error:
        ctc.plan_loss(8, 1000, 100, 29, threads=4, memory=100)
    least = int(str(error.value).split()[-1])
    assert ctc.plan_loss(8, 1000, 100, 29, threads=4, memory=least).scratch_bytes == least
    assert least < plans[-2].scratch_bytes / 5


def test_plans_are_values():
    small, large = ctc.plan_loss(2, 10, 3, 5), ctc.plan_loss(3, 10, 3, 5)
    search = ctc.plan_inference(1, 1, 2, 1)
    assert sorted([search, large, ctc.Plan(), small]) == [ctc.Plan(), small, large, search]
    assert len({small, copy.deepcopy(small), ctc.plan_loss(2, 10, 3, 5), large}) == 2
    assert small != ctc.plan_loss(2, 10, 3, 5, with_gradient=False)
    assert json.loads(small.profile())["params.maxTime"] == 10
    assert str(small).startswith("CTCLoss params:\n")
    assert "\nCTCLoss plan:\n" in str(small)
    assert str(search).startswith("CTCInference plan:\n")


def test_a_plan_that_does_not_serve_is_refused():
    arguments = problem(0, 10, 2, 5, 3)
    sizes = {"dtype": np.float64, "classes": 5, "batch": 2}
    with pytest.raises(taut.InputError, match=r"(?s)loss plan is needed.*plan_loss"):
        ctc.loss(*arguments, plan=ctc.plan_inference(max_time=10, **sizes))
    with pytest.raises(taut.InputError, match=r"(?s)inference plan is needed.*plan_inference"):
        ctc.beam_search(arguments[0], plan=ctc.Plan())
    with pytest.raises(taut.InputError, match=r"9 frames.*10 frames"):
        ctc.loss(*arguments, plan=ctc.plan_loss(max_time=9, max_label_length=3, **sizes))
    with pytest.raises(taut.InputError, match=r'no constraint "parallel\.tiles"'):
        ctc.plan_loss(2, 10, 3, 5, constraints={"parallel": {"tiles": 2}})
    with pytest.raises(taut.InputError, match="no CTC loss plan meets the constraints"):
        ctc.plan_loss(2, 10, 3, 5, threads=1, constraints={"parallel": {"time": 2}})
