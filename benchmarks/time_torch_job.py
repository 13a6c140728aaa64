"""PyTorch as a contender on a job, with its fused optimizer and channels-last images.

python time_torch_job.py NAME PRECISION [compile] [sorted]
"""

import sys
from collections.abc import Callable, Collection
from fnmatch import fnmatch

# The models would import these later, and their memory would then count against PyTorch.
import timm  # noqa: F401
import torch
import transformers.modeling_utils  # noqa: F401
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from jobs import IGNORED, JOBS, Batch, Job
from sampling import DEVICE, Step, one_pass, serve
from time_torch import COMPILE_MODE, on_device, training_step


class Adapted(nn.Module):
    """A linear layer with LoRA, whose alpha is its rank."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(x) + self.up(self.down(x))
        return y


def model_to_tune(job: Job) -> nn.Module:
    model = job.model()
    for name, parameter in model.named_parameters():
        if job.lora_rank or not any(fnmatch(name, glob) for glob in job.trained):
            parameter.requires_grad_(False)
    for name, layer in list(model.named_modules()):
        if job.lora_rank and isinstance(layer, nn.Linear) and name.endswith("_proj"):
            model.set_submodule(name, Adapted(layer, job.lora_rank))
    return model


def sorted_by_length(batches: list[Batch]) -> list[Batch]:
    """The same samples in batches of similar length, each padded only to its own longest."""
    labels_every_token = all(each["labels"].shape == each["input_ids"].shape for each in batches)

    def unpadded(sample: Batch) -> Batch:
        is_real, labels = sample["attention_mask"] == 1, sample["labels"]
        if labels.ndim > 0:
            labels = labels[is_real if labels_every_token else labels != IGNORED]
        return {key: sample[key][is_real] for key in sample if key != "labels"} | {"labels": labels}

    def collated(group: list[Batch], key: str) -> Tensor:
        rows = [sample[key] for sample in group]
        if rows[0].ndim == 0:
            return torch.stack(rows)
        return pad_sequence(rows, batch_first=True, padding_value=IGNORED if key == "labels" else 0)

    size = len(batches[0]["labels"])
    samples = [
        unpadded({key: each[key][i] for key in each}) for each in batches for i in range(size)
    ]
    samples.sort(key=lambda sample: len(sample["input_ids"]))
    groups = [samples[first : first + size] for first in range(0, len(samples), size)]
    return [{key: collated(group, key) for key in batches[0]} for group in groups]


def set_up(name: str, precision: str, ways: Collection[str]) -> Step:
    job = JOBS[name]
    model, batches = model_to_tune(job).to(DEVICE), [on_device(each) for each in job.batches()]
    if "images" in batches[0]:
        model.to(memory_format=torch.channels_last)
        for batch in batches:
            batch["images"] = batch["images"].contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        loss = float(model.eval()(**batches[0]))
    model.train()
    if "sorted" in ways:
        batches = sorted_by_length(batches)

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-5, fused=True)
    if (clip_norm := job.clip_norm) is not None:

        def clip(*_: object) -> None:
            nn.utils.clip_grad_norm_(trained, clip_norm)

        optimizer.register_step_pre_hook(clip)
    forward: Callable[..., Tensor] = model
    if "compile" in ways:
        forward = torch.compile(model, dynamic=len(batches) > 1, mode=COMPILE_MODE)
    autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16")
    return one_pass([training_step(autocast(forward), optimizer, each) for each in batches], loss)


if __name__ == "__main__":
    serve(lambda: set_up(sys.argv[1], sys.argv[2], sys.argv[3:]))
