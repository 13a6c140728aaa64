"""Transformers' masks and grouped queries, as each exporter writes them."""

import numpy as np
import pytest
import torch
import transformers as hf

import taut
import zoo

SIZES = {
    "vocab_size": zoo.VOCAB,
    "hidden_size": zoo.WIDTH,
    "num_hidden_layers": zoo.LAYERS,
    "num_attention_heads": zoo.HEADS,
    "max_position_embeddings": 4096,
}
DECODER = {"intermediate_size": zoo.HIDDEN, "num_key_value_heads": 2}
MODELS = {
    "gpt2": (hf.GPT2LMHeadModel, {"bos_token_id": 1, "eos_token_id": 2}),
    "bert": (hf.BertForMaskedLM, {"intermediate_size": zoo.HIDDEN}),
    "llama": (hf.LlamaForCausalLM, DECODER),
    "mistral": (hf.MistralForCausalLM, DECODER | {"sliding_window": 5}),
}
LOSS = taut.MeanSquaredError("logits", "target")


def test_causal_order_without_a_mask_takes_linear_memory():
    """transformers then looks for packed samples, in positions that it repeats for each sample."""
    module = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **DECODER, use_cache=False))
    predictor = taut.Predictor(taut.from_torch(module, {"input_ids": zoo.tokens()}), threads=1)
    short, long = (predictor.plan({"input_ids": (8, n)}).arena_bytes for n in (1024, 32768))
    assert long <= 33 * short


@pytest.mark.parametrize("recipe", ["dynamo_keep", "legacy_keep"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", MODELS)
def test_a_mask_takes_linear_memory_and_keeps_the_gradients(name, attention, recipe, tmp_path):
    torch.manual_seed(zoo.SEED)
    kind, options = MODELS[name]
    config = kind.config_class(**SIZES, **options, attn_implementation=attention, use_cache=False)
    case, path = zoo.text_case(kind(config)), tmp_path / "model.onnx"
    zoo.export(case, zoo.RECIPES[recipe], path)

    def planned(length):
        shapes = dict.fromkeys(case.inputs, (2, length)) | {"target": (2, length, zoo.VOCAB)}
        return taut.Trainer(path, LOSS, threads=1).plan(shapes).arena_bytes

    assert planned(4096) <= 4.1 * planned(1024)

    # The samples are padded on the left, on the right, and in holes. PyTorch's own fused attention
    # and its exports differ on queries that see no key, so those have no error.
    places = torch.arange(110)
    mask = torch.stack([places >= 60, places < 50, places % 3 != 1]).long()
    inputs = {"input_ids": zoo.tokens(110), "attention_mask": mask}
    parameters = dict(case.module.eval().named_parameters(remove_duplicate=False))
    names = taut.Trainer(path, LOSS).parameters
    batch = {key: x.numpy() for key, x in inputs.items()}
    own = torch.tensor(taut.Predictor(path).run(batch)["logits"])
    counts = mask[..., None].bool() | (attention == "eager")
    target = torch.where(counts, torch.randn_like(own), own)
    logits = case.module(*inputs.values())
    torch.nn.functional.mse_loss(torch.where(counts, logits, own), target).backward()

    trainer = taut.Trainer(path, LOSS, fetch=[f"Gradient___{each}" for each in names], threads=3)
    results = trainer.step(batch | {"target": target.numpy()})
    np.testing.assert_allclose(own, torch.where(counts, logits, own).detach(), atol=1e-5)
    largest = max(parameters[each].grad.abs().max().item() for each in names)
    for each in names:
        expected = parameters[each].grad
        scale = max(expected.abs().max().item(), 1e-4 * largest)
        np.testing.assert_allclose(
            results[f"Gradient___{each}"], expected, 0, 1e-4 * scale, err_msg=each
        )
