"""An index or a length that is out of range refuses the step, which then leaves no trace."""

import numpy as np
import pytest

import taut
from budgets import CLASSES, CONSTANTS, language_model, minimum_of
from text_models import build, f32, noise

EXTREMES = [2**31, 2**32, 2**32 + 1, 2**63 - 1, -(2**31), -(2**32), -(2**63)]

# It has all kinds of state: weights, moments, running statistics and random numbers.
TRUNK = f"""{CONSTANTS} p = MatMul(x, w) d = Dropout(p, ratio, on)
    h, m, v = BatchNormalization<training_mode=1>(d, scale, bias, mean, variance)
    q = MatMul(h, w2) square = Mul(q, q) own = ReduceMean<keepdims=0>(square)"""
WEIGHTS = {"w": noise(8, 8), "w2": noise(8, 9), "scale": noise(6), "bias": -noise(6)}
WEIGHTS |= {"mean": f32([0] * 6), "variance": f32([1] * 6)}

# Each makes "y" of h [4,6,8]: its nodes, good integers "i", and the nearest that are not.
SITES = {
    "Gather": ("y = Gather(w, i)", np.full((4, 3), 7), [-9, 8]),
    "GatherElements": ("y = GatherElements<axis=1>(h, i)", np.full((4, 2, 8), -6), [-7, 6]),
    "GatherND": ("y = GatherND<batch_dims=1>(h, i)", np.full((4, 3, 1), 5), [-7, 6]),
    "ScatterElements": ("y = ScatterElements<axis=2>(h, i, p)", np.full((4, 6, 8), 7), [-9, 8]),
    "ScatterElements add": (
        'y = ScatterElements<axis=2, reduction="add">(h, i, p)',
        np.full((4, 6, 8), -8),
        [-9, 8],
    ),
    "ScatterND": ('y = ScatterND<reduction="max">(h, i, p)', np.full((4, 1), 3), [-5, 4]),
    "ReverseSequence": (
        "y = ReverseSequence<batch_axis=0, time_axis=1>(h, i)",
        np.array([6, 0, 1, 6]),
        [-1, 7],
    ),
    "RNN": (
        "k = Unsqueeze(w, first) y = RNN<hidden_size=8, layout=1>(h, k, k, , i)",
        np.array([6, 0, 1, 6]),
        [-1, 7],
    ),
    "MaxUnpool": (
        "y = MaxUnpool<kernel_shape=[2], strides=[2]>(h, i)",
        np.arange(192).reshape(4, 6, 8) * 2 + 1,
        [-1, 384],
    ),
    "SoftmaxCrossEntropyLoss": (
        'y = SoftmaxCrossEntropyLoss<reduction="none">(h, i, scale)',
        np.full((4, 8), 5),
        [-1, 6],
    ),
    "Gather in a Loop": (
        """y = Loop<body = trip (int64 n, bool c, float[4,6,8] a) => (bool e, float[4,6,8] b) {
             e = Identity(c) b = GatherElements<axis=2>(a, i) }>(two, on, h)""",
        np.full((4, 6, 8), 7),
        [-9, 8],
    ),
}


def assert_refusals_leave_no_trace(make, batch, faults, folder):
    refused, spared = make(), make()
    for _ in range(2):
        for name, values in faults.items():
            for value in [*values, *EXTREMES]:
                for place in (0, -1):
                    bad = batch[name].copy()
                    bad.flat[place] = value
                    with pytest.raises(taut.InputError, match=f'"{name}" .* {value}'):
                        refused.step(batch | {name: bad})
        np.testing.assert_equal(refused.step(batch), spared.step(batch))
    refused.save(folder / "refused.onnx")
    spared.save(folder / "spared.onnx")
    assert (folder / "refused.onnx").read_bytes() == (folder / "spared.onnx").read_bytes()


def trainer_maker(model, loss, batch, how, folder, **options):
    options |= {"optimizer": taut.AdamW(1e-2), "seed": 1, "threads": 2}
    options |= {"accumulate": 2} if how == "accumulated" else {}
    options |= {"precision": "bf16"} if how == "bf16" else {}
    options |= {"offload": folder} if how == "offloaded" else {}

    def make(**budget):
        return taut.Trainer(model, loss, **options | budget)

    if how in ("tight", "offloaded"):
        options["memory"] = minimum_of(make, batch)
    return make


@pytest.mark.filterwarnings("ignore:with accumulate")
@pytest.mark.parametrize("how", ["plain", "accumulated", "tight"])
@pytest.mark.parametrize("is_in_loss", [True, False], ids=["in the loss", "only fetched"])
@pytest.mark.parametrize("site", SITES)
def test_an_op_of_the_model(site, is_in_loss, how, tmp_path):
    nodes, good, nearest = SITES[site]
    total = "more = ReduceMean<keepdims=0>(y) loss = Add(own, more)"
    body = f"{TRUNK} {nodes} {total if is_in_loss else 'loss = Identity(own)'}"
    batch = {"x": noise(4, 6, 8), "i": good}
    model = build(body, batch, {"loss": f32(0)}, WEIGHTS)
    if how == "accumulated":
        batch = {name: np.concatenate([x, x]) for name, x in batch.items()}
    make = trainer_maker(model, "loss", batch, how, tmp_path, fetch=[] if is_in_loss else ["y"])
    assert_refusals_leave_no_trace(make, batch, {"i": nearest}, tmp_path)


@pytest.mark.filterwarnings("ignore:there is no fast path")
@pytest.mark.parametrize("how", ["plain", "accumulated", "bf16", "tight", "offloaded"])
def test_a_tied_embedding_and_the_labels_of_its_fused_projection(how, tmp_path):
    model, loss, batch = language_model(dropout=True)
    if how == "accumulated":
        batch = {name: np.concatenate([x, x]) for name, x in batch.items()}
    faults = {"ids": [-CLASSES - 1, CLASSES], "labels": [-1, CLASSES]}
    make = trainer_maker(model, loss, batch, how, tmp_path)
    assert_refusals_leave_no_trace(make, batch, faults, tmp_path)


def test_the_labels_and_lengths_of_ctc(tmp_path):
    x = noise(4, 6, 8)
    model = build(TRUNK, {"x": x}, {"q": noise(4, 6, 9)}, WEIGHTS)
    loss = taut.CTC("q", "targets", "frames", "counts", from_logits=True, batch_major=True)
    batch = {"x": x, "targets": np.tile([1, 8, 2], (4, 1))}
    batch |= {"frames": np.full(4, 6), "counts": np.full(4, 3)}
    faults = {"targets": [-1, 9], "frames": [-1, 7], "counts": [-1, 4]}
    make = trainer_maker(model, loss, batch, "plain", tmp_path)
    assert_refusals_leave_no_trace(make, batch, faults, tmp_path)
