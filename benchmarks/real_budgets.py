"""Holds jobs on real models against their budgets, by the system's own count of resident memory.

`make check-budgets` runs this. A job that is refused runs again in the minimum that the refusal
names. The models come from Hugging Face, and PyTorch only exports wav2vec 2.0.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

import taut
from random_llamas import LLAMAS
from sampling import status_bytes

MIB = 2**20
REFUSED = 3
LONGEST_CLIP = 44_000
RNG = np.random.default_rng(0)

Row = tuple[str, int, int]
"""A job's title, the budget in which it ran, and its peak."""


def command(title: str, arguments: str, budget: int) -> Row:
    timed = ["time", "--quiet", "--format=%M", "--output=peak", "taut", *shlex.split(arguments)]
    result = subprocess.run([*timed, f"--memory={budget}"], capture_output=True, text=True)
    if result.returncode == REFUSED:
        minimum = int(re.findall(r"\((\d+) bytes\)", result.stderr)[0])
        if minimum > budget:
            return command(f"{title}, refused {budget / MIB:.0f}", arguments, minimum)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return title, budget, 1024 * int(Path("peak").read_text())


def texts(count: int, longest: int, words: int) -> dict[str, list[np.ndarray]]:
    ids = [RNG.integers(words, size=size) for size in RNG.integers(8, longest, count)]
    return {"input_ids": ids, "attention_mask": [np.ones_like(x) for x in ids]}


def predict_clips(budget: int) -> None:
    """Prints what a predictor adds to this process, which must not have held more before."""
    clip = RNG.standard_normal((1, LONGEST_CLIP), np.float32)
    idle = status_bytes("VmRSS")
    predictor = taut.Predictor("model.onnx", memory=budget)
    for length in RNG.permutation(np.arange(8_000, LONGEST_CLIP, 150)):
        predictor.run({"audio": clip[:, :length]})
    print(status_bytes("VmHWM") - idle)


def speech() -> Iterator[Row]:
    import torch
    import transformers

    module = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    with warnings.catch_warnings(action="ignore"):
        axes = {"audio": [0, 1]}
        model = taut.from_torch(
            module, torch.randn(2, 16_000), input_names=["audio"], dynamic_axes=axes
        )
    model.save("model.onnx")
    title, budget = "wav2vec2, 240 lengths", 450 * MIB
    try:
        taut.Predictor("model.onnx", memory=budget).plan({"audio": (1, LONGEST_CLIP)})
    except taut.BudgetError as error:
        title, budget = f"{title}, refused {budget // MIB}", error.minimum_bytes
    growth = subprocess.check_output([sys.executable, __file__, f"--clips-in={budget}"])
    yield title, budget, int(growth)

    clips = [
        RNG.standard_normal(size, np.float32) for size in RNG.integers(8_000, LONGEST_CLIP, 24)
    ]
    taut.save_tensors("clips.npz", {"audio": clips, "targets": RNG.integers(1, 32, (24, 8))})
    job = "train model.onnx --data clips.npz --loss ctc --batch-major --batch-size 1"
    job += " --input-lengths '' --target-lengths '' --train 'lm_head.*' -o tuned.onnx"
    for buckets in (4, 12):
        yield command(f"wav2vec2, {buckets} buckets", f"{job} --buckets {buckets}", 460 * MIB)


def encoder() -> Iterator[Row]:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    taut.save_tensors("texts.npz", texts(96, 128, 30_000) | {"labels": np.arange(96) % 3})
    job = f"train {model} --data texts.npz --loss cross-entropy --batch-size 4"
    job += " --head last_hidden_state --classes 3 --pooling mean --lr 1e-5 --offload ."
    yield command("MiniLM, offloaded", f"{job} --buckets 8 --save-weights all.npz", 128 * MIB)
    job += " --load-weights all.npz -o tuned.onnx"
    yield command("MiniLM, --load-weights", job, 32 * MIB)


def decoder() -> Iterator[Row]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    data = texts(16, 256, 49_000)
    taut.save_tensors("chats.npz", data | {"labels": data["input_ids"]})
    job = f"train {model} --data chats.npz --loss cross-entropy --shift --batch-size 4 --buckets 2"
    yield command("SmolLM2, LoRA", f"{job} --lora-rank 8 -o tuned/", 700 * MIB)


def large() -> Iterator[Row]:
    LLAMAS["1.7B"].write(Path())
    ids = RNG.integers(LLAMAS["1.7B"].words, size=(1, 16))
    np.savez("text.npz", input_ids=ids)
    yield command("1.7B, offloaded", "run . --data text.npz --offload . -o out.npz", 29 * MIB)


JOBS: dict[str, Callable[[], Iterator[Row]]] = {
    job.__name__: job for job in (speech, encoder, decoder, large)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--clips-in", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.clips_in:
        predict_clips(args.clips_in)
        return
    print(f"{'':<44}budget, MiB  peak, MiB")
    passed = []
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for title, budget, peak in JOBS[name]():
                print(f"{title:<44}{budget / MIB:>11.0f}{peak / MIB:>11.0f}", flush=True)
                passed += [title] if peak > budget else []
    if passed:
        sys.exit(f"error: the budget was passed by {'; '.join(passed)}")


if __name__ == "__main__":
    main()
