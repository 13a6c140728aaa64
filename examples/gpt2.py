"""Fine-tunes all of GPT-2 in 256 MiB, with the `taut` command. `make gpt2` runs this script.

The model is openai-community/gpt2 by Radford and others, under the MIT licence. The text is that
of the licences in /usr/share/common-licenses. PyTorch only exports the model.

python gpt2.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

import taut

MODEL = "openai-community/gpt2"
TEXTS = [Path("/usr/share/common-licenses") / name for name in ("GPL-3", "Apache-2.0")]
LENGTH = 512


def prepare(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    lines = [line for path in TEXTS for line in path.read_text().splitlines()]
    tokens = np.concatenate([tokenizer.encode(line.strip() + "\n") for line in lines])
    rows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    for name, part in (("train", rows[:-2]), ("validation", rows[-2:])):
        arrays = {"input_ids": part, "attention_mask": np.ones_like(part), "labels": part}
        taut.save_tensors(folder / f"{name}.npz", arrays)

    module = transformers.GPT2LMHeadModel.from_pretrained(MODEL).train()
    ids = torch.from_numpy(rows[:1])
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    taut.from_torch(module, example).save(folder / "gpt2.onnx")


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    prepare(folder)
    job = """gpt2.onnx --data train.npz --loss cross-entropy --shift --optimizer adamw --lr 5e-5
        --batch-size 1 --memory 256MiB --offload ."""
    training = "--validation validation.npz --epochs 2 --weights-only -o tuned.onnx"
    subprocess.run(["taut", "plan", *job.split()], cwd=folder, check=True)
    timed = ["time", "--format=peak resident memory: %M KiB"]
    subprocess.run(
        [*timed, "taut", "train", *job.split(), *training.split()], cwd=folder, check=True
    )


if __name__ == "__main__":
    main()
