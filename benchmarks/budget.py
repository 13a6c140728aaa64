"""Times a training step under budgets, and reads the process's memory. `make bench-budget` runs it.

A budget is what the weights and the state need, and a share of the arena that there is without one.
"""

import argparse
from pathlib import Path

import taut
from contest import Contender, hold, lead, verdict
from models import MODELS, exported, parse_arguments
from time_taut import open_workload

# By the share of the arena: how many times as long a step may take, and on which models.
TARGETS = {
    0.5: (1.2, ["resnet18", "gpt-tied", "encoder", "gpt-long"]),
    0.25: (1.4, ["encoder", "gpt-long"]),
}
OVERHEAD_BYTES = 48 * 2**20


def plan_for(folder: Path, name: str, budget: int | None = None) -> taut.Plan:
    trainer, batch = open_workload(folder, name, budget)
    return trainer.plan(batch)


def compare(folder: Path, name: str, rounds: int) -> None:
    free = plan_for(folder, name)
    plans = {1.0: free}
    contenders = {"1.0": Contender("time_taut.py", [str(folder), name])}
    for share in TARGETS:
        budget = free.total_bytes - int((1 - share) * free.arena_bytes)
        try:
            plans[share] = plan_for(folder, name, budget)
        except taut.BudgetError as error:
            least = 1 - (free.total_bytes - error.minimum_bytes) / free.arena_bytes
            print(f"{name:<12}{share:>6.2f}  refused; the least share is {least:.2f}")
            continue
        contenders[str(share)] = Contender("time_taut.py", [str(folder), name, str(budget)])

    samples = hold(name, contenders, rounds)
    for share, plan in plans.items():
        own = samples[str(share)]
        ratio, growth = lead(samples["1.0"], own), own[-1].peak_bytes
        most, names = TARGETS.get(share, (0.0, []))
        is_met = growth <= plan.total_bytes + OVERHEAD_BYTES and (
            name not in names or ratio <= most
        )
        print(
            f"{name:<12}{share:>6.2f}{plan.arena_bytes / 2**20:>12.0f}"
            f"{plan.total_bytes / 2**20:>12.0f}{growth / 2**20:>13.0f}{ratio:>6.2f} ",
            verdict(is_met),
            flush=True,
        )


def main() -> None:
    args = parse_arguments(argparse.ArgumentParser(description=__doc__), TARGETS[0.5][1])
    print(f"{'':<12} share  arena, MiB  total, MiB  growth, MiB  time")
    for name in args.models:
        with exported(MODELS[name]) as folder:
            compare(folder, name, args.rounds)


if __name__ == "__main__":
    main()
