"""Trains LoRA on large Llamas with the command, in a small budget. `make bench-large` runs this.

TMPDIR must lie on a disk, with 45 GB free for the largest model.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from contest import verdict
from random_llamas import LLAMAS

TOKENS = 512
# How each model's weights are held, and its budget in MiB.
JOBS = {"1.7B": ("bf16", 256), "8B": ("int4", 512)}
MOST_TIME = 1.6


def train(folder: Path, steps: int, *flags: str) -> tuple[float, float, float]:
    """Returns a step's seconds, the process's peak in MiB, and the last loss."""
    command = ["time", "--format=%M", "--output=peak", "taut", "train", ".", "--data=text.npz"]
    command += ["--loss=cross-entropy", "--shift", "--lora-rank=8", "--lr=1e-5", "--json"]
    command += [f"--epochs={steps + 1}", "--save-adapters=adapters/", *flags]
    epochs = json.loads(subprocess.check_output(command, cwd=folder))["epochs"]
    seconds = statistics.median(epoch["seconds"] for epoch in epochs[1:])
    return seconds, int((folder / "peak").read_text()) / 1024, epochs[-1]["loss"]


def measure(name: str, folder: Path, steps: int) -> None:
    frozen, budget = JOBS[name]
    LLAMAS[name].write(folder)
    ids = np.random.default_rng(0).integers(LLAMAS[name].words, size=(1, TOKENS))
    np.savez(folder / "text.npz", input_ids=ids, labels=ids)
    tight = train(folder, steps, f"--frozen={frozen}", f"--memory={budget}MiB", "--offload=.")
    free = train(folder, steps, f"--frozen={frozen}")
    for title, (seconds, peak, loss) in (("no budget", free), (f"{budget} MiB", tight)):
        print(f"{name:<6}{frozen:<6}{title:<11}{seconds:>8.1f}{peak:>11.0f}{loss:>10.5f}")
    ratio = tight[0] / free[0]
    print(f"{ratio:>31.2f} times", verdict(ratio <= MOST_TIME and tight[1] <= budget), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(JOBS), help=" or ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=2, help="the steps to time")
    args = parser.parse_args()
    print(f"{'step, s':>31}{'peak, MiB':>11}{'loss':>10}")
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), args.rounds)


if __name__ == "__main__":
    main()
