"""The jobs of jobs.py as files, which Taut opens without PyTorch."""

import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import taut

Arrays = dict[str, NDArray[Any]]


def export(name: str, folder: Path) -> None:
    from jobs import JOBS

    job = JOBS[name]
    batches = job.batches()
    # The exporter warns at length about exporting a model as it trains.
    with warnings.catch_warnings(action="ignore"):
        model = taut.from_torch(job.model(), batches[0], output_names=["loss"])
    model.save(folder / f"{name}.onnx")
    for index, batch in enumerate(batches):
        arrays = {key: x.numpy() for key, x in batch.items()}
        np.savez(folder / f"{name}.{index}.npz", allow_pickle=False, **arrays)
    # This file comes last, so it shows that the others are complete.
    spec = {key: getattr(job, key) for key in ("batch_count", "lora_rank", "trained", "clip_norm")}
    (folder / f"{name}.json").write_text(json.dumps(spec))


@contextmanager
def exported(name: str, kept_in: Path | None) -> Iterator[Path]:
    """A folder with the job's files. Those that `kept_in` already has are used as they are."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept_in or Path(temporary)
        if not (folder / f"{name}.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            export(name, folder)
        yield folder


def open_job(folder: Path, name: str, **options: Any) -> tuple[taut.Trainer, list[Arrays]]:
    spec = json.loads((folder / f"{name}.json").read_text())
    if spec["lora_rank"]:
        options["lora"] = taut.LoRA(rank=spec["lora_rank"], targets=["*_proj.weight"])
    elif spec["trained"] != ["*"]:
        options["train"] = spec["trained"]
    trainer = taut.Trainer(
        folder / f"{name}.onnx", "loss", taut.AdamW(lr=2e-5), clip_norm=spec["clip_norm"], **options
    )
    paths = [folder / f"{name}.{index}.npz" for index in range(spec["batch_count"])]
    return trainer, [taut.load_tensors(path) for path in paths]
