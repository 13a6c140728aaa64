"""On packed rows, the zoo's language models have PyTorch's losses and gradients."""

import numpy as np
import pytest
import torch

import taut
import zoo

PADDINGS = {
    "right": [
        [1, 1, 1, 0, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0, 0, 0, 0, 0],
    ],
    "left": [[0, 0, 0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0, 0, 1, 1]],
    "holes": [
        [1, 0, 0, 1, 0, 0, 1, 0, 0],
        [1, 1, 0, 0, 1, 0, 0, 0, 1],
        [1, 0, 0, 0, 0, 1, 0, 0, 0],
    ],
}


def draw_batch(case, padding):
    mask = torch.tensor(PADDINGS[padding])
    inputs = dict(case.inputs)
    prefix = "decoder_" if "decoder_attention_mask" in inputs else ""
    inputs |= {f"{prefix}input_ids": zoo.tokens(9), f"{prefix}attention_mask": mask}
    if "decoder_input_ids" in inputs and not prefix:
        mask = torch.tensor([[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 0, 0, 0, 0]])
    labels = zoo.tokens(mask.shape[1]).masked_fill(mask == 0, -100)
    labels[1, mask[1].nonzero()[-1]] = -100
    if padding == "holes":
        labels[0, 2] = 5
    return inputs, labels


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("recipe", ["dynamo_keep", "legacy_keep"])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5", "whisper"])
def test_every_gradient_is_pytorchs(name, recipe, padding):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    inputs, labels = draw_batch(case, padding)
    module = case.module.eval()
    logits = module(*inputs.values())
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    loss.backward()
    parameters = dict(module.named_parameters(remove_duplicate=False))

    objective = taut.CrossEntropy("logits", axis=-1, shift=False)
    names = [n for n in taut.Trainer(path, objective).parameters if parameters[n].grad is not None]
    trainer = taut.Trainer(
        path,
        objective,
        fetch=[f"Gradient___{each}" for each in names],
        experimental=taut.experimental.CompilerOptions(pack_rows="always"),
    )
    batch = {key: x.numpy() for key, x in (inputs | {"labels": labels}).items()}
    plan, results = trainer.plan(batch), trainer.step(batch)
    assert plan.rows_kept_by == ""
    assert plan.row_share < (0.9 if name == "whisper" else 0.65)
    assert results["loss"] == pytest.approx(loss.item(), 1e-5)
    largest = max(parameters[each].grad.abs().max().item() for each in names)
    for each in names:
        expected = parameters[each].grad
        np.testing.assert_allclose(results[f"Gradient___{each}"], expected, 1e-3, 1e-5 * largest)


@pytest.mark.parametrize("recipe", ["dynamo", "legacy", "dynamo_train", "legacy_train"])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5"])
def test_every_export_packs_and_drops_out_as_the_dense_program(name, recipe):
    case, path = zoo.build_case(name, jitter=True), zoo.exported(name, recipe, jitter=True)
    inputs, labels = draw_batch(case, "right")
    batch = {key: x.numpy() for key, x in (inputs | {"labels": labels}).items()}
    packed, dense = (
        taut.Trainer(
            path,
            taut.CrossEntropy("logits", axis=-1, shift=False),
            taut.SGD(0.1),
            experimental=taut.experimental.CompilerOptions(pack_rows=how),
        )
        for how in ("always", "never")
    )
    assert packed.plan(batch).row_share < 0.65
    for _ in range(3):
        assert packed.step(batch)["loss"] == pytest.approx(dense.step(batch)["loss"], 1e-4)
