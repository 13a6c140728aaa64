"""Spellings of a language model's loss against PyTorch. None of them may keep the logits."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.trainer_pt_utils import LabelSmoother

import taut

CLASSES, FEATURES, TEXTS, LENGTH = 1100, 8, 4, 600
LOGITS_BYTES = 4 * TEXTS * LENGTH * CLASSES
CLASS_WEIGHTS = torch.linspace(0.2, 3, CLASSES)
ONE_PASS = {"projected_entropy_gradient"}
TWO_PASSES = {"projected_summary", *ONE_PASS}

pytestmark = pytest.mark.filterwarnings(
    "ignore:Exporting a model while", "ignore:the export does not read"
)


class Head(nn.Module):
    def __init__(self, formula):
        super().__init__()
        torch.manual_seed(0)
        self.formula = formula
        self.table = nn.Embedding(CLASSES, FEATURES)
        self.bias = nn.Parameter(torch.randn(CLASSES))

    def forward(self, ids, labels, mask):
        logits = F.linear(self.table(ids).tanh(), self.table.weight, self.bias)
        return self.formula(logits, labels, mask)


def make_batch():
    rng = np.random.default_rng(0)
    ids, labels = rng.integers(0, CLASSES, (2, TEXTS, LENGTH))
    # The texts differ in their share of labels, so micro-batches differ in weight.
    is_ignored = rng.random(ids.shape) < np.linspace(0.1, 0.8, TEXTS)[:, None]
    mask = np.float32(rng.random(ids.shape) * ~is_ignored)
    batch = {"ids": ids, "labels": np.where(is_ignored, -100, labels), "mask": mask}
    return {name: torch.from_numpy(x) for name, x in batch.items()}


def flat(z, labels, **options):
    return F.cross_entropy(z.flatten(0, 1), labels.flatten(), **options)


def picked(table, labels):
    return table.gather(-1, labels.clamp(min=0)[..., None]).squeeze(-1)


def weighted_mean(losses, mask):
    return (losses * mask).sum() / mask.sum()


def smoothed_by_hand(z, labels, mask):
    table = z.log_softmax(-1)
    return 0.8 * F.nll_loss(table.flatten(0, 1), labels.flatten()) - 0.2 * weighted_mean(
        table.mean(-1), mask
    )


def with_z_loss(z, labels, mask):
    total = z.logsumexp(-1)
    return weighted_mean(total - picked(z, labels) + 0.01 * total**2, mask)


FORMULAS = {
    "smoothed": lambda z, y, m: flat(z, y, label_smoothing=0.1),
    "smoothed, with class weights": lambda z, y, m: flat(
        z, y, weight=CLASS_WEIGHTS, label_smoothing=0.2
    ),
    "smoothed, transposed and masked": lambda z, y, m: weighted_mean(
        F.cross_entropy(z.transpose(1, 2), y, CLASS_WEIGHTS, reduction="none", label_smoothing=0.3),
        m,
    ),
    "Hugging Face's smoother": lambda z, y, m: LabelSmoother()({"logits": z}, y, shift_labels=True),
    "smoothed by hand": smoothed_by_hand,
    "token weights": lambda z, y, m: weighted_mean(flat(z, y, reduction="none"), m.flatten()),
    "gathered": lambda z, y, m: -weighted_mean(picked(z.log_softmax(-1), y), m),
    "sliced after the softmax": lambda z, y, m: weighted_mean(
        picked(-z.log_softmax(-1)[:, :-1], y[:, 1:]), m[:, 1:]
    ),
    "time first": lambda z, y, m: weighted_mean(
        F.cross_entropy(z.permute(1, 2, 0), y.T, reduction="none"), m.T
    ),
    "less the log-sum-exp": lambda z, y, m: (
        -weighted_mean(picked(z - z.logsumexp(-1, keepdim=True), y), m)
    ),
    "z-loss": with_z_loss,
}


def check_step(module, model, loss, **options):
    """Compares the loss and the update with PyTorch's, and returns the plan and its kernels."""
    batch = make_batch()
    expected = module(**batch)
    expected.backward()
    # The rate is large, so that the update is not lost in the rounding of the weights.
    trainer = taut.Trainer(model, loss, taut.SGD(lr=1024), profile=True, threads=2, **options)
    batch = {each.name: batch[each.name].numpy() for each in trainer.inputs}
    np.testing.assert_allclose(trainer.evaluate(batch)["loss"], expected.item(), 1e-5)
    np.testing.assert_allclose(trainer.step(batch)["loss"], expected.item(), 1e-5)
    for name, weight in module.named_parameters():
        gradient = (weight.detach().numpy() - trainer.weights[name]) / 1024
        np.testing.assert_allclose(gradient, weight.grad, 0, 2e-5 * weight.grad.abs().max().item())
    kinds = {kernel.name.split()[0] for kernel in trainer.profile().kernels}
    return trainer.plan(batch), {kind for kind in kinds if kind.startswith("projected")}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_models_own_loss(name, exporter):
    module = Head(FORMULAS[name])
    model = taut.from_torch(module, make_batch(), output_names=["loss"], exporter=exporter)
    plan, kinds = check_step(module, model, "loss")
    assert kinds == (TWO_PASSES if name == "z-loss" else ONE_PASS)
    assert plan.arena_bytes < LOGITS_BYTES / 4


@pytest.mark.parametrize("class_weights", [None, CLASS_WEIGHTS], ids=["even", "weighted"])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_tauts_loss_with_smoothing(accumulate, class_weights):
    module = Head(lambda z, y, m: flat(z, y, weight=class_weights, label_smoothing=0.1))
    model = taut.from_torch(Head(lambda z, y, m: z), make_batch())
    weights = () if class_weights is None else class_weights.tolist()
    loss = taut.CrossEntropy("output", class_weights=weights, label_smoothing=0.1)
    plan, kinds = check_step(module, model, loss, accumulate=accumulate)
    assert kinds == ONE_PASS
    assert plan.arena_bytes < LOGITS_BYTES / 4


def test_micro_batches_of_a_smoothed_loss_count_by_their_labels():
    module = Head(FORMULAS["smoothed, with class weights"])
    model = taut.from_torch(module, make_batch(), output_names=["loss"])
    assert check_step(module, model, "loss", accumulate=2)[1] == ONE_PASS


def test_the_smoothing_may_be_learnt():
    module = Head(None)
    module.prior = nn.Parameter(CLASS_WEIGHTS / CLASSES)
    module.formula = lambda z, y, m: flat(z, y) - (z.log_softmax(-1) * module.prior).sum(-1).mean()
    model = taut.from_torch(module, make_batch(), output_names=["loss"], exporter="torchscript")
    plan, kinds = check_step(module, model, "loss")
    assert kinds == ONE_PASS
    assert plan.arena_bytes < LOGITS_BYTES / 4


NEED_THE_LOGITS = {
    "entropy": lambda z, y, m: flat(z, y) + (z.softmax(-1) * z.log_softmax(-1)).sum(-1).mean(),
    "other rows": lambda z, y, m: (
        flat(z[:, 1:], y[:, 1:]) - z[:, :-1].log_softmax(-1).mean(-1).mean()
    ),
    "two labels": lambda z, y, m: flat(z, y) + flat(z, y.flip(0)),
    "a bias after the softmax": lambda z, y, m: (
        -picked(z.log_softmax(-1) + CLASS_WEIGHTS, y).mean()
    ),
    "the softmax of minus the logits": lambda z, y, m: -picked((-z).log_softmax(-1), y).mean(),
    "weights by row": lambda z, y, m: (
        flat(z, y) - (z.log_softmax(-1) * m[..., None]).mean(-1).mean()
    ),
    "a mean over the positions": lambda z, y, m: (
        flat(z, y) + z.flatten(0, 1).mean(0).square().mean()
    ),
    "its own best class": lambda z, y, m: flat(z, z.argmax(-1)),
}


@pytest.mark.parametrize("name", NEED_THE_LOGITS)
def test_other_losses_are_left_alone(name):
    module = Head(NEED_THE_LOGITS[name])
    model = taut.from_torch(module, make_batch(), output_names=["loss"], exporter="torchscript")
    assert check_step(module, model, "loss")[1] == set()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("are_probabilities", [False, True])
def test_from_torch_keeps_the_smoothing(are_probabilities, reduction):
    class Loss(nn.Module):
        def forward(self, z, target):
            options = {"ignore_index": -100 if are_probabilities else 1, "reduction": reduction}
            return F.cross_entropy(z, target, CLASS_WEIGHTS[::220], label_smoothing=0.3, **options)

    torch.manual_seed(0)
    z = torch.randn(4, 5, 3)
    target = torch.randn_like(z).softmax(1) if are_probabilities else torch.randint(5, (4, 3))
    predictor = taut.Predictor(taut.from_torch(Loss(), (z, target)))
    actual = predictor.run({"z": z.numpy(), "target": target.numpy()})["output"]
    np.testing.assert_allclose(actual, Loss()(z, target), 1e-5)
