"""Times two ranks of one thread beside one, and beside PyTorch's DDP over gloo.

`make bench-distributed` runs it. Each rank brings one of the workload's batches to a step.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from contest import verdict
from models import MODELS, exported, parse_arguments

LEAST_EFFICIENCY = 0.85
ALONE, REPLICAS, DDP = "1 rank", "2 replicas", "PyTorch DDP"
# The ranks, and Taut's options.
CONTENDERS: dict[str, tuple[int, dict[str, object] | None]] = {
    ALONE: (1, {}),
    "2 unconnected processes": (2, {}),
    REPLICAS: (2, {"distributed": True}),
    DDP: (2, None),
    "2 replicas, sharded": (2, {"shard_optimizer": True}),
    "2 stages": (2, {"pipeline_stages": 2, "accumulate": 8}),
    # The embedding table is half of the weights, and next to none of the work.
    "2 stages, cut for memory": (
        2,
        {"pipeline_stages": 2, "accumulate": 8, "pipeline_cuts": ["/Add_output_0"]},
    ),
}
Figures = dict[str, float]


def measure(folder: Path, name: str, title: str) -> Figures:
    """The largest of each figure over the ranks."""
    count, options = CONTENDERS[title]
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]
    way = "ddp" if options is None else json.dumps(options)
    script = Path(__file__).with_name("time_ranks.py")
    subprocess.run([*launcher, str(count), sys.executable, script, folder, name, way], check=True)
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(count)]
    return {key: max(each[key] for each in ranks) for key in ranks[0]}


def compare(folder: Path, name: str, rounds: int) -> None:
    samples: dict[str, list[Figures]] = {title: [] for title in CONTENDERS}
    for number in range(rounds):
        for title in reversed(CONTENDERS) if number % 2 else CONTENDERS:
            samples[title].append(measure(folder, name, title))
    losses = [own[0]["loss"] for own in samples.values()]
    if not math.isclose(min(losses), max(losses), rel_tol=1e-3):
        sys.exit(f"error: the losses for {name} differ: {losses}")

    def lead(ours: str, theirs: str) -> float:
        pairs = zip(samples[ours], samples[theirs], strict=True)
        return statistics.median(b["seconds"] / a["seconds"] for a, b in pairs)

    print(f"{name:<26} step, s  efficiency  weights, MiB  state, MiB  total, MiB")
    for title, own in samples.items():
        seconds = statistics.median(each["seconds"] for each in own)
        keys = [key for key in ("weights", "state", "total") if key in own[0]]
        sizes = "".join(f"{own[0][key] / 2**20:>13.0f}" for key in keys)
        print(f"{title:<26}{seconds:>8.2f}{lead(title, ALONE):>12.0%}{sizes}")
    efficiency, over_ddp = lead(REPLICAS, ALONE), lead(REPLICAS, DDP)
    print(f"efficiency of {REPLICAS}: {efficiency:.0%}", verdict(efficiency >= LEAST_EFFICIENCY))
    print(f"lead over DDP: {over_ddp:.2f}", verdict(over_ddp > 1))


def main() -> None:
    args = parse_arguments(argparse.ArgumentParser(description=__doc__), ["encoder"])
    for name in args.models:
        axes = {key: {0: "batch"} for key in MODELS[name].batch()}
        with exported(MODELS[name], dynamic_axes=axes) as folder:
            compare(folder, name, args.rounds)


if __name__ == "__main__":
    main()
