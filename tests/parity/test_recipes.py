"""Optimizers, clipping, schedules and losses against PyTorch's, on a small smooth problem."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import taut
from layered_models import noise, parse

WEIGHTS = {"a": noise(5, 7), "b": noise(7, 4)}
NET = parse(
    """net (float[N,T,5] x) => (float[N,T,4] y) {
      wide = MatMul(x, a)
      bent = Tanh(wide)
      y = MatMul(bent, b)
      p = Sigmoid(y)
    }""",
    **WEIGHTS,
)


class Twin:
    """The same net in PyTorch, in f64 so that it adds no rounding of its own."""

    def __init__(self):
        self.weights = {
            n: torch.tensor(np.float64(w), requires_grad=True) for n, w in WEIGHTS.items()
        }

    def __call__(self, batch):
        return torch.tanh(torch.tensor(batch["x"]).double() @ self.weights["a"]) @ self.weights["b"]


def batch_of(seed):
    labels = np.random.default_rng(seed).integers(4, size=(6, 3))
    labels[seed % 6, 1:] = -100
    target = (noise(6, 3, 4, seed=seed) + 1) / 2
    return {"x": noise(6, 3, 5, seed=seed), "target": target, "labels": labels}


def squared_error(y, batch):
    return functional.mse_loss(y, torch.tensor(batch["target"]).double())


def assert_match(trainer, twin, optimizer, criterion=squared_error, before=None, after=None):
    for step in range(50):
        batch = batch_of(step)
        optimizer.zero_grad()
        loss = criterion(twin(batch), batch)
        loss.backward()
        results = trainer.step(batch)
        if before:
            before(results)
        optimizer.step()
        if after:
            after()
        np.testing.assert_allclose(results["loss"], loss.item(), rtol=1e-4)
    for name, weight in twin.weights.items():
        np.testing.assert_allclose(trainer.weights[name], weight.detach(), rtol=1e-4, atol=1e-4)


ON_AND_OFF = [False, True]
GRIDS = {
    "SGD": {"momentum": [0, 0.9], "dampening": [0, 0.3], "nesterov": ON_AND_OFF},
    "Adam": {
        "betas": [(0.9, 0.999), (0.5, 0.8)],
        "eps": [1e-8, 1e-2],
        "amsgrad": ON_AND_OFF,
        "decoupled_weight_decay": ON_AND_OFF,
    },
    "AdamW": {"betas": [(0.9, 0.999), (0.0, 0.8)], "eps": [1e-8, 1e-2], "amsgrad": ON_AND_OFF},
    "Adamax": {"betas": [(0.9, 0.999), (0.5, 0.8)], "eps": [1e-8, 1e-2]},
    "Adagrad": {"lr_decay": [0, 0.1], "initial_accumulator_value": [0, 0.5], "eps": [1e-10, 1e-2]},
    "RMSprop": {"alpha": [0.99, 0.8], "eps": [1e-3], "momentum": [0, 0.5], "centered": ON_AND_OFF},
    "Adadelta": {"rho": [0.9, 0.5], "eps": [1e-6, 1e-2]},
}


def settings():
    for kind, own in GRIDS.items():
        yield kind, {}
        grid = own | {"lr": [0.01], "weight_decay": [0, 0.1], "maximize": ON_AND_OFF}
        for values in itertools.product(*grid.values()):
            options = dict(zip(grid, values, strict=True))
            if not options.get("nesterov") or (options["momentum"] and not options["dampening"]):
                yield kind, options


@pytest.mark.parametrize(("kind", "options"), list(settings()), ids=str)
def test_optimizers_match_torch_optim(kind, options):
    twin = Twin()
    trainer = taut.Trainer(NET, taut.MeanSquaredError("y"), getattr(taut, kind)(**options))
    assert_match(trainer, twin, getattr(torch.optim, kind)(twin.weights.values(), **options))


SCHEDULERS = torch.optim.lr_scheduler


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (taut.LRSchedule(warmup_steps=10), lambda o: SCHEDULERS.LinearLR(o, 0.1, total_iters=9)),
        (
            taut.LRSchedule("linear", total_steps=40, final_factor=0.2),
            lambda o: SCHEDULERS.LinearLR(o, 1, 0.2, 40),
        ),
        (taut.LRSchedule("cosine", total_steps=50), lambda o: SCHEDULERS.CosineAnnealingLR(o, 50)),
        (taut.LRSchedule("step", step_size=7, gamma=0.5), lambda o: SCHEDULERS.StepLR(o, 7, 0.5)),
    ],
    ids=["warm-up", "linear", "cosine", "step"],
)
def test_a_whole_recipe(schedule, scheduler):
    twin, own = Twin(), {"lr": 0.05, "betas": (0.5, 0.9), "weight_decay": 0}
    groups = [{"params": [twin.weights["a"]]}, {"params": [twin.weights["b"]], **own}]
    optimizer = torch.optim.AdamW(groups, lr=0.02, eps=1e-3, weight_decay=0.3)
    trainer = taut.Trainer(
        NET,
        taut.MeanSquaredError("y"),
        taut.AdamW(lr=0.02, eps=1e-3, weight_decay=0.3),
        groups={"b": own},
        lr_schedule=schedule,
        clip_norm=0.3,
        accumulate=3,
        loss_scale=1024,
    )

    def clip(results):
        norm = torch.nn.utils.clip_grad_norm_(twin.weights.values(), 0.3)
        np.testing.assert_allclose(results["gradient_norm"], norm, rtol=1e-4)

    assert_match(trainer, twin, optimizer, before=clip, after=scheduler(optimizer).step)


CLASS_WEIGHTS = [1, 0.25, 2, 3]


def entropy(shift=False, weight=None, **options):
    def criterion(y, batch):
        labels = torch.tensor(batch["labels"])
        y, labels = (y[:, :-1], labels[:, 1:]) if shift else (y, labels)
        weights = weight and torch.tensor(weight).double()
        return functional.cross_entropy(y.flatten(0, 1), labels.flatten(), weights, **options)

    return criterion


def on_targets(function, smoothing=0, **options):
    return lambda y, batch: function(
        y, torch.tensor(batch["target"]).double() * (1 - smoothing) + smoothing / 2, **options
    )


BINARY = functional.binary_cross_entropy_with_logits


@pytest.mark.parametrize(
    ("loss", "criterion"),
    [
        (taut.CrossEntropy("y", shift=True), entropy(shift=True)),
        (taut.CrossEntropy("y", label_smoothing=0.2), entropy(label_smoothing=0.2)),
        (taut.CrossEntropy("y", class_weights=CLASS_WEIGHTS), entropy(weight=CLASS_WEIGHTS)),
        (
            taut.CrossEntropy("y", class_weights=CLASS_WEIGHTS, label_smoothing=0.2, shift=True),
            entropy(True, CLASS_WEIGHTS, label_smoothing=0.2),
        ),
        (taut.L1("y"), on_targets(functional.l1_loss)),
        (taut.BinaryCrossEntropy("y"), on_targets(BINARY)),
        (taut.BinaryCrossEntropy("p", from_logits=False), on_targets(BINARY)),
        (
            taut.BinaryCrossEntropy("y", class_weights=CLASS_WEIGHTS, label_smoothing=0.2),
            on_targets(BINARY, 0.2, pos_weight=torch.tensor(CLASS_WEIGHTS)),
        ),
    ],
    ids=lambda x: type(x).__name__,
)
def test_losses(loss, criterion):
    twin = Twin()
    trainer = taut.Trainer(NET, loss, taut.SGD(lr=0.2), accumulate=2)
    assert_match(trainer, twin, torch.optim.SGD(twin.weights.values(), lr=0.2), criterion)
