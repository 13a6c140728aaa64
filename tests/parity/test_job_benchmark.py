"""PyTorch's side of the fine-tuning benchmark must do the same work as Taut's."""

from collections import Counter

import pytest
import torch

from job_files import exported, open_job
from jobs import IGNORED, JOBS, Job, hugging_face, instructions
from time_torch_job import model_to_tune, set_up, sorted_by_length


def samples_of(batches):
    """Each sample's tokens and labels, and the places of the labels, without the padding."""
    samples = Counter()
    for batch in batches:
        columns = batch["input_ids"], batch["attention_mask"], batch["labels"]
        for ids, mask, labels in zip(*columns, strict=True):
            own = [(i, x) for i, x in enumerate(labels.reshape(-1).tolist()) if x != IGNORED]
            samples[tuple(ids[mask == 1].tolist()), tuple(own)] += 1
    return samples


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if job.batch_count > 1])
def test_sorting_keeps_the_samples_and_trims_the_padding(name):
    batches = JOBS[name].batches()
    regrouped = sorted_by_length(batches)
    assert samples_of(regrouped) == samples_of(batches)
    assert [len(each["labels"]) for each in regrouped] == [len(each["labels"]) for each in batches]
    lengths = torch.cat([each["attention_mask"].sum(1) for each in regrouped]).tolist()
    assert lengths == sorted(lengths)
    for batch in regrouped:
        assert batch["attention_mask"][:, -1].any()
        assert (batch["labels"][..., -1] != IGNORED).any()


def test_both_sides_start_at_one_loss_and_train_as_many_numbers(monkeypatch, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    llama = hugging_face(
        "LlamaForCausalLM", "LlamaConfig", vocab_size=49152, num_hidden_layers=1, **sizes
    )
    monkeypatch.setitem(JOBS, "small", Job(llama, instructions, 2, lora_rank=2))
    with exported("small", tmp_path) as folder:
        trainer, batches = open_job(folder, "small")
    loss = float(trainer.evaluate(batches[0])["loss"])
    assert set_up("small", "f32", ["sorted"])() == pytest.approx(loss, 1e-5)
    trained = [x for x in model_to_tune(JOBS["small"]).parameters() if x.requires_grad]
    assert sum(x.numel() for x in trained) == sum(
        trainer.weights[x].size for x in trainer.parameters
    )
