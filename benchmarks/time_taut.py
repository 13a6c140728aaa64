"""Taut as a contender, on an exported workload. It never imports PyTorch.

python time_taut.py FOLDER NAME
"""

import json
import sys
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import taut
from sampling import DEVICE, Step, serve


def loss_of(output: str) -> str | taut.CTC:
    """No exporter can write a CTC loss, so that model ends at its log-probabilities."""
    return taut.CTC(output) if output == "log_probs" else output


def open_workload(
    folder: Path, name: str, **options: Any
) -> tuple[taut.Trainer, dict[str, NDArray[Any]]]:
    spec = json.loads((folder / f"{name}.json").read_text())
    optimizer = getattr(taut, spec["optimizer"]["kind"])(**spec["optimizer"]["options"])
    trainer = taut.Trainer(folder / f"{name}.onnx", loss_of(spec["output"]), optimizer, **options)
    return trainer, taut.load_tensors(folder / f"{name}.npz")


def set_up(folder: Path, name: str) -> Step:
    trainer, batch = open_workload(folder, name, device=DEVICE)
    return lambda: float(trainer.step(batch)["loss"])


if __name__ == "__main__":
    serve(lambda: set_up(Path(sys.argv[1]), sys.argv[2]))
