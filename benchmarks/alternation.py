"""Times several of Taut's programs for one workload against each other.

They alternate step by step in one process, so that a drift in the machine's speed meets all alike.
"""

import time
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

import taut
from models import exported
from time_taut import loss_of
from workloads import Workload

Batch = Mapping[str, ArrayLike]
Rounds = list[dict[str, float]]


def trainers_for(
    workload: Workload, options: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, taut.Trainer], Batch]:
    optimizer = getattr(taut, workload.optimizer.kind)(**workload.optimizer.options)
    with exported(workload) as folder:
        model = taut.Model(folder / f"{workload.name}.onnx")
        batch = taut.load_tensors(folder / f"{workload.name}.npz")
    loss = loss_of(workload.onnx.output)
    return {
        title: taut.Trainer(model, loss, optimizer, **own) for title, own in options.items()
    }, batch


def alternate(
    trainers: Mapping[str, taut.Trainer], batch: Batch, rounds: int
) -> tuple[Rounds, Rounds]:
    """The seconds of each trainer's step, and its loss."""
    titles = list(trainers)
    for title in titles:
        trainers[title].step(batch)  # It compiles, loads the weights and touches the arena.
    seconds: Rounds = [{} for _ in range(rounds)]
    losses: Rounds = [{} for _ in range(rounds)]
    for number in range(rounds):
        for title in titles if number % 2 else reversed(titles):
            start = time.perf_counter()
            losses[number][title] = float(trainers[title].step(batch)["loss"])
            seconds[number][title] = time.perf_counter() - start
    return seconds, losses
