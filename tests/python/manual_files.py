"""Small models and data, under the names that the manual's examples use."""

import json
import string

import numpy as np
import onnx.parser
from onnx import numpy_helper

from llamas import write_llama
from sample_files import WORDS as TOKENIZER_WORDS
from sample_files import chats, reviews, write_encoder, write_lines, write_table
from small_tokenizers import write_chat_tokenizer

WORDS, WIDTH = 100, 16
TOKENS = ["<pad>", "|", *string.ascii_uppercase]


def write_model(path, signature, body, shapes, random):
    """`signature` and `body` are in ONNX's text format, in which a name with dots is quoted."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> manual {signature} {{ {body} }}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(0.1 * random.standard_normal(shape, np.float32), name)
        for name, shape in shapes.items()
    )
    onnx.save(model, path)


def write_classifier(folder, random):
    write_model(
        folder / "model.onnx",
        "(float[batch, 784] x) => (float[batch, 10] logits)",
        """linear = Gemm<transB=1>(x, "fc1.weight", "fc1.bias")
        hidden = Relu(linear)
        logits = Gemm<transB=1>(hidden, "fc2.weight", "fc2.bias")""",
        {"fc1.weight": (64, 784), "fc1.bias": (64,), "fc2.weight": (10, 64), "fc2.bias": (10,)},
        random,
    )
    x = random.standard_normal((88, 784), np.float32)
    labels = x[:, :10].argmax(axis=1)
    for name, rows in {
        "train": slice(64),
        "held_out": slice(64, 80),
        "batch": slice(80, 88),
    }.items():
        np.savez(folder / name, x=x[rows], labels=labels[rows])
    for name, array in {"x": x, "images": x, "train_y": labels}.items():
        np.save(folder / name, array)


def write_language_models(folder, random):
    """A decoder whose embedding is tied to its projection, and an encoder."""
    layer = """embedded = Gather("wte.weight", input_ids)
        unbiased = MatMul(embedded, "layers.0.q_proj.weight")
        queries = Add(unbiased, "layers.0.q_proj.bias")
        values = MatMul(embedded, "layers.0.v_proj.weight")
        keys = Transpose<perm=[0, 2, 1]>(embedded)
        scores = MatMul(queries, keys)
        odds = Softmax(scores)
        mixed = MatMul(odds, values)
        "layers.0.output" = Add(embedded, mixed)"""
    shapes = {
        "wte.weight": (WORDS, WIDTH),
        "layers.0.q_proj.weight": (WIDTH, WIDTH),
        "layers.0.q_proj.bias": (WIDTH,),
        "layers.0.v_proj.weight": (WIDTH, WIDTH),
    }
    write_model(
        folder / "gpt2.onnx",
        f"(int64[batch, length] input_ids) => (float[batch, length, {WORDS}] logits)",
        layer + ' turned = Transpose("wte.weight") logits = MatMul("layers.0.output", turned)',
        shapes,
        random,
    )
    write_model(
        folder / "encoder.onnx",
        f"""(int64[batch, length] input_ids, int64[batch, length] attention_mask)
        => (float[batch, length, {WIDTH}] last_hidden_state)""",
        layer + ' last_hidden_state = Tanh("layers.0.output")',
        shapes,
        random,
    )
    ids = random.integers(WORDS, size=(16, 12))
    mask = np.int64(np.arange(12) < random.integers(1, 13, size=(16, 1)))
    np.savez(folder / "text", input_ids=ids, labels=ids)
    np.savez(folder / "reviews", input_ids=ids, attention_mask=mask, labels=ids[:, 0] % 3)


def write_speech_model(folder, random):
    write_model(
        folder / "speech.onnx",
        f"(float[batch, time, 40] audio) => (float[time, batch, {len(TOKENS)}] log_probs)",
        """frames = Transpose<perm=[1, 0, 2]>(audio)
        scores = MatMul(frames, weight)
        log_probs = LogSoftmax(scores)""",
        {"weight": (40, len(TOKENS))},
        random,
    )
    audio = random.standard_normal((8, 50, 40), np.float32)
    np.save(folder / "audio", audio)
    np.savez(
        folder / "speech",
        audio=audio,
        targets=random.integers(1, len(TOKENS), size=(8, 12)),
        input_lengths=random.integers(30, 51, size=8),
        target_lengths=random.integers(1, 13, size=8),
    )
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(TOKENS)}))


def write_files(folder):
    random = np.random.default_rng(0)
    write_classifier(folder, random)
    write_language_models(folder, random)
    write_speech_model(folder, random)
    write_llama(folder / "SmolLM2", words=TOKENIZER_WORDS)
    write_chat_tokenizer(folder / "SmolLM2")
    write_encoder(folder / "MiniLM")
    write_lines(folder / "chats.jsonl", chats(8))
    for seed, name in enumerate(("reviews.csv", "held_out.csv", "new.csv")):
        write_table(folder / name, ["text", "label"], reviews(30, seed))
    (folder / "hosts").write_text("localhost slots=4\n")
