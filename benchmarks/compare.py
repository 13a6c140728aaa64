"""Times a training step of Taut beside PyTorch eager. `make bench` sets up and runs this.

A shared machine's speed drifts, so the contenders alternate, each sample is a fresh process, and
the FMA peak is measured just before and after every sample.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from sampling import Sample
from workloads import WORKLOADS, Workload, export

HERE = Path(__file__).parent

Samples = dict[str, list[Sample]]


def measure(workload: Workload, rounds: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        # The exporter warns at length about exporting a model as it trains.
        with warnings.catch_warnings(action="ignore"):
            export(workload, Path(folder))
        commands = {
            "Taut": [sys.executable, str(HERE / "time_taut.py"), folder, workload.name],
            "PyTorch": [sys.executable, str(HERE / "time_torch.py"), workload.name],
        }
        samples: Samples = {contender: [] for contender in commands}
        for round_number in range(1, rounds + 1):
            for contender in commands if round_number % 2 else reversed(commands):
                sample = Sample(**json.loads(subprocess.check_output(commands[contender])))
                samples[contender].append(sample)
                print(
                    f"{workload.name}, round {round_number}: {contender} "
                    f"{1e3 * sample.step_seconds:.2f} ms, "
                    f"FMA peak {sample.fma_flops_per_second / 1e9:.0f} GFLOP/s",
                    file=sys.stderr,
                )

    ours, theirs = samples["Taut"][0].first_loss, samples["PyTorch"][0].first_loss
    if not math.isclose(ours, theirs, rel_tol=1e-3):
        sys.exit(f"error: on {workload.name}, Taut's loss is {ours} but PyTorch's is {theirs}")
    return samples


def print_results(workload: Workload, samples: Samples) -> None:
    seconds = {
        contender: statistics.median(sample.step_seconds for sample in own)
        for contender, own in samples.items()
    }
    ratio = seconds["Taut"] / seconds["PyTorch"]
    for contender, own in samples.items():
        memory = statistics.median(sample.peak_bytes for sample in own)
        share = statistics.median(
            workload.flops_per_step / sample.step_seconds / sample.fma_flops_per_second
            for sample in own
        )
        row = (
            f"{workload.name:<12}{contender:<9}{1e3 * seconds[contender]:>9.2f}"
            f"{memory / 2**20:>10.0f}{share:>13.0%}"
        )
        if contender == "Taut":
            row += f"{ratio:>17.2f}  {'met' if ratio <= 1 else 'MISSED'}"
        print(row)


def main() -> None:
    known = list(WORKLOADS)
    parser = argparse.ArgumentParser(description="Times Taut beside PyTorch eager.")
    parser.add_argument("models", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in known]:
        parser.error(f"unknown model {unknown[0]!r}; choose from {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = {name: measure(WORKLOADS[name], args.rounds) for name in args.models}

    print(f"\n{'':<21}{'step, ms':>9}{'peak MiB':>10}{'of FMA peak':>13}  time vs PyTorch  target")
    for name, samples in results.items():
        print_results(WORKLOADS[name], samples)
    print(
        f"\nMedians over {args.rounds} round(s). Memory is the peak resident size above that "
        "after imports.\nThe target is to be no slower than PyTorch eager."
    )


if __name__ == "__main__":
    main()
