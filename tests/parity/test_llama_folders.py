"""Folders of safetensors beside transformers, and folders of adapters beside PEFT."""

import numpy as np
import peft
import pytest
import torch
import transformers

import taut
from small_models import run_onnxruntime

NEXT_TOKEN = taut.CrossEntropy("logits", shift=True)
SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 3,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILY = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "mistral": ("mistral", {"sliding_window": 4, "head_dim": 16}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 16}),
}


def saved(folder, name="llama", dtype=torch.float32, **options):
    kind, settings = FAMILY[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder, **options)
    return opened(folder, dtype=torch.float32)


def opened(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def texts():
    ids = np.random.default_rng(0).integers(8, size=(3, 20))
    mask = (np.arange(20) < np.int64([[20], [7], [13]])).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "labels": np.where(mask, ids, -100)}


def loss_of(model, batch):
    return model(**{name: torch.from_numpy(x) for name, x in batch.items()}).loss


def assert_follows(trainer, model, lr):
    optimizer = torch.optim.SGD([x for x in model.parameters() if x.requires_grad], lr)
    for _ in range(4):
        optimizer.zero_grad()
        loss = loss_of(model, texts())
        loss.backward()
        optimizer.step()
        np.testing.assert_allclose(trainer.step(texts())["loss"], loss.item(), rtol=1e-4)


def assert_same_loss(trainer, model):
    expected = loss_of(model.eval(), texts()).item()
    np.testing.assert_allclose(trainer.evaluate(texts())["loss"], expected, rtol=2e-5)


@pytest.mark.parametrize("name", FAMILY)
def test_the_family_trains_as_in_transformers_and_is_written_back(name, tmp_path):
    model = saved(tmp_path / "base", name)
    trainer = taut.Trainer(tmp_path / "base", NEXT_TOKEN, taut.SGD(lr=0.1))
    assert_follows(trainer, model, 0.1)
    trainer.export(f"{tmp_path}/tuned/")
    tuned = opened(tmp_path / "tuned")
    for key, value in model.state_dict().items():
        np.testing.assert_allclose(tuned.state_dict()[key], value, 1e-3, 1e-4, err_msg=key)


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_the_onnx_file_goes_on_from_its_cache_in_onnxruntime(name, tmp_path):
    model = saved(tmp_path / "base", name, torch.bfloat16)
    taut.export(tmp_path / "base", tmp_path / "model.onnx")
    ids = texts()["input_ids"]
    caches = {
        x.name: np.zeros((3, x.shape[1], 0, x.shape[3]), np.float32)
        for x in taut.Model(tmp_path / "model.onnx").inputs[3:]
    }
    logits = []
    for first, end in [(0, 12), (12, 19), (19, 20)]:
        inputs = {
            "input_ids": ids[:, first:end],
            "attention_mask": np.ones((3, end), np.int64),
            "position_ids": np.tile(np.arange(first, end), (3, 1)),
        }
        outputs = run_onnxruntime(tmp_path / "model.onnx", inputs | caches)
        caches = {name: outputs[name.replace("past_key_values", "present")] for name in caches}
        logits.append(outputs["logits"])
    np.testing.assert_allclose(
        np.hstack(logits), model(torch.from_numpy(ids)).logits.detach(), 1e-4, 1e-4
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("lora", [None, taut.LoRA(rank=2)])
def test_shards_of_any_type_lose_nothing_on_the_way_back(dtype, lora, tmp_path):
    model = saved(tmp_path / "base", dtype=dtype, max_shard_size="10KB")
    assert len(list(tmp_path.glob("base/*.safetensors"))) > 2
    trainer = taut.Trainer(tmp_path / "base", NEXT_TOKEN, taut.SGD(lr=0.01), lora=lora)
    assert_same_loss(trainer, model)
    trainer.steps([texts()] * 2)
    trainer.export(f"{tmp_path}/tuned/")
    assert_same_loss(trainer, opened(tmp_path / "tuned"))


def with_adapters(model, **settings):
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return model


SETTINGS = {
    "plain": {"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]},
    "root": {"r": 4, "use_rslora": True, "target_modules": "all-linear"},
    "patterns": {
        "r": 2,
        "target_modules": ["k_proj", "up_proj", "o_proj"],
        "rank_pattern": {"up_proj": 5},
        "alpha_pattern": {r"layers\.1\..*o_proj": 3},
    },
    "some layers": {"target_modules": ["q_proj"], "layers_to_transform": [1]},
    "whole modules": {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm"]},
    "biases": {"target_modules": ["q_proj"], "bias": "lora_only"},
    "embedding": {"target_modules": ["embed_tokens", "lm_head"], "lora_dropout": 0.1},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.filterwarnings("ignore:::peft")
def test_pefts_adapters_give_its_loss(name, tmp_path):
    model = with_adapters(saved(tmp_path / "base", "qwen2"), **SETTINGS[name])
    model.save_pretrained(tmp_path / "adapters")
    trainer = taut.Trainer(tmp_path / "base", NEXT_TOKEN, adapters=tmp_path / "adapters")
    assert_same_loss(trainer, model)

    taut.export(tmp_path / "base", f"{tmp_path}/merged/", adapters=tmp_path / "adapters")
    assert_same_loss(trainer, opened(tmp_path / "merged"))
    ids = texts()["input_ids"]
    predictor = taut.Predictor(tmp_path / "base", adapters=tmp_path / "adapters")
    expected = model(torch.from_numpy(ids)).logits.detach()
    np.testing.assert_allclose(predictor.run({"input_ids": ids})["logits"], expected, 2e-4, 2e-4)


def test_training_goes_on_from_pefts_adapters_as_peft_does(tmp_path):
    model = with_adapters(saved(tmp_path / "base"), **SETTINGS["plain"])
    model.save_pretrained(tmp_path / "adapters")
    lora = taut.LoRA(4, 12, ["q_proj", "v_proj"])
    trainer = taut.Trainer(tmp_path / "base", NEXT_TOKEN, taut.SGD(lr=0.05), lora=lora)
    trainer.load_adapters(tmp_path / "adapters")
    assert_follows(trainer, model, 0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"lora": taut.LoRA(rank=3, alpha=5, dropout=0.1)},
        {"lora": taut.LoRA(targets=["embed_tokens", "v_proj"]), "train": ["model.norm.weight"]},
    ],
)
@pytest.mark.filterwarnings("ignore:::peft")
def test_tauts_adapters_give_its_loss_in_peft(options, tmp_path):
    model = saved(tmp_path / "base", "qwen3")
    trainer = taut.Trainer(tmp_path / "base", NEXT_TOKEN, taut.AdamW(lr=0.02), **options)
    losses = trainer.steps([texts()] * 5)["loss"]
    assert losses[-1] < 0.9 * losses[0]
    trainer.save_adapters(f"{tmp_path}/adapters/")
    assert_same_loss(trainer, peft.PeftModel.from_pretrained(model, tmp_path / "adapters"))


@pytest.mark.filterwarnings("ignore:::peft")
def test_a_convolutions_adapters_go_both_ways(tmp_path):
    def net():
        torch.manual_seed(0)
        layers = {"conv": torch.nn.Conv2d(3, 4, (3, 2)), "flat": torch.nn.Flatten()}
        model = torch.nn.Sequential()
        for name, layer in (layers | {"fc": torch.nn.Linear(24, 5)}).items():
            model.add_module(name, layer)
        return model

    x = torch.randn(2, 3, 4, 4)
    torch.onnx.export(
        net(), (x,), tmp_path / "net.onnx", input_names=["x"], output_names=["y"], dynamo=False
    )
    loss, batch = taut.CrossEntropy("y"), {"x": x.numpy(), "labels": np.int64([1, 4])}
    trainer = taut.Trainer(tmp_path / "net.onnx", loss, taut.SGD(lr=1), lora=taut.LoRA(rank=2))
    trainer.steps([batch] * 2)
    trainer.save_adapters(f"{tmp_path}/ours/")
    model = peft.PeftModel.from_pretrained(net(), tmp_path / "ours")
    expected = torch.nn.functional.cross_entropy(model(x), torch.tensor([1, 4])).item()
    np.testing.assert_allclose(trainer.evaluate(batch)["loss"], expected, rtol=1e-4)
    model.save_pretrained(tmp_path / "theirs")
    again = taut.Trainer(tmp_path / "net.onnx", loss, adapters=tmp_path / "theirs")
    np.testing.assert_allclose(again.evaluate(batch)["loss"], expected, rtol=1e-4)


@pytest.mark.parametrize("name", FAMILY)
def test_greedy_tokens_are_those_of_transformers(name, tmp_path):
    module, generator = saved(tmp_path, name), taut.Generator(tmp_path)
    prompt = torch.arange(5, 24)[None]
    for penalty in (1.0, 1.3):
        expected = module.generate(prompt, max_new_tokens=60, repetition_penalty=penalty)
        ours = generator.generate(prompt[0].tolist(), max_tokens=60, repetition_penalty=penalty)
        assert ours.tokens == expected[0, prompt.shape[1] :].tolist()
