"""Times contenders that live in separate processes.

A shared machine's speed drifts, so they take turns, and the FMA peak is measured between turns.
"""

import json
import math
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

# PyTorch allocates in every step, and is faster if malloc keeps the pages that are freed.
KEEP_FREED_PAGES = {"MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_MMAP_MAX_": "0"}


@dataclass(frozen=True)
class Contender:
    """A script in this folder that calls `sampling.serve`."""

    script: str
    arguments: Sequence[str]
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int
    fma_flops_per_second: float = math.nan


Samples = dict[str, list[Sample]]


def _fma_peak() -> float:
    # Idle threads spin for a while after a step, which would lower the reading.
    time.sleep(0.25)
    return 1e9 * float(subprocess.check_output(["fma_peak"]))


class Started:
    """A contender's process. Its first answer is the result of its first step."""

    def __init__(self, contender: Contender) -> None:
        script = str(Path(__file__).with_name(contender.script))
        self.title = " ".join([contender.script, *contender.arguments])
        self.process = subprocess.Popen(
            [contender.python, script, *contender.arguments],
            0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **contender.environment},
        )

    def answer(self, seconds: float | None = None) -> Any:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            raise ChildProcessError(f"{self.title} did not answer in time")
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise ChildProcessError(f"{self.title} failed")

    def sample(self, seconds: float | None = None) -> Sample:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return Sample(*self.answer(seconds))

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def hold(
    name: str, contenders: Mapping[str, Contender], rounds: int, tolerance: float = 1e-3
) -> Samples:
    """All must agree on their first result."""
    with ExitStack() as stack:
        processes, results = {}, {}
        for title, each in contenders.items():
            processes[title] = Started(each)
            stack.enter_context(processes[title].process)
            results[title] = processes[title].answer()
        if not math.isclose(min(results.values()), max(results.values()), rel_tol=tolerance):
            sys.exit(f"error: the results for {name} differ: {results}")

        samples: Samples = {title: [] for title in contenders}
        after = _fma_peak()
        for number in range(rounds):
            for title in reversed(processes) if number % 2 else processes:
                sample = processes[title].sample()
                before, after = after, _fma_peak()
                samples[title].append(replace(sample, fma_flops_per_second=(before + after) / 2))
        return samples


def median_seconds(samples: Sequence[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def lead(ours: Sequence[Sample], theirs: Sequence[Sample]) -> float:
    """How many times as fast: the median over the rounds."""
    return statistics.median(b.seconds / a.seconds for a, b in zip(ours, theirs, strict=True))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
