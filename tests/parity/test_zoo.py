"""Real architectures, as each exporter writes them, against the modules they came from."""

import copy
import warnings

import numpy as np
import pytest
import torch

import taut
import zoo
from following import assert_follows, torch_step

LOSS = taut.MeanSquaredError("logits", "target")
EXPORTS = [(n, r) for n in zoo.MODELS for r in zoo.RECIPES if (n, r) not in zoo.KNOWN_FAILURES]

# The files that have other parameters than their modules, with the start of what `inspect` says.
FOLDED, COMPUTED = "BatchNorm was folded", "these were computed ahead"
REWRITTEN = {
    **{
        (name, recipe): FOLDED
        for name in ("resnet", "mobilenetv3", "unet")
        for recipe in ("dynamo", "legacy")
    },
    ("wav2vec2", "dynamo"): COMPUTED,  # Weight norm's two tensors have become one.
}


def as_arrays(tensors):
    return {name: x.numpy() for name, x in tensors.items()}


def with_target(module, inputs):
    shape = copy.deepcopy(module)(*inputs.values()).shape
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def torch_loss(module, inputs, target):
    return torch.nn.functional.mse_loss(module(*inputs.values()), target)


def assert_near(actual, expected, scale, name=""):
    """Relative to the largest number around, since some models' numbers are all tiny."""
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * scale, err_msg=name)


def trainer_and_warnings(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return taut.Trainer(*arguments, **options), [str(each.message) for each in caught]


def assert_same_gradients(path, module, inputs):
    """Of every parameter, under whichever of its names the file has."""
    target = with_target(module, inputs)
    in_f64 = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    torch_loss(module.double(), in_f64, target.double()).backward()
    parameters = dict(module.named_parameters(remove_duplicate=False))
    trained = taut.Trainer(path, LOSS).parameters
    assert len({id(parameters[name]) for name in trained}) == len(trained)
    used = {id(p) for p in parameters.values() if p.grad is not None}
    names = [name for name in trained if id(parameters[name]) in used]
    assert len(names) == len(used)

    fetch = [f"Gradient___{name}" for name in names]
    trainer, messages = trainer_and_warnings(path, LOSS, fetch=fetch)
    assert not messages
    results = trainer.step(as_arrays(inputs | {"target": target}))
    largest = max(parameters[name].grad.abs().max().item() for name in names)
    for name in names:
        expected = parameters[name].grad
        scale = expected.abs().max().item()
        if scale < 1e-13 * largest:  # Zero but for rounding, as that of a key's bias is.
            scale = 1e-2 * largest
        assert_near(results[f"Gradient___{name}"], expected, scale, name)


@pytest.mark.parametrize(("name", "recipe"), EXPORTS)
def test_every_export_runs_and_trains_at_two_batch_sizes(name, recipe):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    predictor, (trainer, _) = taut.Predictor(path), trainer_and_warnings(path, LOSS)
    if recipe == "legacy_train":  # That exporter has advanced the running statistics.
        state = case.module.state_dict()
        running = {k: torch.tensor(x) for k, x in trainer.weights.items() if ".running_" in k}
        case.module.load_state_dict(state | running)
    for batch in (3, 2):
        inputs = {key: x[-batch:] for key, x in case.inputs.items()}
        expected = case.module.eval()(*inputs.values()).detach().numpy()
        logits = predictor.run(as_arrays(inputs))["logits"]
        assert logits.shape == expected.shape
        # Stochastic depth has no switch, so such a file has no evaluation mode.
        if not (name == "convnext" and recipe.endswith("train")):
            assert_near(logits, expected, np.abs(expected).max())
        samples = as_arrays(inputs) | {"target": expected + 1}
        assert np.isfinite(trainer.step(samples)["loss"])
        for plan in (trainer.plan(samples), predictor.plan(samples)):
            assert plan.arena_bytes <= 1.02 * plan.lower_bound_bytes


@pytest.mark.parametrize("jitter", [False, True], ids=["fresh", "jitter"])
@pytest.mark.parametrize("recipe", ["dynamo_keep", "legacy_keep"])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_keep_recipes_give_every_gradient(name, recipe, jitter):
    case = zoo.build_case(name, jitter)
    assert_same_gradients(zoo.exported(name, recipe, jitter), case.module.eval(), case.inputs)


@pytest.mark.parametrize("name", ["resnet", "unet"])
def test_a_training_export_gives_the_gradients_through_batch_statistics(name):
    case = zoo.build_case(name, jitter=True)
    assert_same_gradients(
        zoo.exported(name, "legacy_train", True), case.module.train(), case.inputs
    )


@pytest.mark.parametrize("jitter", [False, True], ids=["fresh", "jitter"])
@pytest.mark.parametrize("recipe", ["dynamo", "legacy"])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_default_export_follows_pytorch(name, recipe, jitter):
    settings = {"lr": 3e-3, "weight_decay": 1.0}  # Decay would show a constant that is trained.
    path = zoo.exported(name, recipe, jitter)
    trainer, messages = trainer_and_warnings(path, LOSS, taut.AdamW(**settings))
    assert not messages
    if (name, recipe) in REWRITTEN:
        assert taut.inspect(path).warnings[0].startswith(REWRITTEN[name, recipe])
        return

    case = zoo.build_case(name, jitter)
    module, target = case.module.eval(), with_target(case.module, case.inputs)
    if jitter:  # With noise in it, Whisper's frozen table of positions looks like a learned one.
        module.requires_grad_(True)
    count = sum(trainer.weights[each].size for each in trainer.parameters)
    assert count == sum(p.numel() for p in module.parameters() if p.requires_grad)
    optimizer = torch.optim.AdamW(module.parameters(), **settings)
    expected = [torch_step(optimizer, torch_loss(module, case.inputs, target)) for _ in range(10)]
    batch = as_arrays(case.inputs | {"target": target})
    assert_follows([trainer.step(batch)["loss"] for _ in range(10)], expected)


@pytest.mark.parametrize("recipe", ["dynamo", "legacy", "legacy_train"])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5", "vit", "wav2vec2", "whisper"])
def test_all_attention_is_tiled(name, recipe):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    trainer, _ = trainer_and_warnings(path, LOSS, profile=True)
    trainer.step(as_arrays(case.inputs | {"target": with_target(case.module, case.inputs)}))
    kinds = {kernel.name.split()[0] for kernel in trainer.profile().kernels}
    assert "attention" in kinds
    assert not any("softmax" in kind for kind in kinds)


@pytest.mark.parametrize("recipe", zoo.RECIPES)
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_left_padding_gives_finite_gradients(name, recipe):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    inputs = case.inputs | {"attention_mask": case.inputs["attention_mask"].flip(1)}
    fetch = [f"Gradient___{each}" for each in taut.Trainer(path, LOSS).parameters]
    batch = as_arrays(inputs | {"target": with_target(case.module, inputs)})
    results = taut.Trainer(path, LOSS, fetch=fetch).step(batch)
    assert all(np.isfinite(results[each]).all() and results[each].any() for each in fetch)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_from_torch_trains_like_the_module_and_loads_back(name, exporter):
    is_training = name in ("resnet", "unet")  # The others would draw random numbers.
    case, twin = zoo.build_case(name), zoo.build_case(name).module.train(is_training)
    module, inputs = case.module.train(is_training), case.inputs
    names = {"input_names": list(inputs), "output_names": ["logits"]}
    model = taut.from_torch(module, tuple(inputs.values()), exporter=exporter, **names)
    trainer, messages = trainer_and_warnings(model, LOSS, taut.SGD(lr=0.1, weight_decay=0.1))
    assert not messages

    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1, weight_decay=0.1)
    for batch in (3, 2):
        part = {key: x[-batch:] for key, x in inputs.items()}
        target = with_target(twin, part)
        torch_step(optimizer, torch_loss(twin, part, target))
        trainer.step(as_arrays(part | {"target": target}))
    module.load_state_dict({key: torch.tensor(x) for key, x in trainer.weights.items()})
    for key, expected in twin.state_dict().items():
        if not key.endswith("num_batches_tracked"):
            torch.testing.assert_close(module.state_dict()[key], expected, rtol=1e-4, atol=1e-5)


SPELLED_OUT = {"erf", "sqrt"}
COARSE_OPS = {
    "bert": {"gelu", "layer_norm"},
    "gpt2": {"gelu_tanh", "layer_norm"},
    "llama": {"rms_norm"},
    "t5": {"rms_norm"},
    "vit": {"gelu", "layer_norm"},
    "whisper": {"gelu", "layer_norm"},
    "lstm": {"recurrence"},
    "gru": {"recurrence"},
}


@pytest.mark.parametrize("recipe", ["dynamo", "legacy"])
@pytest.mark.parametrize("name", COARSE_OPS)
def test_activations_norms_and_cells_are_recognised(name, recipe, ops_after):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    ops = set(
        ops_after("fuse_epilogues", lambda: taut.Predictor(path).plan(as_arrays(case.inputs)))
    )
    assert COARSE_OPS[name] | {"fused"} <= ops
    assert not ops & SPELLED_OUT


@pytest.mark.parametrize("recipe", ["dynamo_keep", "legacy_keep"])
@pytest.mark.parametrize("name", ["resnet", "mobilenetv3"])
def test_inference_folds_batch_norm(name, recipe, ops_after):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)

    def plan():
        taut.Predictor(path).plan(as_arrays(case.inputs))

    def factors(pass_name):
        return ops_after(pass_name, plan).count("mul")

    norms = sum(isinstance(each, torch.nn.BatchNorm2d) for each in case.module.modules())
    assert factors("prepare_weights") <= factors("fuse_entropy") - norms
