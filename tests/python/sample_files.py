"""Tiny models with tokenizers, and files of rows for them."""

import csv
import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper
from tokenizers import processors

from llamas import write_llama
from small_tokenizers import byte_level, write_chat_tokenizer

WORDS, WIDTH = 500, 16
MOODS = {"glad": ["fine", "good", "bright"], "sad": ["poor", "bad", "dull"], "so so": ["plain"]}


def write_chat_model(folder: Path) -> Path:
    write_llama(folder, layers=1, words=WORDS, max_position_embeddings=256)
    return write_chat_tokenizer(folder)


def write_encoder(folder: Path, positions: int = 64) -> Path:
    """Its tokenizer puts a special token on each side of a text, as BERT's does."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]> encoder
        (int64[batch, length] input_ids, int64[batch, length] attention_mask)
        => (float[batch, length, {WIDTH}] last_hidden_state) {{
            embedded = Gather("words.weight", input_ids)
            mixed = MatMul(embedded, "dense.weight")
            last_hidden_state = Tanh(mixed)
        }}"""
    )
    draw = np.random.default_rng(0)
    for name, rows in {"words.weight": WORDS, "dense.weight": WIDTH}.items():
        weight = 0.5 * draw.standard_normal((rows, WIDTH), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    tokenizer = byte_level()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|start|> $A <|end|>", special_tokens=[("<|start|>", 1), ("<|end|>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": positions}))
    return folder


def reviews(count: int, seed: int = 0) -> list[tuple[str, str]]:
    draw = random.Random(seed)
    moods = [list(MOODS)[i % len(MOODS)] for i in range(count)]
    return [(" ".join(draw.choices(MOODS[mood], k=draw.randint(1, 5))), mood) for mood in moods]


def chats(count: int) -> list[dict[str, object]]:
    return [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": mood}]}
        for text, mood in reviews(count)
    ]


def write_table(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def write_lines(path: str | Path, rows: Iterable[object]) -> None:
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
