"""Pretrained models from Hugging Face, which the first run downloads."""

import copy

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

import taut
from following import assert_follows, torch_step
from small_models import run_onnxruntime
from zoo import Logits

SENTENCES = [
    "The ferry leaves the harbour at dawn, whatever the weather.",
    "Bread needs flour, water and salt.",
    "Nobody came.",
    "A small key lay under the third flower pot from the door.",
]
LEGACY_TRAINING = {
    "dynamo": False,
    "do_constant_folding": False,
    "training": torch.onnx.TrainingMode.TRAINING,
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_pretrained")


def assert_runs_on_kernels(trainer, batch):
    """Only indices and masks may take the scalar reference evaluation."""
    assert trainer.plan(batch).largest_reference_bytes <= 64 * 1024


def losses_of(trainer, batch):
    return [trainer.step(batch)["loss"] for _ in range(10)]


def test_a_file_of_minilm_runs_and_fine_tunes_unchanged(tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    original = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    inputs = tokenizer(SENTENCES, padding=True, return_token_type_ids=True, return_tensors="pt")
    arrays = {name: x.numpy() for name, x in inputs.items()}
    hidden = taut.Predictor(path).run(arrays)["last_hidden_state"]
    expected = run_onnxruntime(path, arrays)["last_hidden_state"]
    np.testing.assert_allclose(hidden, expected, rtol=1e-4, atol=1e-4)

    target = torch.tensor(expected).roll(1, 0)
    module = transformers.AutoModel.from_pretrained(original).eval()
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-4)
    mse = torch.nn.functional.mse_loss
    losses = [torch_step(optimizer, mse(module(**inputs)[0], target)) for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]

    loss = taut.MeanSquaredError("last_hidden_state", "target")
    trainer, batch = taut.Trainer(path, loss, taut.AdamW(lr=1e-4)), arrays | {"target": target}
    assert_runs_on_kernels(trainer, batch)
    assert_follows(losses_of(trainer, batch), losses)

    trainer.export(tmp_path / "tuned.onnx")
    tuned = run_onnxruntime(tmp_path / "tuned.onnx", arrays)["last_hidden_state"]
    np.testing.assert_allclose(
        np.mean((tuned - target.numpy()) ** 2), trainer.evaluate(batch)["loss"], 1e-4
    )


@pytest.fixture(scope="module")
def distilgpt2():
    """The module, a batch that is padded on the left, and PyTorch's losses on it."""
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    encoded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    ids, mask = encoded["input_ids"], encoded["attention_mask"]
    inputs = {"input_ids": ids[:, :-1], "attention_mask": mask[:, :-1]}
    labels = ids[:, 1:].masked_fill(mask[:, :-1] == 0, -100)
    module = Logits(
        transformers.AutoModelForCausalLM.from_pretrained(name), inputs, use_cache=False
    ).eval()

    twin = copy.deepcopy(module)
    optimizer = torch.optim.AdamW(twin.parameters(), lr=2e-5)
    loss = torch.nn.functional.cross_entropy
    losses = [torch_step(optimizer, loss(twin(*inputs.values()).mT, labels)) for _ in range(10)]
    return module, inputs, labels, losses


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "legacy"])
def test_a_default_export_of_distilgpt2_follows_pytorch(distilgpt2, dynamo, tmp_path):
    module, inputs, labels, losses = distilgpt2
    path, names = tmp_path / "gpt.onnx", {"input_names": list(inputs), "output_names": ["logits"]}
    torch.onnx.export(module, tuple(inputs.values()), path, dynamo=dynamo, verbose=False, **names)

    trainer = taut.Trainer(path, taut.CrossEntropy("logits", "labels"), taut.AdamW(lr=2e-5))
    count = sum(x.numel() for x in module.parameters())
    assert sum(trainer.weights[name].size for name in trainer.parameters) == count
    batch = inputs | {"labels": labels}
    assert_runs_on_kernels(trainer, batch)
    assert_follows(losses_of(trainer, batch), losses)


@pytest.mark.parametrize("way", ["from_torch", "legacy"])
def test_resnet18_follows_pytorch(way, tmp_path):
    torch.manual_seed(0)
    module = timm.create_model("resnet18.a1_in1k", pretrained=True).train()
    x, labels = torch.randn(8, 3, 96, 96), torch.randint(1000, (8,))
    if way == "from_torch":
        model = taut.from_torch(module, x)
    else:
        model, names = tmp_path / "resnet.onnx", {"input_names": ["x"], "output_names": ["output"]}
        torch.onnx.export(copy.deepcopy(module), (x,), model, **names, **LEGACY_TRAINING)

    # At ten times this rate, PyTorch in f32 and in f64 drift apart as well.
    optimizer = torch.optim.SGD(module.parameters(), lr=2e-4, momentum=0.9)
    loss = torch.nn.functional.cross_entropy
    losses = [torch_step(optimizer, loss(module(x), labels)) for _ in range(10)]
    trainer = taut.Trainer(
        model, taut.CrossEntropy("output", "labels"), taut.SGD(lr=2e-4, momentum=0.9)
    )
    assert_runs_on_kernels(trainer, {"x": x, "labels": labels})
    assert_follows(losses_of(trainer, {"x": x, "labels": labels}), losses)


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "legacy"])
def test_a_default_export_of_resnet18_is_frozen_by_the_names_of_the_module(dynamo, tmp_path):
    torch.manual_seed(0)
    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    x, labels, path = torch.randn(4, 3, 64, 64), torch.randint(1000, (4,)), tmp_path / "resnet.onnx"
    names = {"input_names": ["x"], "output_names": ["output"]}
    torch.onnx.export(module, (x,), path, dynamo=dynamo, verbose=False, **names)

    optimizer, loss = torch.optim.SGD(module.fc.parameters(), lr=0.1), taut.CrossEntropy("output")
    cross_entropy = torch.nn.functional.cross_entropy
    losses = [torch_step(optimizer, cross_entropy(module(x), labels)) for _ in range(10)]
    trainer = taut.Trainer(path, loss, taut.SGD(lr=0.1), freeze=["conv1.*", "layer*"])
    assert sorted(trainer.parameters) == ["fc.bias", "fc.weight"]
    assert_follows(losses_of(trainer, {"x": x, "labels": labels}), losses)

    trainer.export(tmp_path / "tuned.onnx")
    before, after = (onnx.load(each).graph.initializer for each in (path, tmp_path / "tuned.onnx"))
    assert [each.name for each in after] == [each.name for each in before]


def test_the_quantised_file_of_minilm_learns_to_classify():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = tokenizer(SENTENCES, padding=True, return_token_type_ids=True, return_tensors="np")
    head = taut.LinearHead("last_hidden_state", 4, mask="attention_mask", output="logits")
    with pytest.warns(UserWarning, match="quantised weights are not trained") as caught:
        trainer = taut.Trainer(path, taut.CrossEntropy("logits"), head=head, seed=0)
    assert len(caught) == 1
    assert all(name.endswith((".weight", ".bias")) for name in trainer.parameters)
    batch = dict(inputs) | {"labels": np.arange(4)}
    losses = losses_of(trainer, batch)
    assert losses[-1] < 0.5 * losses[0]
    assert trainer.evaluate(batch)["accuracy"] == 1
