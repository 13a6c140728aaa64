"""Tunes distilgpt2 with each `optimizer_state`, on the text of Python's own help topics."""

import statistics
import time
from dataclasses import replace
from functools import partial
from pydoc_data.topics import topics
from typing import Literal

import numpy as np
from transformers import AutoTokenizer

import taut
from models import exported
from real_models import REAL_MODELS, VOCABULARY
from workloads import _text_batch

STATES: list[Literal["f32", "bf16", "int8"]] = ["f32", "bf16", "int8"]
STEPS, TEXTS, LENGTH = 60, 2, 64


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = " ".join(" ".join(topics.values()).split())
    tokens = np.array(tokenizer(text, verbose=False)["input_ids"])
    starts = np.random.default_rng(0).integers(len(tokens) - LENGTH, size=(STEPS, TEXTS, 1))
    batches = [{"tokens": tokens[at], "labels": tokens[at + 1]} for at in starts + range(LENGTH)]
    small = partial(_text_batch, vocab=VOCABULARY, batch=TEXTS, seq=LENGTH)
    with exported(replace(REAL_MODELS["distilgpt2"], make_batch=small)) as folder:
        model = taut.Model(folder / "distilgpt2.onnx")

    print("      state, MiB  arena, MiB  CPU s/step  first 10  last 10  mean gap  largest gap")
    curves: dict[str, list[float]] = {}
    for state in STATES:
        trainer = taut.Trainer(model, optimizer=taut.AdamW(1e-4), optimizer_state=state, threads=1)
        losses, seconds = curves.setdefault(state, []), []
        for batch in batches:
            start = time.process_time()
            losses.append(float(trainer.step(batch)["loss"]))
            seconds.append(time.process_time() - start)
        plan, gaps = trainer.plan(batches[0]), np.abs(np.subtract(losses, curves["f32"]))
        print(
            f"{state:<6}{plan.state_bytes / 2**20:>10.1f}{plan.arena_bytes / 2**20:>12.1f}"
            f"{statistics.median(seconds):>12.3f}{np.mean(losses[:10]):>10.4f}"
            f"{np.mean(losses[-10:]):>9.4f}{gaps.mean():>10.5f}{gaps.max():>13.5f}",
            flush=True,
        )
        del trainer


if __name__ == "__main__":
    main()
