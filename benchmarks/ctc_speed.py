"""Times the CTC loss beside PyTorch's, and beam search beside flashlight-text's decoder."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from flashlight.lib.text import decoder as flashlight
from numpy.typing import NDArray

from taut import ctc

ROUNDS = 9
# Frames, samples, classes and labels.
LOSS_SHAPES = [(400, 32, 29, 80), (200, 16, 5000, 40)]
# Frames, samples, classes, beams, and how far the likeliest class of a frame stands out.
SEARCH_SHAPES = [
    (400, 4, 29, 100, 6),
    (400, 4, 29, 100, 0),
    (400, 8, 29, 10, 6),
    (200, 2, 500, 25, 9),
]

Floats = NDArray[np.float32]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(ours: Callable[[], object], theirs: Callable[[], object], target: float) -> str:
    """They alternate, and the ratio is the median over the rounds."""
    rounds = [(seconds_of(ours), seconds_of(theirs)) for _ in range(ROUNDS)]
    ratio = statistics.median(other / own for own, other in rounds)
    own, other = (1e3 * statistics.median(column) for column in zip(*rounds, strict=True))
    return f"{own:>9.1f}{other:>9.1f}{ratio:>7.1f}  {'met' if ratio >= target else 'MISSED':<6}"


def time_loss(frames: int, batch: int, classes: int, labels: int) -> str:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((frames, batch, classes), np.float32)
    targets = rng.integers(1, classes, (batch, labels))
    lengths = np.full(batch, frames), np.full(batch, labels)
    logits = torch.from_numpy(x).requires_grad_()
    tensors = [torch.from_numpy(array) for array in (targets, *lengths)]

    def ours() -> Floats:
        return ctc.loss_and_gradient(x, targets, *lengths, from_logits=True)[1]

    def theirs() -> Floats:
        loss = torch.nn.functional.ctc_loss(logits.log_softmax(2), *tensors[:3])  # type: ignore[arg-type]
        return torch.autograd.grad(loss, logits)[0].numpy()

    np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
    return race(ours, theirs, 5)


def speech_like(frames: int, batch: int, classes: int, peak: float) -> Floats:
    """Noise, and a peak on one class of each frame, which is mostly the blank. Batch-major."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, frames, classes), np.float32)
    best = rng.integers(1, classes, (batch, frames, 1)) * (rng.random((batch, frames, 1)) < 0.3)
    np.put_along_axis(x, best, peak + np.take_along_axis(x, best, 2), 2)
    return torch.from_numpy(x).log_softmax(2).numpy()


def true_log_probability(x: Floats, labels: list[int]) -> float:
    return -float(ctc.loss(x.astype(np.float64), labels, len(x), len(labels), reduction="sum"))


def time_search(frames: int, batch: int, classes: int, width: int, peak: float) -> str:
    """Each has one thread, and neither prunes anything but the beam."""
    x = speech_like(frames, batch, classes, peak)
    plan = ctc.plan_inference(batch, frames, classes, width, threads=1)
    options = flashlight.LexiconFreeDecoderOptions(
        beam_size=width,
        beam_size_token=classes,
        beam_threshold=sys.float_info.max,
        lm_weight=0,
        sil_score=0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    decoder = flashlight.LexiconFreeDecoder(options, flashlight.ZeroLM(), 0, 0, [])

    def ours() -> list[list[int]]:
        samples = ctc.beam_search(x, beam_width=width, plan=plan, batch_major=True)
        return [paths[0].labels for paths in samples]

    def theirs() -> list[list[int]]:
        found = (decoder.decode(sample.ctypes.data, frames, classes) for sample in x)
        paths = (max(results, key=lambda result: result.score).tokens for results in found)
        return [
            [c for c, before in zip(p[1:], p, strict=False) if c not in (0, before)] for p in paths
        ]

    own, other = (
        statistics.mean(map(true_log_probability, x, search())) for search in (ours, theirs)
    )
    return f"{race(ours, theirs, 2)}{own:>11.3f}{other:>11.3f}"


def main() -> None:
    columns = f"{'Taut, ms':>9}{'peer, ms':>9}{'ratio':>7}  target"
    print(f"Loss and gradient from logits, beside PyTorch (target: 5)\n{'T, N, C, L':<26}{columns}")
    for shape in LOSS_SHAPES:
        print(f"{shape!s:<26}{time_loss(*shape)}")
    print("\nBeam search beside flashlight-text (target: 2), and the best paths' mean ln P")
    print(f"{'T, N, C, beams, peak':<26}{columns}{'Taut':>11}{'peer':>11}")
    for search in SEARCH_SHAPES:
        print(f"{search!s:<26}{time_search(*search)}")


if __name__ == "__main__":
    main()
