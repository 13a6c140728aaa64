"""Writes Llamas of real sizes with random weights, a little at a time."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Llama:
    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int
    words: int
    is_tied: bool

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width, inner = self.width, self.inner_width
        keys = width // self.heads * self.key_heads
        layer = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }
        shapes = {"model.embed_tokens": (self.words, width), "model.norm": (width,)}
        for i in range(self.layers):
            shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
        return shapes if self.is_tied else shapes | {"lm_head": (self.words, width)}

    def write(self, folder: Path) -> None:
        """Writes a folder of bf16 weights, as transformers would."""
        config = {
            "model_type": "llama",
            "dtype": "bfloat16",
            "hidden_size": self.width,
            "intermediate_size": self.inner_width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "vocab_size": self.words,
            "tie_word_embeddings": self.is_tied,
        }
        (folder / "config.json").write_text(json.dumps(config))
        entries, end = {}, 0
        for name, shape in self.shapes().items():
            start, end = end, end + 2 * math.prod(shape)
            entries[f"{name}.weight"] = {
                "dtype": "BF16",
                "shape": shape,
                "data_offsets": [start, end],
            }
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        rng = np.random.default_rng(0)
        noise = to_bfloat16(0.02 * rng.standard_normal(3_000_017, np.float32))
        with (folder / "model.safetensors").open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for shape in self.shapes().values():
                pattern = np.roll(noise, rng.integers(noise.size))
                if len(shape) == 1:
                    pattern = to_bfloat16(np.ones(shape, np.float32))
                repeat(pattern, math.prod(shape), file)


def to_bfloat16(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def repeat(pattern: NDArray[np.uint16], count: int, file: BinaryIO) -> None:
    for first in range(0, count, pattern.size):
        file.write(pattern[: count - first].tobytes())


# These have the sizes of SmolLM2-135M, SmolLM2-1.7B and Llama-3.1-8B.
LLAMAS = {
    "135M": Llama(576, 1536, 30, 9, 3, 49152, is_tied=True),
    "1.7B": Llama(2048, 8192, 24, 32, 32, 49152, is_tied=True),
    "8B": Llama(4096, 14336, 32, 32, 8, 128256, is_tied=False),
}
