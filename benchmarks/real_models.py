"""Published architectures as workloads. Each imports its package when it is built."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import (
    _ADAMW,
    _SGD,
    Batch,
    Rng,
    Workload,
    _gpt_flops,
    _integers,
    _normal,
    _step_flops,
    _text_batch,
)

IMAGES, VOCABULARY, TEXTS, LENGTH = 16, 50257, 4, 128


class Gpt2(nn.Module):
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.net = AutoModelForCausalLM.from_pretrained(
            name, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0
        )

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        # Without a mask it would look for packed sequences, which the exporter cannot trace.
        logits = self.net(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class MobileNetV3(nn.Module):
    def __init__(self) -> None:
        from torchvision.models import mobilenet_v3_large

        super().__init__()
        self.net = mobilenet_v3_large(dropout=0.0)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.net(images), labels)


class Pretrained(Workload):
    def model(self) -> nn.Module:
        return self.make_model().train()


def _photo_batch(rng: Rng) -> Batch:
    images = _normal(rng, (IMAGES, 3, 224, 224))
    return {"images": images, "labels": _integers(rng, 0, 1000, (IMAGES,))}


REAL_MODELS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        Pretrained(
            "distilgpt2",
            partial(Gpt2, "distilbert/distilgpt2"),
            partial(_text_batch, vocab=VOCABULARY, batch=TEXTS, seq=LENGTH),
            _ADAMW,
            _gpt_flops(VOCABULARY, layers=6, batch=TEXTS, seq=LENGTH, width=768),
        ),
        Workload(
            "mobilenetv3",
            MobileNetV3,
            _photo_batch,
            _SGD,
            # torchvision lists 0.217 billion multiply-adds for an image.
            _step_flops(IMAGES * 217_000_000, IMAGES * 112 * 112 * 16 * 27),
        ),
    )
}

GPT2 = Pretrained(
    "gpt2",
    partial(Gpt2, "openai-community/gpt2"),
    partial(_text_batch, vocab=VOCABULARY, batch=1, seq=512),
    _ADAMW,
    _gpt_flops(VOCABULARY, layers=12, batch=1, seq=512, width=768),
)
