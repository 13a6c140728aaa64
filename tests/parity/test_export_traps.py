"""What the exporters do to modules that the zoo lacks, and taut.from_torch as users call it."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import taut
from following import assert_follows, torch_step
from small_models import run_onnxruntime
from text_models import build

LOSS = taut.MeanSquaredError("output", "target")

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:test_export_traps", "ignore:Exporting a model while"
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def export(module, x, path, **flags):
    names = {"input_names": ["x"], "output_names": ["output"]}
    torch.onnx.export(copy.deepcopy(module), (x,), path, verbose=False, **names, **flags)
    return path


def check_follows(model, module, x, weight_decay=0.5):
    target = torch.randn_like(copy.deepcopy(module)(x))
    trainer = taut.Trainer(model, LOSS, taut.AdamW(lr=0.03, weight_decay=weight_decay))
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.03, weight_decay=weight_decay)
    expected = [torch_step(optimizer, nn.functional.mse_loss(module(x), target)) for _ in range(10)]
    assert_follows([trainer.step({"x": x, "target": target})["loss"] for _ in range(10)], expected)
    return trainer


class Twice(nn.Module):
    """One layer used twice, two adapters that start as zeros, and a learned scalar."""

    def __init__(self):
        super().__init__()
        self.shared, self.gain = nn.Linear(40, 40), nn.Parameter(torch.tensor(1.5))
        self.down = nn.ModuleList(nn.Linear(40, 4, bias=False) for _ in range(2))
        self.up = nn.ModuleList(nn.Linear(4, 40, bias=False) for _ in range(2))
        for layer in self.up:
            nn.init.zeros_(layer.weight)

    def forward(self, x):
        for down, up in zip(self.down, self.up, strict=True):
            x = torch.tanh(self.shared(x) + up(down(x)))
        return x * self.gain + 1.5


@pytest.mark.parametrize("dynamo", [True, False])
def test_what_was_one_weight_stays_one_and_what_were_two_stay_two(dynamo, tmp_path):
    module, x = Twice().eval(), torch.randn(2, 3, 40)
    check_follows(export(module, x, tmp_path / "m.onnx", dynamo=dynamo), module, x)


class GradientOnly(nn.Module):
    """Facts that change no prediction."""

    def __init__(self):
        super().__init__()
        self.embedding, self.fixed = nn.Embedding(5, 4, padding_idx=1), nn.Linear(4, 4)
        self.head, self.unused = nn.Linear(4, 5, bias=False), nn.Linear(2, 2)
        self.head.weight = self.embedding.weight
        self.fixed.requires_grad_(False)
        self.register_buffer("table", torch.randn(4))

    def forward(self, x):
        h = self.fixed(self.embedding(x)) + self.table
        return self.head(h + (h.round() - h).detach())


def test_from_torch_keeps_what_only_gradients_show(tmp_path):
    module, x = GradientOnly(), torch.tensor([[0, 1, 2], [1, 1, 4]])
    trainer = check_follows(taut.from_torch(module, x), module, x)
    assert trainer.parameters == ["embedding.weight"]

    trainer.save(tmp_path / "checkpoint.onnx")
    for resume in (True, False):
        again = taut.Trainer(tmp_path / "checkpoint.onnx", LOSS, resume=resume)
        assert again.parameters == ["embedding.weight"]
        torch.testing.assert_close(
            {name: torch.tensor(w) for name, w in again.weights.items()},
            dict(module.state_dict()),
            rtol=1e-3,
            atol=1e-4,
        )
    again.weights["head.weight"] = np.ones((5, 4))
    assert np.all(again.weights["embedding.weight"] == 1)
    without_alias = {name: w for name, w in trainer.weights.items() if name != "embedding.weight"}
    taut.save_tensors(tmp_path / "w.safetensors", without_alias)
    again.load_weights(tmp_path / "w.safetensors")
    np.testing.assert_array_equal(again.weights["embedding.weight"], trainer.weights["head.weight"])


class Detaches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        h = self.first(x)
        h = h + (h.round() - h).detach() + h * h.detach() + h.detach().softmax(-1)
        h = h + torch.cat([h.detach(), h], 1).mean(1, keepdim=True) + self.first.bias.detach()
        return h + torch.tensor(2.0) * self.second(h.detach())


def test_a_detach_that_the_optimiser_removed_stops_gradients_again(tmp_path):
    module, x = Detaches().eval(), torch.randn(2, 3, 4)
    check_follows(export(module, x, tmp_path / "m.onnx"), module, x)


class AttendsToItsCopy(nn.Linear):
    def forward(self, x):
        h = super().forward(x)
        return nn.functional.scaled_dot_product_attention(h, h.detach(), h)


def test_a_detach_that_cannot_be_placed_is_refused(tmp_path):
    path = export(AttendsToItsCopy(4, 4).eval(), torch.randn(2, 1, 3, 4), tmp_path / "m.onnx")
    with pytest.raises(taut.UnsupportedError, match=r"removed a detach\(\)(.|\n)*optimize=False"):
        taut.Trainer(path, LOSS)


def test_batch_norm_that_dynamo_exported_while_training_trains_and_exports(tmp_path):
    module, x = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4)), torch.randn(6, 3)
    trainer = check_follows(export(module, x, tmp_path / "m.onnx", optimize=False), module, x)
    trainer.save(tmp_path / "checkpoint.onnx")
    onnx.checker.check_model(tmp_path / "checkpoint.onnx", full_check=True)
    trainer.export(tmp_path / "tuned.onnx")
    assert not taut.inspect(tmp_path / "tuned.onnx").repairs
    output = run_onnxruntime(tmp_path / "tuned.onnx", {"x": x.numpy()})["output"]
    np.testing.assert_allclose(output, module.eval()(x).detach(), rtol=1e-3, atol=1e-3)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(4, 4)

    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(self.query(x), x, x, dropout_p=0.5)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_the_dropout_of_fused_attention_is_on_until_the_export(exporter, tmp_path):
    batch = {"x": torch.randn(2, 1, 8, 4), "target": torch.zeros(2, 1, 8, 4)}
    trainer = taut.Trainer(
        taut.from_torch(Attends(), batch["x"], exporter=exporter), LOSS, taut.SGD(lr=0)
    )
    assert trainer.step(batch)["loss"] != trainer.step(batch)["loss"]
    trainer.export(tmp_path / "tuned.onnx")
    tuned = taut.Trainer(tmp_path / "tuned.onnx", LOSS, taut.SGD(lr=0))
    np.testing.assert_allclose(tuned.step(batch)["loss"], trainer.evaluate(batch)["loss"], 1e-6)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(9, 4), nn.BatchNorm1d(4)

    def forward(self, ids, scale=1.0, *, shift):
        h = self.norm(self.embed(ids).mT) * scale + shift[:, None, None]
        return {"tokens": h, "cache": None, "pooled": (h.mean(2), h.amax(2))}


def test_from_torch_names_inputs_and_outputs_and_leaves_the_module_alone():
    module, example = (
        TwoHeads(),
        {"ids": torch.tensor([[1, 2, 3]]), "scale": 2.0, "shift": torch.ones(1)},
    )
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = taut.from_torch(module, example)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert torch.equal(torch.get_rng_state(), random_state)
    assert __file__.encode() not in model.to_bytes()

    assert [y.name for y in model.outputs] == ["tokens", "pooled_0", "pooled_1"]
    other = {"ids": torch.randint(9, (5, 7)), "shift": torch.randn(5)}
    expected = module.eval()(scale=2.0, **other)["tokens"].detach()
    np.testing.assert_allclose(taut.Predictor(model).run(other)["tokens"], expected, 1e-5, 1e-5)


class Branches(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else -super().forward(x)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_from_torch_names_an_open_axis_after_its_input(exporter):
    model = taut.from_torch(nn.Linear(4, 3), torch.ones(2, 4), input_names=["x"], exporter=exporter)
    assert model.inputs[0].shape == ["x_0", 4]


def test_from_torch_says_why_it_fails():
    with pytest.raises(
        taut.UnsupportedError, match="PyTorch cannot export the module:\n  dynamo: "
    ):
        taut.from_torch(Branches(2, 2), torch.ones(3, 2), exporter="dynamo")
    with pytest.raises(taut.InputError, match='no input "x" has the axes'):
        taut.from_torch(nn.Linear(2, 2), torch.ones(3, 2), dynamic_axes={"x": [0]})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_module_trains_as_it_would_in_f32(dtype, tmp_path):
    narrow = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 2)).to(
        dtype
    )
    x = torch.randn(5, 8).to(dtype)
    model = taut.from_torch(narrow, x, input_names=["x"])
    check_follows(model, narrow.float(), x.float()).export(tmp_path / "tuned.onnx")
    fed = x if dtype == torch.float16 else x.float()
    output = run_onnxruntime(tmp_path / "tuned.onnx", {"x": fed.numpy()})["output"]
    np.testing.assert_allclose(output, narrow(x.float()).detach(), atol=1e-2)


class Folds(nn.Module):
    """Parameters from which dynamo's optimiser computes something ahead."""

    def __init__(self):
        super().__init__()
        self.token, self.scale = nn.Parameter(torch.zeros(1, 1, 4)), nn.Parameter(torch.tensor(0.5))
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(torch.cat([self.token.expand(2, 1, 4), x], 1)) * self.scale.exp()


def test_what_is_left_of_folded_parameters_is_trained_in_their_place(tmp_path):
    path = export(Folds().eval(), torch.randn(2, 3, 4), tmp_path / "m.onnx")
    trainer = taut.Trainer(path, LOSS)
    assert sorted(trainer.weights[name].size for name in trainer.parameters) == [1, 4, 4, 16]
    assert len(taut.Trainer(path, LOSS, freeze=["token", "scale"]).parameters) == 2
    assert "computed ahead" in taut.inspect(path).warnings[0]


class Tokens(nn.Module):
    """What a vision transformer and Gemma's norms fold, from parameters that start as zeros."""

    def __init__(self):
        super().__init__()
        self.first, self.last = (nn.Parameter(torch.zeros(1, 1, 4)) for _ in range(2))
        self.gains = nn.ParameterList(torch.zeros(4) for _ in range(2))
        self.register_buffer("table", torch.rand(9, 4))
        self.layer, self.unused = nn.Linear(4, 4), nn.Linear(2, 2)

    def forward(self, x):
        h = torch.cat([self.first.expand(2, 1, 4), x, self.last.expand(2, 1, 4)], 1)
        h = self.layer(h * (1 + self.gains[0]) + self.table[:5].sqrt())
        return h * (1 + self.gains[1])


def test_tokens_and_gains_that_were_folded_and_merged_follow_the_module(tmp_path):
    module, x = Tokens().eval(), torch.randn(2, 3, 4)
    # Decay would pull 1 + gain towards 0, where the module pulls it towards 1.
    check_follows(export(module, x, tmp_path / "m.onnx"), module, x, weight_decay=0)


class Pools(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(torch.randn(2, 1, 3, 4))

    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(self.query, x, x)


def test_a_scale_that_comes_from_the_shape_of_a_parameter_is_not_trained(tmp_path):
    path = export(Pools().eval(), torch.randn(2, 1, 5, 4), tmp_path / "m.onnx")
    trainer = taut.Trainer(path, LOSS)
    assert [trainer.weights[name].size for name in trainer.parameters] == [24]


class Reciprocal(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = nn.Parameter(torch.rand(4) + 1)

    def forward(self, x):
        return x * self.p + 1 / self.p


def test_a_parameter_that_is_also_folded_into_a_constant_is_refused(tmp_path):
    path = export(Reciprocal().eval(), torch.randn(2, 4), tmp_path / "m.onnx")
    with pytest.raises(taut.UnsupportedError, match='would not follow them: "p"'):
        taut.Trainer(path, LOSS)


def test_attention_dropout_that_the_optimiser_removed_is_back(tmp_path):
    module, x = Attends(), torch.randn(2, 1, 8, 4)
    batch, path = {"x": x, "target": torch.zeros(2, 1, 8, 4)}, tmp_path / "m.onnx"
    trainer = taut.Trainer(export(module, x, path), LOSS, taut.SGD(lr=0))
    losses = [trainer.step(batch)["loss"] for _ in range(400)]
    expected = [module(x).square().mean().item() for _ in range(400)]
    assert abs(np.mean(losses) - np.mean(expected)) < 4 * np.std(expected) / np.sqrt(200)
    assert trainer.evaluate(batch)["loss"] < 0.8 * np.mean(expected)


class Buffers(nn.Module):
    """Buffers, which TorchScript writes just like parameters."""

    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(16.0), 100 ** -torch.linspace(0, 1, 4)).repeat(1, 2)
        tensors = {"centre": torch.randn(4), "spread": torch.rand(4) + 1e-3}
        tensors |= {"first": angles.cos(), "second": angles.sin(), "lower": torch.ones(6, 6).tril()}
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)
        self.layer, self.places = nn.Linear(4, 8), nn.Parameter(torch.randn(6, 8))

    def forward(self, x):
        h = self.layer((x - self.centre) / self.spread) + self.places
        h = h * self.first[:6] + h.flip(-1) * self.second[:6]
        return (h @ h.transpose(1, 2) * self.lower).tanh()


@pytest.mark.parametrize("dynamo", [True, False])
def test_scalers_rotary_tables_and_masks_are_not_trained(dynamo, tmp_path):
    module, x = Buffers().eval(), 0.1 * torch.randn(2, 6, 4)
    trainer = taut.Trainer(export(module, x, tmp_path / "m.onnx", dynamo=dynamo), LOSS)
    count = sum(trainer.weights[name].size for name in trainer.parameters)
    assert count == sum(p.numel() for p in module.parameters())


def test_layers_that_are_deep_copies_of_one_train_apart(tmp_path):
    layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4, bias=False))
    module, x = nn.Sequential(layer, copy.deepcopy(layer)).eval(), torch.randn(2, 3, 4)
    check_follows(export(module, x, tmp_path / "m.onnx", dynamo=False), module, x)


class Standardised(nn.Conv2d):
    """As timm's StdConv2d is."""

    def forward(self, x):
        rows = self.weight.reshape(1, self.out_channels, -1)
        kernel = nn.functional.batch_norm(rows, None, None, training=True, momentum=0.0)
        return nn.functional.conv2d(x, kernel.reshape_as(self.weight), self.bias)


@pytest.mark.filterwarnings("ignore:ONNX export mode")
def test_a_standardised_kernel_is_evaluated_as_it_was_trained(tmp_path):
    module, x = Standardised(3, 4, 2).eval(), torch.randn(2, 3, 4, 4)
    trainer = check_follows(export(module, x, tmp_path / "m.onnx", dynamo=False), module, x)
    batch = {"x": x, "target": module(x).detach()}
    assert trainer.evaluate(batch)["loss"] < 1e-6
    trainer.export(tmp_path / "tuned.onnx")
    output = run_onnxruntime(tmp_path / "tuned.onnx", {"x": x.numpy()})["output"]
    np.testing.assert_allclose(output, batch["target"], atol=1e-3)


class Translates(nn.Transformer):
    def forward(self, x):
        return super().forward(x, 2 * x)


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_new_transformer_of_pytorch_follows_its_module(dynamo, tmp_path):
    module, x = Translates(8, 2, 2, 2, 12, batch_first=True).eval(), torch.randn(2, 5, 8)
    trainer = check_follows(export(module, x, tmp_path / "m.onnx", dynamo=dynamo), module, x)
    count = sum(trainer.weights[name].size for name in trainer.parameters)
    assert count == sum(p.numel() for p in module.parameters())


def test_a_default_export_in_f16_trains_all_its_weights(tmp_path):
    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 2)).half().eval()
    x = torch.randn(2, 3, 8).half()
    check_follows(export(module, x, tmp_path / "m.onnx"), module.float(), x.float())


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(8, 4)

    def forward(self, x):
        return nn.functional.linear(self.encoder(x).tanh(), self.encoder.weight.t())


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("shape", [(3, 8), (2, 3, 8)])
def test_a_decoder_stays_tied_to_its_encoder(shape, dynamo, tmp_path):
    module, x = Autoencoder().eval(), torch.randn(shape)
    check_follows(export(module, x, tmp_path / "m.onnx", dynamo=dynamo), module, x)


class NumberedHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.head_1, self.head_2 = nn.Linear(4, 2, bias=False), nn.Linear(4, 2, bias=False)
        self.a, self.b = (nn.Parameter(torch.zeros(2, 4)) for _ in range(2))
        for head in (self.head_1, self.head_2):
            nn.init.zeros_(head.weight)

    def forward(self, x):
        return torch.cat([self.head_1(x), self.head_2(x), x @ self.a.T, x @ self.b.T], -1)


def test_numbered_layers_are_not_taken_for_calls_of_one(tmp_path):
    module, x = NumberedHeads().eval(), torch.randn(2, 3, 4)
    check_follows(export(module, x, tmp_path / "m.onnx", dynamo=False), module, x)


class Distils(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            lesson = self.teacher(x)
        return self.student(x) - lesson


def test_from_torch_freezes_what_autograd_does_not_reach():
    module, x = Distils(), torch.randn(3, 4)
    check_follows(taut.from_torch(module, x), module, x)


def test_tensors_inside_arguments_are_inputs_too():
    module, state = nn.LSTM(3, 4).eval(), (torch.randn(1, 2, 4), torch.randn(1, 2, 4))
    x = torch.randn(5, 2, 3)
    model = taut.from_torch(module, (x, (state[0] * 0, state[1] * 0)), dynamic_axes={})
    output = taut.Predictor(model).run({"input": x, "hx_0": state[0], "hx_1": state[1]})["output_0"]
    np.testing.assert_allclose(output, module(x, state)[0].detach(), 1e-5, 1e-6)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_on_the_border_has_the_gradient_of_pytorch(padding):
    image = torch.randn(1, 2, 3, 5)
    grid = nn.functional.affine_grid(torch.eye(2, 3)[None], (1, 2, 3, 5), True).requires_grad_()
    nn.functional.grid_sample(image, grid, "bilinear", padding, True).sum().backward()
    inputs = {"image": image.numpy(), "grid": grid.detach().numpy()}
    body = f"""y = GridSample<align_corners=1, padding_mode="{padding}">(image, grid)
               loss = ReduceSum<keepdims=0>(y)"""
    results = taut.Trainer(build(body, inputs, {}), fetch=["Gradient___grid"]).step(inputs)
    np.testing.assert_allclose(results["Gradient___grid"], grid.grad, 1e-5, 1e-5)


def test_an_argument_may_have_the_name_of_an_op():
    class Padded(torch.nn.Module):
        def forward(self, x, pad):
            return torch.nn.functional.pad(x, (1, 0)) * pad

    x, pad = torch.rand(2, 3), torch.rand(2, 4)
    model = taut.from_torch(Padded(), (x, pad), exporter="dynamo")
    actual = taut.Predictor(model).run({"x": x, "pad": pad})["output"]
    np.testing.assert_allclose(actual, Padded()(x, pad))
