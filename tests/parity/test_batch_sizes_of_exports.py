"""Modules that were exported for one batch size train on another as they do in PyTorch."""

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

import taut
from following import assert_follows, torch_step

CLASSES = 5


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x, attention_mask=(x > 0).long()).logits


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, CLASSES)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def bert():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(
        vocab_size=30, num_hidden_layers=1, num_labels=CLASSES, **sizes
    )
    return Logits(transformers.BertForSequenceClassification(config))


def vit():
    model = torchvision.models.VisionTransformer(16, 8, 1, 2, 16, 24, num_classes=CLASSES)
    nn.init.normal_(model.heads.head.weight)
    return model


def convolutions():
    layers = nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2), nn.MaxPool2d(4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 49, CLASSES))


MODULES = {
    "bert": (bert, lambda n: torch.randint(30, (n, 9))),
    "vit": (vit, lambda n: torch.randn(n, 3, 16, 16)),
    "convolutions": (convolutions, lambda n: torch.randn(n, 3, 16, 16)),
    "recurrent": (Recurrent, lambda n: torch.randn(n, 7, 8)),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(("dynamo", "size"), [(False, 1), (False, 2), (True, 1), (True, 2)])
def test_another_batch_size_follows_pytorch(name, dynamo, size, tmp_path):
    torch.manual_seed(0)
    make, draw = MODULES[name]
    module, path = make().eval(), tmp_path / "module.onnx"
    options = {"optimize": False} if dynamo else {"do_constant_folding": False}
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(module, (draw(size),), path, dynamo=dynamo, **names, **options)

    trainer = taut.Trainer(path, taut.CrossEntropy("y"), taut.SGD(0.01))
    optimizer = torch.optim.SGD(module.parameters(), 0.01)
    batches = [(draw(n), torch.randint(CLASSES, (n,))) for n in (5, 3) * 5]
    losses = [float(trainer.step({"x": x, "labels": y})["loss"]) for x, y in batches]
    expected = [torch_step(optimizer, functional.cross_entropy(module(x), y)) for x, y in batches]
    assert_follows(losses, expected)
