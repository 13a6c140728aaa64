"""Times `fit` on a frozen model with a new head, for one epoch and for ten.

The frozen part runs once for each sample, so ten epochs should take at most twice as long as one.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import taut

CLASSES = 4
Rng = np.random.Generator
Job = tuple[taut.Model, taut.LinearHead, dict[str, Any]]


def convolutions(rng: Rng, samples: int) -> Job:
    """Eight convolutions on pictures of 64 x 64."""
    builder = taut.Builder()
    x, channels = builder.input("x", "float32", ["batch", 3, 64, 64]), 3
    for layer, out in enumerate([32, 32, 64, 64, 128, 128, 256, 256]):
        values = rng.standard_normal((out, channels, 3, 3), np.float32)
        kernel = builder.parameter(f"conv{layer}.weight", values * (2 / 9 / channels) ** 0.5)
        strides = [2 if out > channels > 3 else 1] * 2
        x = builder.op("Relu", [builder.op("Conv", [x, kernel], pads=[1] * 4, strides=strides)])
        channels = out
    builder.output(builder.op("Identity", [x], name="features"), "float32", ["batch", 256, 8, 8])
    head = taut.LinearHead("features", CLASSES, pooling="mean")
    return builder.build(), head, {"x": rng.standard_normal((samples, 3, 64, 64), np.float32)}


def ragged_text(rng: Rng, samples: int) -> Job:
    """Texts of 8 to 64 tokens, most of them short."""
    encoder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    lengths = np.clip(rng.lognormal(3, 0.5, samples).astype(int), 8, 64)
    ids = [rng.integers(1000, 30_000, length) for length in lengths]
    data = {
        "input_ids": ids,
        "attention_mask": [np.ones_like(x) for x in ids],
        "token_type_ids": [np.zeros_like(x) for x in ids],
    }
    head = taut.LinearHead("last_hidden_state", CLASSES, mask="attention_mask")
    return taut.Model(encoder), head, data


JOBS: dict[str, Callable[[Rng, int], Job]] = {
    "convolutions": convolutions,
    "ragged-text": ragged_text,
}


def time_fit(job: Job, epochs: int) -> tuple[float, float]:
    """Returns the seconds on the clock and of the CPU, with those for compiling."""
    model, head, data = job
    trainer = taut.Trainer(model, taut.CrossEntropy("logits"), head=head, train=["head.*"])
    clock, cpu = time.perf_counter(), time.process_time()
    trainer.fit(data, epochs=epochs, batch_size=32, progress=False)
    return time.perf_counter() - clock, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, action="append", help="by default all")
    parser.add_argument("--samples", type=int, default=2000)
    arguments = parser.parse_args()
    print("| Job | 1 epoch | 10 epochs | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    for name in arguments.job or JOBS:
        rng = np.random.default_rng(0)
        job = JOBS[name](rng, arguments.samples)
        job[2]["labels"] = rng.integers(CLASSES, size=arguments.samples)
        (one, one_cpu), (ten, ten_cpu) = time_fit(job, 1), time_fit(job, 10)
        print(f"| {name} | {one:.2f} s | {ten:.2f} s | {ten / one:.2f} | {ten_cpu / one_cpu:.2f} |")


if __name__ == "__main__":
    main()
