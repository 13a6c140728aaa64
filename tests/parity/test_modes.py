"""Steps follow module.train(), and evaluation, predictions and exports follow module.eval()."""

import collections
import copy
import random
import warnings

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from torch.nn import functional

import taut
from command import run
from following import assert_same_weights, torch_step
from small_models import run_onnxruntime

EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
LOSS = taut.MeanSquaredError("output")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-5)


def with_weights_of(trainer, module):
    twin = copy.deepcopy(module)
    twin.load_state_dict({name: torch.tensor(w) for name, w in trainer.weights.items()})
    return twin.eval()


def check_evaluation(trainer, batch, name, expected, folder):
    """The trainer fetches `name`. Returns the export."""
    assert_near(trainer.evaluate(batch)[name], expected)
    trainer.save(folder / "checkpoint.onnx")
    trainer.export(folder / "tuned.onnx")
    onnx.checker.check_model(folder / "tuned.onnx", full_check=True)
    for file in ("checkpoint.onnx", "tuned.onnx"):
        assert_near(taut.Predictor(folder / file).run(batch)[name], expected)
    tuned = onnx.load(folder / "tuned.onnx")
    inputs = {x.name: batch[x.name].numpy() for x in tuned.graph.input}
    assert_near(run_onnxruntime(folder / "tuned.onnx", inputs)[name], expected)
    assert not [node for node in tuned.graph.node if node.op_type.startswith("Random")]
    return tuned


def wav2vec2():
    config = hf.Wav2Vec2Config(
        vocab_size=7,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        conv_dim=(8, 8),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    assert config.layerdrop > 0
    assert config.mask_time_prob > 0
    return hf.Wav2Vec2ForCTC(config), (300,)


def swin():
    config = hf.SwinConfig(
        image_size=8, patch_size=2, embed_dim=8, depths=[2], num_heads=[2], window_size=2
    )
    assert config.drop_path_rate > 0
    return hf.SwinForImageClassification(config), (3, 8, 8)


def convnext():
    # The rate is that of convnext_tiny. With the default scale, the blocks would hardly show.
    blocks = [torchvision.models.convnext.CNBlockConfig(8, None, 2)]
    module = torchvision.models.ConvNeXt(
        blocks, stochastic_depth_prob=0.1, layer_scale=1.0, num_classes=3
    )
    return module, (3, 8, 8)


@pytest.mark.parametrize("build", [wav2vec2, swin, convnext])
def test_a_model_with_its_default_randomness_trains_and_exports(build, tmp_path):
    module, shape = build()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    names = {"input_names": ["x"], "output_names": ["output"]}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        model = taut.from_torch(module.train(), torch.randn(2, *shape), **names)
        trainer = taut.Trainer(model, LOSS, taut.AdamW(lr=0.01), fetch=["output"])
    said = [str(each.message) for each in said if each.category is UserWarning]
    if build is wav2vec2:
        assert len(said) == 1
        assert said[0].endswith("Wav2Vec2Encoder.forward, Wav2Vec2Model._mask_hidden_states")
    else:
        assert not said
    parameters = {name for name, _ in module.named_parameters() if "masked_spec" not in name}
    assert set(trainer.parameters) == parameters

    def predict(module):
        result = module(x)
        return getattr(result, "logits", result)

    x = torch.randn(48, *shape)
    before = predict(with_weights_of(trainer, module)).detach()
    batch = {"x": x, "target": torch.ones_like(before)}
    assert abs(trainer.step(batch)["output"] - before.numpy()).max() > 1e-2
    trainer.steps([batch] * 10)
    after = predict(with_weights_of(trainer, module))
    assert (after - 1).square().mean() < 0.7 * (before - 1).square().mean()
    check_evaluation(trainer, batch, "output", after, tmp_path)


Results = collections.namedtuple("Results", ["aux", "output"])


class Moody(nn.Module):
    """It differs between the modes in every way but by chance, so that PyTorch can check a step."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(3)
        self.last, self.side = nn.Linear(6, 2), nn.Linear(6, 2)

    def forward(self, x, hint):
        h = self.norm(self.first(x))
        if self.training:
            h = h[:, 1:] + hint[:, None]
        y = self.last(h.tanh()).mean(1)
        return Results(self.side(h).mean(1), y) if self.training else y.softmax(-1)


@pytest.fixture(scope="module", params=["dynamo", "torchscript"])
def moody(request, tmp_path_factory):
    torch.manual_seed(0)
    module, path = Moody(), tmp_path_factory.mktemp("moody") / "model.onnx"
    batch = {"x": torch.randn(6, 3, 4), "hint": torch.randn(6, 6), "target": torch.randn(6, 2)}
    example = batch["x"][:2], batch["hint"][:2]
    taut.from_torch(module, example, exporter=request.param).save(path)
    return module, path, batch


def outputs_of(module, batch):
    return module(batch["x"], batch["hint"])


@pytest.mark.parametrize("options", [{}, {"memory": "64MiB"}, {"mode": "train"}])
def test_each_mode_runs_its_own_branches_on_the_same_weights(moody, options, tmp_path):
    module, path, batch = copy.deepcopy(moody)
    trainer = taut.Trainer(path, LOSS, taut.SGD(lr=0.1), fetch=["output", "aux"], **options)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    for _ in range(2):
        expected = outputs_of(module, batch)
        assert_near(trainer.step(batch)["aux"], expected.aux)
        torch_step(optimizer, functional.mse_loss(expected.output, batch["target"]))
        trainer.save(tmp_path / "step.onnx")
        trainer = taut.Trainer(
            tmp_path / "step.onnx", LOSS, taut.SGD(lr=0.1), fetch=["output", "aux"], **options
        )
    assert_same_weights(trainer, module, [*trainer.parameters, "norm.running_var"])

    tuned = check_evaluation(trainer, batch, "output", outputs_of(module.eval(), batch), tmp_path)
    assert [x.name for x in (*tuned.graph.input, *tuned.graph.output)] == ["x", "output"]
    assert not [x for x in tuned.graph.initializer if x.name.startswith("side")]
    assert "If" not in [node.op_type for node in tuned.graph.node]


def test_the_option_mode_chooses_the_branches(moody):
    module, path, batch = copy.deepcopy(moody)
    evaluated = outputs_of(module.eval(), batch)
    assert_near(
        taut.Trainer(path, LOSS, mode="eval", fetch=["output"]).step(batch)["output"], evaluated
    )
    assert list(taut.Predictor(path).run({"x": batch["x"]})) == ["output"]
    expected = outputs_of(module.train(), batch)
    assert_near(taut.Predictor(path, mode="train").run(batch)["aux"], expected.aux)
    inputs = {name: batch[name].numpy() for name in ("x", "hint")}
    onnx.checker.check_model(path, full_check=True)
    assert run_onnxruntime(path, inputs)["output"].shape == (6, 2)


def test_both_modes_survive_adapters_and_accumulation(moody, tmp_path):
    module, path, batch = moody
    lora = taut.LoRA(rank=2, targets=["first*", "last*"])
    trainer = taut.Trainer(path, LOSS, taut.SGD(lr=0.5), lora=lora, accumulate=2, fetch=["output"])
    trainer.steps([batch] * 3)
    trainer.export(tmp_path / "merged.onnx")
    twin = copy.deepcopy(module).eval()
    merged = onnx.load(tmp_path / "merged.onnx").graph.initializer
    weights = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in merged}
    twin.load_state_dict(weights, strict=False)
    assert not torch.equal(twin.first.weight, module.first.weight)
    check_evaluation(trainer, batch, "output", outputs_of(twin, batch), tmp_path)


def test_both_modes_survive_a_new_head_and_the_command(moody, tmp_path):
    module, path, batch = copy.deepcopy(moody)
    head = taut.LinearHead("output", classes=3, output="logits")
    trainer = taut.Trainer(path, taut.CrossEntropy("logits"), head=head, fetch=["output", "logits"])
    batch["labels"] = torch.randint(3, (6,))
    assert_near(trainer.step(batch)["output"], outputs_of(module, batch).output)
    weights = {name: torch.tensor(w) for name, w in trainer.weights.items()}
    module.load_state_dict(weights, strict=False)
    expected = outputs_of(module.eval(), batch) @ weights["head.weight"].T + weights["head.bias"]
    check_evaluation(trainer, batch, "logits", expected, tmp_path)

    np.savez(tmp_path / "data.npz", **{name: batch[name] for name in ("x", "hint", "target")})
    data, tuned = tmp_path / "data.npz", tmp_path / "by_command.onnx"
    run(f"train {path} --data {data} --loss mse --prediction output --batch-size 3 -o {tuned}")
    initializers = onnx.load(tuned).graph.initializer
    weights = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in initializers}
    module.load_state_dict(weights, strict=False)
    assert_near(taut.Predictor(tuned).run(batch)["output"], outputs_of(module, batch))
    run(f"run {path} --data {data} -o {tmp_path}/y.npz")
    assert list(np.load(tmp_path / "y.npz")) == ["output"]


def test_the_modes_may_have_no_output_in_common(tmp_path):
    class Detects(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return {"loss": y.square().mean()} if self.training else {"found": (y > 0).nonzero()}

    module, batch = Detects(4, 4), {"x": torch.randn(6, 4)}
    trainer = taut.Trainer(taut.from_torch(module, batch["x"]), optimizer=taut.SGD(lr=0.1))
    history = trainer.fit(batch, batch_size=6, validation=batch, progress=False)
    twin = with_weights_of(trainer, module)
    assert_near(history[0].validation_loss, twin.train()(batch["x"])["loss"])
    trainer.export(tmp_path / "tuned.onnx")
    results = taut.Predictor(tmp_path / "tuned.onnx", mode=None).run(batch)
    assert list(results) == ["found"]
    assert_near(results["found"], twin.eval()(batch["x"])["found"])


@pytest.mark.parametrize("dynamo", [True, False])
def test_added_noise_is_off_even_if_nothing_else_shows_training(dynamo, tmp_path):
    noise = Noise(lambda x: x + 0.1 * torch.randn_like(x))
    module, x = nn.Sequential(nn.Linear(4, 4), noise, nn.Linear(4, 2)), torch.randn(3, 4)
    mode = {} if dynamo else {"training": torch.onnx.TrainingMode.TRAINING}
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        module, (x,), path, input_names=["x"], output_names=["y"], dynamo=dynamo, **mode
    )
    expected = module.eval()(x).detach()
    np.testing.assert_allclose(taut.Predictor(path).run({"x": x})["y"], expected, atol=1e-5)


class Noise(nn.Module):
    def __init__(self, disturb):
        super().__init__()
        self.disturb = disturb

    def forward(self, x):
        return self.disturb(x) if self.training else x


class SideBySide(nn.ModuleList):
    def forward(self, x):
        first, *others = self
        return torch.stack([layer(first(x)) for layer in others], 1)


@EXPORTERS
def test_every_regulariser_is_on_in_steps_and_off_in_evaluation(exporter, tmp_path):
    noises = [
        lambda x: x * torch.empty_like(x).uniform_(0.5, 1.5),
        lambda x: x + torch.empty_like(x).normal_(0, 0.5) + torch.normal(0, 0.5, x.shape),
        lambda x: torch.distributions.Normal(x, x.abs() + 0.1).rsample(),
        lambda x: x.masked_fill(torch.rand_like(x) < 0.2, 3.0),
        lambda x: x[torch.randperm(x.shape[0])],
    ]
    layers = [timm.layers.DropPath(0.3), nn.Dropout1d(0.3), nn.AlphaDropout(0.3), nn.RReLU()]
    module = SideBySide([nn.Linear(4, 4), *layers, *map(Noise, noises)])
    x = torch.randn(4000, 3, 4)
    model = taut.from_torch(module, x[:2], exporter=exporter)
    trainer = taut.Trainer(model, LOSS, taut.SGD(lr=0), fetch=["output"])
    batch = {"x": x, "target": torch.zeros(len(x), len(module) - 1, 3, 4)}
    first, second = (torch.tensor(trainer.step(batch)["output"]) for _ in range(2))
    # Two steps differ from each other as much as two runs of the module do.
    spread, expected = (z.std((0, 2, 3)) for z in (first - second, module(x) - module(x)))
    np.testing.assert_allclose(spread, expected.detach(), rtol=0.1)
    np.testing.assert_allclose(first.mean((0, 2, 3)), module(x).mean((0, 2, 3)).detach(), atol=0.03)
    check_evaluation(trainer, batch, "output", module.eval()(x), tmp_path)


@EXPORTERS
def test_what_the_module_draws_in_evaluation_stays(exporter, tmp_path):
    class Samples(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return torch.stack([y + 0.1 * torch.randn_like(y), functional.dropout(y, 0.5)], 1)

    x = torch.randn(16, 4)
    model = taut.from_torch(Samples(4, 4), x, exporter=exporter)
    taut.Trainer(model, LOSS).export(tmp_path / "tuned.onnx")
    for predictor in map(taut.Predictor, (model, tmp_path / "tuned.onnx")):
        first, second = (predictor.run({"x": x})["output"] for _ in range(2))
        assert (first != second).any(axis=(0, 2)).all()


class Skips(nn.Module):
    """LayerDrop, beside something else that depends on the mode."""

    def __init__(self, draw, draws_first=False):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.draw, self.draws_first, self.generator = draw, draws_first, np.random.default_rng(0)

    def forward(self, x):
        for layer in self.layers:
            number = self.draw(self) if self.draws_first else None
            if self.training and (number or self.draw(self)) < 0.5:
                continue
            x = x + layer(x)
        return 2 * x if self.training else x


DRAWS = {
    "torch": lambda _: torch.rand([]),
    "item": lambda _: (2 * torch.rand(1)).item() / 2,
    "beta": lambda _: torch.distributions.Beta(1.0, 1.0).sample(),
    "python": lambda _: random.random(),
    "numpy": lambda _: np.random.uniform(),
    "own generator": lambda module: module.generator.random(),
    "new generator": lambda _: np.random.default_rng().random(),
}


@pytest.mark.parametrize(("draw", "draws_first"), [*((x, False) for x in DRAWS), ("numpy", True)])
def test_an_untraceable_draw_is_left_out_of_training_and_that_is_said(draw, draws_first):
    module, x = Skips(DRAWS[draw], draws_first), torch.randn(3, 4)
    states = random.getstate(), np.random.get_state()[2]
    with pytest.warns(UserWarning, match="training leaves out those of Skips.forward$"):
        model = taut.from_torch(module, x, exporter="torchscript" if draw != "torch" else None)
    assert (random.getstate(), np.random.get_state()[2]) == states
    assert module.training
    expected = module.eval()(x)
    assert_near(taut.Predictor(model).run({"x": x})["output"], expected)
    # Only a draw that is made in both modes takes the rest of its module's training mode along.
    in_training = taut.Predictor(model, mode="train").run({"x": x})["output"]
    assert_near(in_training, expected if draws_first else 2 * expected)


def test_a_draw_may_come_before_a_test_of_the_mode_that_is_seldom_reached():
    class Rarely(nn.Linear):
        def forward(self, x):
            return x if random.random() < 1e-9 and self.training else super().forward(x)

    with pytest.warns(UserWarning, match="Rarely.forward$"):
        taut.from_torch(Rarely(4, 4), torch.randn(3, 4), exporter="torchscript")


class Applies(nn.Linear):
    def __init__(self, step):
        super().__init__(4, 4)
        self.step = step

    def forward(self, x):
        return self.step(super().forward(x))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda y: y * random.random(), "other results each time"),
        (lambda y: y if random.random() < 1 else -y, "Applies draws random numbers in evaluation"),
        (lambda y: y if torch.rand([]) < 1 else -y, r"test_modes.py:\d+\) draws random numbers"),
        (lambda y: y if y.sum() > 0 else -y, r"test_modes.py:\d+\) reads a tensor's values"),
    ],
)
def test_a_choice_that_an_export_would_fix_is_refused(step, message):
    with pytest.raises(taut.UnsupportedError, match=f"{message}(.|\n)*hint"):
        taut.from_torch(Applies(step), torch.randn(3, 4))


def test_torch_cond_keeps_both_branches():
    class Chooses(nn.ModuleList):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self[0](x), lambda x: self[1](x), (x,))

    module = Chooses([nn.Linear(4, 4), nn.Linear(4, 4)])
    model = taut.from_torch(module, torch.randn(3, 4))
    assert len(taut.Trainer(model, LOSS).parameters) == 4
    predictor = taut.Predictor(model)
    for x in (torch.full((3, 4), 9.0), torch.full((3, 4), -9.0)):
        assert_near(predictor.run({"x": x})["output"], module(x))


def test_the_fallback_closes_an_axis_whose_size_it_fixed():
    def unrolled(y):
        if torch.compiler.is_exporting():
            raise NotImplementedError
        return sum(y[:, i] for i in range(y.shape[1]))

    model = taut.from_torch(Applies(unrolled), torch.randn(2, 3, 4), dynamic_axes={"x": [0, 1]})
    assert model.inputs[0].shape == ["x_0", 3, 4]


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.count += 1
            self.centre = 0.5 * self.centre + 0.5 * x.detach().mean((0, 1))
        return x - self.centre / (self.count + 1)


@pytest.mark.parametrize("has_head", [False, True])
def test_buffers_that_the_module_updates_follow_it(has_head, tmp_path):
    module = nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        Averages(),
        nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
        Averages(),
    )
    x, target = 1 + torch.randn(6, 3, 4), torch.randn(6, 3, 4)
    model = taut.from_torch(module, torch.zeros(2, 3, 4), input_names=["x"])
    head = taut.LinearHead("output", classes=2, output="logits") if has_head else None
    parts = 2 if has_head else 1
    trainer = taut.Trainer(
        model, LOSS, taut.SGD(lr=0.3), head=head, accumulate=parts, fetch=["output"]
    )
    optimizer = torch.optim.SGD(module.parameters(), lr=0.3)
    batch = {"x": x, "target": target}
    for _ in range(3):
        trainer.step(batch)
        trainer.evaluate(batch)
        outputs = torch.cat([module(part) for part in x.chunk(parts)])
        torch_step(optimizer, functional.mse_loss(outputs, target))
    assert_same_weights(trainer, module, [x for x in module.state_dict() if "batches" not in x])
    if not has_head:
        check_evaluation(trainer, batch, "output", module.eval()(x), tmp_path)


class Merges(nn.Linear):
    """Like loralib's layers, it adds its adapter to its weight in eval()."""

    def __init__(self):
        super().__init__(4, 4)
        self.delta, self.is_merged = nn.Parameter(torch.randn(4, 4)), False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -self.delta.data if mode else self.delta.data
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x @ self.delta.T)


def check_tuned_evaluation(module, x, folder, **options):
    """After some steps, evaluation gives what the module gives with the new weights."""
    twin = copy.deepcopy(module)
    model = taut.from_torch(module, x, input_names=["x"], output_names=["output"], **options)
    assert all(each.training for each in module.modules())
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    trainer = taut.Trainer(model, LOSS, taut.SGD(lr=0.5), fetch=["output"])
    batch = {"x": x, "target": torch.randn_like(x)}
    trainer.steps([batch] * 3)
    check_evaluation(trainer, batch, "output", with_weights_of(trainer, twin)(x), folder)


def test_an_adapter_that_starts_at_zero_and_merges_in_eval_is_exported(tmp_path):
    module = Merges()
    nn.init.zeros_(module.delta)
    check_tuned_evaluation(module, torch.randn(3, 4), tmp_path)


class CachesWhenRun(nn.Linear):
    cache = None

    def train(self, mode=True):
        self.cache = None
        return super().train(mode)

    def forward(self, x):
        if self.training:
            return x @ self.weight.tanh()
        if self.cache is None:
            self.cache = self.weight.tanh()
        return x @ self.cache


class CachesInEval(CachesWhenRun):
    @torch.no_grad()
    def train(self, mode=True):
        super().train(mode)
        self.cache = None if mode else self.weight.tanh()
        return self


@EXPORTERS
@pytest.mark.parametrize("kind", [CachesWhenRun, CachesInEval])
def test_a_table_that_evaluation_caches_follows_its_parameter(kind, exporter, tmp_path):
    check_tuned_evaluation(kind(4, 4, bias=False), torch.randn(3, 4), tmp_path, exporter=exporter)


class Rescales(nn.Linear):
    """Like RWKV, it halves its weight in the first run after eval(), and makes up for that."""

    is_halved, amends = False, 2

    def forward(self, x):
        if self.is_halved == self.training:
            self.weight.data *= 2 if self.training else 0.5
            self.is_halved = not self.training
        return super().forward(self.amends * x if self.is_halved else x)


@EXPORTERS
def test_a_module_may_rewrite_its_weights_for_evaluation(exporter, tmp_path):
    module = nn.Sequential(Rescales(4, 4), Noise(lambda x: 2 * x), Rescales(4, 4))
    check_tuned_evaluation(module, 0.1 * torch.randn(3, 4), tmp_path, exporter=exporter)


def test_weights_that_are_rewritten_for_other_results_are_refused():
    module, x = Rescales(4, 4), torch.randn(3, 4)
    module.amends = 1
    with pytest.raises(taut.UnsupportedError, match=r"changes the parameter(.|\n)*run the module"):
        taut.from_torch(module, x)
    expected = module.eval()(x)
    assert_near(taut.Predictor(taut.from_torch(module, x)).run({"x": x})["output"], expected)


class Scales(nn.Linear):
    """It has a mode of its own, and changes its input in place."""

    factor = 2

    def train(self, mode=True):
        self.factor = 2 if mode else 3
        return super().train(mode)

    def forward(self, x):
        return super().forward(x.mul_(self.factor)).topk(2).values


@pytest.mark.parametrize("build", [Merges, lambda: Scales(4, 4)])
def test_a_module_may_have_a_train_method_of_its_own(build):
    module, x = build(), torch.randn(3, 4)
    example = x.clone()
    model = taut.from_torch(module, example)
    assert torch.equal(example, x)
    assert_near(taut.Predictor(model, mode="train").run({"x": x})["output"], module(x.clone()))
    assert_near(taut.Predictor(model).run({"x": x})["output"], module.eval()(x.clone()))


def test_a_plain_model_gets_no_switch():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    module[1].eval()
    graph = onnx.load_from_string(taut.from_torch(module, torch.randn(3, 4)).to_bytes()).graph
    ops = [node.op_type for node in graph.node]
    assert (ops.count("Gemm"), ops.count("BatchNormalization"), ops.count("If")) == (2, 1, 0)
    assert [each.training for each in module] == [True, False, True, True]


def export_plainly(module, x, path, dynamo, **flags):
    if not dynamo and module.training:
        flags |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    names = {"input_names": ["x"], "output_names": ["output"], "verbose": False}
    torch.onnx.export(copy.deepcopy(module), (x,), path, dynamo=dynamo, **names, **flags)
    return path


@pytest.mark.parametrize("way", ["torchscript", "dynamo", "unoptimised"])
def test_the_regularisers_of_a_plain_file_are_off_in_evaluation(way, tmp_path):
    layers = [
        timm.layers.DropPath(0.3),
        timm.layers.DropPath(0.3, scale_by_keep=False),
        torchvision.ops.StochasticDepth(0.3, "row"),
        hf.models.swin.modeling_swin.SwinDropPath(0.3),
        Noise(lambda x: x + 0.1 * torch.randn_like(x)),
    ]
    # Each exporter fails on the other's.
    if way == "torchscript":
        layers += [nn.RReLU(), nn.InstanceNorm1d(3, affine=True, track_running_stats=True)]
    else:
        layers += [nn.Dropout1d(0.3), nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)]
    module, x = nn.Sequential(nn.Linear(4, 4), *layers), torch.randn(8, 3, 4)
    flags = {"optimize": False} if way == "unoptimised" else {}
    path = export_plainly(module, x, tmp_path / "m.onnx", way != "torchscript", **flags)
    trainer = taut.Trainer(path, LOSS, taut.SGD(lr=0.01), fetch=["output"])
    batch = {"x": x, "target": x}
    trainer.step(batch)
    weights = {name: torch.tensor(w) for name, w in trainer.weights.items()}
    if way == "dynamo":  # Its optimiser renames the weight.
        weights["0.weight"] = next(w.T for w in weights.values() if w.ndim == 2)
    module.load_state_dict(weights, strict=False)
    check_evaluation(trainer, batch, "output", module.eval()(x), tmp_path)


def test_instance_norm_in_a_plain_file_keeps_its_statistics_or_is_refused(tmp_path):
    module = nn.Sequential(nn.Linear(4, 4), nn.InstanceNorm1d(3, track_running_stats=True))
    x = 2 + torch.randn(5, 3, 4)
    trainer = taut.Trainer(export_plainly(module, x, tmp_path / "a.onnx", False), LOSS)
    names = ["1.running_mean", "1.running_var"]
    module.load_state_dict({x: torch.tensor(trainer.weights[x]) for x in names}, strict=False)
    trainer.step({"x": x, "target": x})
    module(x)
    assert_same_weights(trainer, module, names)

    path = export_plainly(module, x, tmp_path / "b.onnx", True, optimize=False)
    with pytest.raises(taut.UnsupportedError, match=r"running statistics(.|\n)*from_torch"):
        taut.Trainer(path, LOSS).step({"x": x, "target": x})
    assert_near(taut.Predictor(path, mode="train").run({"x": x})["output"], module(x))
