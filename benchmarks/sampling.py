"""A contender's side of a comparison. It lives in a process of its own, and waits for its turns."""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

DEVICE: Any = os.environ.get("BENCHMARK_DEVICE", "cpu")
MINIMUM_STEPS = 2
MINIMUM_SECONDS = 1.0

Step = Callable[[], float]
"""Makes one step, and returns a number by which the contenders' results are compared."""


def one_pass(steps: Sequence[Callable[[], object]], result: float) -> Step:
    """Makes one step of several. The caller gives its result, since dropout would change a loss."""

    def run() -> float:
        for step in steps:
            step()
        return result

    return run


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0])


def serve(set_up: Callable[[], Step]) -> None:
    """Prints the first step's result, and then a sample for each line of input.

    Memory counts from here on, so all imports must be done.
    """
    after_imports = status_bytes("VmRSS")
    step = set_up()
    first_result = step()
    step()
    print(json.dumps(first_result), flush=True)
    for _ in sys.stdin:
        seconds: list[float] = []
        while len(seconds) < MINIMUM_STEPS or sum(seconds) < MINIMUM_SECONDS:
            seconds.append(seconds_of(step))
        sample = statistics.median(seconds), status_bytes("VmHWM") - after_imports
        print(json.dumps(sample), flush=True)
