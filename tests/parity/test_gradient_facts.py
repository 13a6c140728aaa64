"""What changes a module's gradients but none of its results: from_torch keeps it, or refuses."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import taut
from following import assert_same_weights, torch_step

EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def check_step(module, example, x, exporter):
    model = taut.from_torch(module, example, input_names=["x"], exporter=exporter)
    output = module(x)
    np.testing.assert_allclose(
        taut.Predictor(model).run({"x": x})["output"], output.detach(), rtol=1e-5, atol=1e-6
    )
    target = torch.randn_like(output)
    trainer = taut.Trainer(model, taut.MeanSquaredError("output"), taut.SGD(lr=1))
    trainer.step({"x": x, "target": target})
    torch_step(torch.optim.SGD(module.parameters(), lr=1), functional.mse_loss(output, target))
    assert_same_weights(trainer, module, list(module.state_dict()))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None


class Sign(torch.autograd.Function):
    """The gradient passes only near zero."""

    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(ctx, inputs, _):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.masked_fill(ctx.saved_tensors[0].abs() > 0.5, 0)


class Gram(torch.autograd.Function):
    """Its backward is the true derivative."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x @ (x.T @ x)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return dy @ (x.T @ x) + x @ (x.T @ dy + dy.T @ x)


class Clips(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient.clamp(-9, 9))


def without_grad(h):
    with torch.no_grad():
        scale = h.T.abs().mean()
    return h * scale


def watched(h):
    if h.requires_grad:
        h.register_hook(lambda _: None)
    return h


sign = Sign.apply
STEPS = [
    without_grad,
    lambda h: h * h.detach(),
    lambda h: h * h.data,
    lambda h: Reversal.apply(h, 0.3),
    sign,
    Gram.apply,
    watched,
]


class Branches(nn.Module):
    """Each step has a layer of its own, so that a wrong weight names the step."""

    def __init__(self, *steps):
        super().__init__()
        self.layers, self.steps = nn.ModuleList(nn.Linear(4, 4) for _ in steps), steps

    def forward(self, x):
        pairs = zip(self.steps, self.layers, strict=True)
        return torch.cat([step(layer(x)) for step, layer in pairs], 1)


@EXPORTERS
def test_stopped_and_custom_gradients_hold(exporter):
    check_step(Branches(*STEPS), torch.zeros(2, 4), torch.randn(5, 4), exporter)


@EXPORTERS
def test_an_embedding_keeps_its_padding_and_scales_by_frequency(exporter):
    class Tables(nn.ModuleList):
        def forward(self, ids):
            return sum(table(ids) for table in self)

    options = [{"padding_idx": 1}, {"scale_grad_by_freq": True}]
    module = Tables(nn.Embedding(5, 4, **each) for each in [*options, options[0] | options[1]])
    check_step(module, torch.randint(5, (2, 3)), torch.randint(5, (4, 6)), exporter)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_parameters_inside_a_checkpoint_are_trained(is_reentrant):
    class Recomputes(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=is_reentrant)

    x = torch.randn(5, 4)
    check_step(Recomputes(nn.Linear(4, 4), nn.Linear(4, 4)).eval(), x, x, None)


def hooked(h):
    h.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return h


def clamped_unseen(h):
    h.data.clamp_(0, 1)
    return h


def with_masked_gradient():
    module = nn.Linear(4, 4)
    module.weight.register_hook(lambda gradient: gradient.tril())
    return module


def with_backward_hook():
    module = nn.Sequential(nn.Linear(4, 4))
    module[0].register_full_backward_hook(lambda _, given, __: given)
    return module


class Constrained(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.1)
        return super().forward(x)


class Counts(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


REFUSED = {
    "the backward of Clips": lambda: Branches(Clips.apply),
    r"a hook changes the gradient in hooked \(test_gradient_facts.py:": lambda: Branches(hooked),
    'a hook changes the gradient of "weight"': with_masked_gradient,
    '"0" has a backward hook': with_backward_hook,
    "clamped_unseen .* changes a tensor in place": lambda: Branches(clamped_unseen),
    'changes the parameter "weight"': lambda: Constrained(4, 4),
    'max_norm changes the rows of "weight"': lambda: nn.Embedding(5, 4, max_norm=0.1),
    "scale_grad_by_freq of the EmbeddingBag": lambda: nn.EmbeddingBag(
        5, 4, scale_grad_by_freq=True
    ),
    "averages over all batches": lambda: nn.BatchNorm1d(4, momentum=None),
    r"changes the buffers \['calls'\] in evaluation mode": Counts,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_no_export_can_hold_is_refused_and_the_module_is_left_alone(message):
    module = REFUSED[message]()
    before = copy.deepcopy(module.state_dict())
    has_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
    with pytest.raises(taut.UnsupportedError, match=f"{message}(.|\n)*hint: "):
        taut.from_torch(module, torch.randint(5, (3, 4)) if has_table else torch.randn(3, 4))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
