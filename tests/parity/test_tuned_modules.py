"""LoRA's targets and the refusal of copied labels, on what PyTorch really exports."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx import numpy_helper
from torch import nn

import taut


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(torch.randn(3, 8, 12))
        self.down = nn.Parameter(torch.randn(3, 8, 12))

    def forward(self, x):
        h = torch.einsum("btd,edh->ebth", x, self.up).tanh()
        return sum(h[e] @ self.down[e].T for e in range(3))


class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x.tanh(), x.sin())[0]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0]


class Distillation(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Linear(8, 8)
        self.teacher = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 8)).requires_grad_(False)

    def forward(self, x):
        return self.student(x) - self.teacher(x)


class Projected(Distillation):
    def __init__(self):
        super().__init__()
        self.projector = nn.Linear(8, 8)

    def forward(self, x):
        return self.student(x) - self.projector(self.teacher(x))


@pytest.mark.parametrize("make", [Experts, CrossAttention, Recurrent, Distillation, Projected])
def test_each_matrix_that_the_module_trains_changes_by_low_rank(make, tmp_path):
    torch.manual_seed(0)
    module, x = make(), torch.randn(3, 5, 8)
    model, batch = taut.from_torch(module, {"x": x}), {"x": x, "target": torch.randn(3, 5, 8)}
    loss = taut.MeanSquaredError("output")
    trainer = taut.Trainer(model, loss, taut.Adam(0.1), lora=taut.LoRA(2), fetch=["output"])
    trainer.steps([batch] * 4)
    trainer.export(tmp_path / "merged.onnx")
    stored = onnx.load(tmp_path / "merged.onnx").graph.initializer
    merged = {w.name: torch.tensor(numpy_helper.to_array(w)) for w in stored}
    for name, w in module.named_parameters():
        if w.ndim > 1:
            ranks = np.linalg.matrix_rank((merged[name] - w).detach().numpy(), 1e-5)
            assert np.all(ranks == (2 if w.requires_grad else 0)), name
    module.load_state_dict({name: merged[name] for name in module.state_dict()})
    np.testing.assert_allclose(trainer.evaluate(batch)["output"], module(x).detach(), 1e-4, 1e-4)


SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize("trains_head", [True, False])
def test_a_frozen_transformer_gets_the_adapters_of_one_that_is_not(trains_head):
    config = transformers.BertConfig(**SIZES, intermediate_size=8, num_labels=100)
    module, ids = transformers.BertForSequenceClassification(config), torch.ones(2, 5).long()

    def adapters():
        model = taut.from_torch(module, {"input_ids": ids, "attention_mask": ids.clone()})
        return taut.Trainer(model, taut.CrossEntropy("logits"), lora=taut.LoRA(2)).parameters

    expected = adapters()
    module.requires_grad_(False).classifier.requires_grad_(trains_head)
    assert adapters() == expected


@pytest.mark.parametrize("is_causal", [True, False])
def test_only_a_causal_transformer_may_not_have_its_input_for_labels(is_causal):
    torch.manual_seed(0)
    if is_causal:
        module = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, use_cache=False))
    else:
        module = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    ids, mask = torch.randint(1, 50, (2, 9)), (torch.arange(9) >= torch.tensor([[3], [0]])).long()
    inputs = {"input_ids": ids * mask, "attention_mask": mask}
    trainer = taut.Trainer(taut.from_torch(module.train(), inputs), taut.CrossEntropy("logits"))
    batch = inputs | {"labels": ids.where(mask > 0, -100)}
    if is_causal:
        with pytest.raises(taut.InputError, match="shift=True"):
            trainer.step(batch)
    else:
        trainer.step(batch)
