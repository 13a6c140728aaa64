"""Folders as transformers and PEFT save them, with random weights."""

import json

import numpy as np
from safetensors.numpy import save_file

from decoders import WORDS


def write_llama(folder, width=32, layers=2, words=WORDS, dtype=np.float32, **settings):
    """Returns the weights. Each head has 16 features, and two of them share their keys."""
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "dtype": np.dtype(dtype).name,
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 16,
        "num_key_value_heads": width // 32,
        "tie_word_embeddings": True,
    } | settings
    shapes = {"model.embed_tokens": (words, width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (words, width)
    for i in range(layers):
        own = {f"self_attn.{x}_proj": (width // (1 + (x in "kv")), width) for x in "qkvo"}
        own |= {f"mlp.{x}_proj": (2 * width, width) for x in ("gate", "up")}
        own |= {"mlp.down_proj": (width, 2 * width)}
        own |= {f"{x}_layernorm": (width,) for x in ("input", "post_attention")}
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in own.items()}
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": (
            (len(shape) == 1) + rng.standard_normal(shape, np.float32) / np.sqrt(shape[-1])
        ).astype(dtype)
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    return weights


def write_adapters(folder, shapes, rank=2, **settings):
    """`shapes` has the outputs and inputs of each module. Returns the unscaled B A of each."""
    rng = np.random.default_rng(1)
    arrays, changes = {}, {}
    for module, (outputs, inputs) in shapes.items():
        a, b = (0.3 * rng.standard_normal(x, np.float32) for x in [(rank, inputs), (outputs, rank)])
        arrays |= {f"base_model.model.{module}.lora_{m}.weight": x for m, x in [("A", a), ("B", b)]}
        changes[module] = b @ a
    folder.mkdir(exist_ok=True)
    save_file(arrays, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return changes
