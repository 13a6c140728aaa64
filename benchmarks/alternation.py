"""Times several of Taut's programs for one workload against each other.

They alternate step by step in one process, so that a drift in the machine's speed meets all alike.
"""

import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

import taut
from time_taut import loss_of
from workloads import Workload, export

Batch = Mapping[str, ArrayLike]


def trainers_for(
    workload: Workload, options: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, taut.Trainer], Batch]:
    optimizer = getattr(taut, workload.optimizer.kind)(**workload.optimizer.options)
    with tempfile.TemporaryDirectory() as folder:
        # The exporter warns at length about exporting a model as it trains.
        with warnings.catch_warnings(action="ignore"):
            export(workload, Path(folder))
        model = taut.Model(Path(folder, f"{workload.name}.onnx"))
        batch = taut.load_tensors(Path(folder, f"{workload.name}.npz"))
    loss = loss_of(workload.onnx.output)
    return {
        title: taut.Trainer(model, loss, optimizer, **own) for title, own in options.items()
    }, batch


def alternate(
    trainers: Mapping[str, taut.Trainer], batch: Batch, rounds: int
) -> list[dict[str, float]]:
    """For each round, the seconds of each trainer's step."""

    def seconds(title: str) -> float:
        start = time.perf_counter()
        trainers[title].step(batch)
        return time.perf_counter() - start

    titles = list(trainers)
    for title in titles:
        seconds(title)  # The first step compiles, loads the weights and touches the arena.
    return [
        {title: seconds(title) for title in (titles if number % 2 else reversed(titles))}
        for number in range(rounds)
    ]
