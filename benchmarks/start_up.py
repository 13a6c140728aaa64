"""Times what comes before the first step, and before that for a new shape.

`make bench-start-up` runs this. The time of a later step is taken off both.
"""

import argparse
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contest import verdict
from sampling import seconds_of
from time_taut import open_workload

MOST_TO_START, MOST_FOR_A_SHAPE = 1.0, 0.3


def measure(folder: Path, name: str) -> tuple[float, float]:
    def extra_seconds(batch: Mapping[str, NDArray[Any]]) -> float:
        first, *later = (seconds_of(lambda: trainer.step(batch)) for _ in range(3))
        return first - min(later)

    start = time.perf_counter()
    trainer, batch = open_workload(folder, name)
    opening = time.perf_counter() - start
    one_more = {key: np.concatenate([x, x[:1]]) for key, x in batch.items()}
    return opening + extra_seconds(batch), extra_seconds(one_more)


def main() -> None:
    # Here, so that the measuring processes do not import PyTorch.
    from models import exported, parse_arguments
    from workloads import WORKLOADS

    args = parse_arguments(argparse.ArgumentParser(description=__doc__), WORKLOADS)
    print(f"{'':<12}from the file, s  a new shape, s")
    for name in args.models:
        inputs = WORKLOADS[name].onnx.inputs or WORKLOADS[name].batch()
        with (
            exported(WORKLOADS[name], dynamic_axes={x: {0: "batch"} for x in inputs}) as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
        ):
            rounds = [fresh.submit(measure, folder, name).result() for _ in range(args.rounds)]
        start, shape = map(statistics.median, zip(*rounds, strict=True))
        is_met = start < MOST_TO_START and shape < MOST_FOR_A_SHAPE
        print(f"{name:<12}{start:>16.2f}{shape:>16.2f}  {verdict(is_met)}", flush=True)


if __name__ == "__main__":
    main()
