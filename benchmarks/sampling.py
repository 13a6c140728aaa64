"""Measures one contender, inside its own process."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

WARM_UP_STEPS = 2
MINIMUM_STEPS = 5
MINIMUM_SECONDS = 2.0

Step = Callable[[], float]
"""Makes one training step and returns its loss."""


@dataclass(frozen=True)
class Sample:
    first_loss: float
    step_seconds: float
    peak_bytes: int
    fma_flops_per_second: float


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0])


def _fma_peak() -> float:
    # Idle OpenMP threads spin for a while after a step, which would lower the reading.
    time.sleep(0.25)
    return 1e9 * float(subprocess.check_output(["fma_peak"]))


def print_sample(set_up: Callable[[], Step]) -> None:
    """Prints a Sample as JSON. Memory counts from here on, so all imports must be done."""
    after_imports = _status_bytes("VmRSS")
    step = set_up()
    first_loss = step()

    fma_before = _fma_peak()
    for _ in range(WARM_UP_STEPS):
        step()
    seconds: list[float] = []
    deadline = time.perf_counter() + MINIMUM_SECONDS
    while len(seconds) < MINIMUM_STEPS or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)

    sample = Sample(
        first_loss=first_loss,
        step_seconds=statistics.median(seconds),
        peak_bytes=_status_bytes("VmHWM") - after_imports,
        fma_flops_per_second=(fma_before + _fma_peak()) / 2,
    )
    print(json.dumps(asdict(sample)))
