"""Times a loop of `step` on batches of ever new lengths. `make bench-lengths` runs this.

It prints the share of the loop's time in which no program runs, which is mostly compiling. The
first step is left out, since it also loads the weights. The profiler's own work counts
against Taut.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import taut
from contest import verdict
from job_files import exported, open_job
from jobs import JOBS, Rng
from models import parse_arguments
from sampling import seconds_of

NAMES = ["classify", "chat-lora", "summarise"]
MOST_SHARE = 0.03


def seconds_of_last_run(trainer: taut.Trainer) -> float:
    """From the start of its first kernel to the end of its last."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        trainer.profile().save_trace(trace)
        first, *_, last = json.loads(trace.read_text())["traceEvents"]
    return float(last["ts"] + last["dur"] - first["ts"]) / 1e6


def measure(folder: Path, name: str, steps: int, precision: str) -> tuple[int, float, float]:
    """Returns the number of different shapes, the loop's seconds, and those outside programs."""
    trainer, (first, *_) = open_job(folder, name, precision=precision, profile=True)
    trainer.step(first)
    rng, shapes, seconds, running = Rng(2), set(), 0.0, 0.0
    for _ in range(steps):
        batch = {key: x.numpy() for key, x in JOBS[name].make_batch(rng).items()}
        shapes.add(tuple(x.shape for x in batch.values()))
        seconds += seconds_of(partial(trainer.step, batch))
        running += seconds_of_last_run(trainer)
    return len(shapes), seconds, seconds - running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="f32", choices=["f32", "bf16"])
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="keeps the exported jobs")
    args = parse_arguments(parser, NAMES, rounds=100)
    print(f"{'':<13}steps  shapes  loop, s  outside programs, s  share  target")
    for name in args.models:
        with exported(name, args.exports) as folder:
            shapes, seconds, outside = measure(folder, name, args.rounds, args.precision)
        share = outside / seconds
        print(
            f"{name:<13}{args.rounds:>5}{shapes:>8}{seconds:>9.1f}{outside:>21.2f}{share:>7.1%}"
            f"{MOST_SHARE:>8.0%}  {verdict(share < MOST_SHARE)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
