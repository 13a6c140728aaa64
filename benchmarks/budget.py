"""Times a training step under budgets, and reads the process's memory. `make bench-budget` runs it.

A budget is what the weights and the state need, and a share of the arena that there is without one.
"""

import argparse
import gc
import json
from pathlib import Path

from matplotlib.figure import Figure

import taut
from contest import Contender, Samples, hold, lead, verdict
from models import MODELS, exported, parse_arguments
from sampling import status_bytes
from time_taut import open_workload

NAMES = ["resnet18", "gpt-tied", "encoder", "gpt-long"]
SHARES = (1, 0.75, 0.5, 0.35, 0.25)
# By the share of the arena: how many times as long a step may take, and on which models.
TARGETS = {0.5: (1.2, NAMES), 0.25: (1.4, ["encoder", "gpt-long"])}
PEERS = {"PyTorch": [], "PyTorch, checkpointed": ["checkpoint"]}


def plan_for(folder: Path, name: str, budget: int | None = None) -> taut.Plan:
    trainer, batch = open_workload(folder, name, memory=budget)
    return trainer.plan(batch)


def compare(folder: Path, name: str, rounds: int) -> Samples:
    free = plan_for(folder, name)
    plans: dict[float, taut.Plan] = {}
    contenders = {title: Contender("time_torch.py", [name, *way]) for title, way in PEERS.items()}
    for share in SHARES:
        budget = free.total_bytes - int((1 - share) * free.arena_bytes)
        try:
            plans[share] = plan_for(folder, name, budget)
        except taut.BudgetError as error:
            least = 1 - (free.total_bytes - error.minimum_bytes) / free.arena_bytes
            print(f"{name:<12}{share:>6.2f}  refused; the least share is {least:.2f}")
            break
        options = json.dumps({"memory": budget})
        contenders[str(share)] = Contender("time_budget.py", [str(folder), name, options])

    samples = hold(name, contenders, rounds)
    for share, plan in plans.items():
        own = samples[str(share)]
        ratio, growth = lead(samples["1"], own), own[-1].peak_bytes
        most, names = TARGETS.get(share, (0.0, []))
        is_met = growth <= plan.total_bytes and (name not in names or ratio <= most)
        print(
            f"{name:<12}{share:>6.2f}{plan.arena_bytes / 2**20:>12.0f}"
            f"{plan.arena_bytes / plan.lower_bound_bytes:>12.3f}"
            f"{plan.total_bytes / 2**20:>12.0f}{growth / 2**20:>13.0f}{ratio:>6.2f} ",
            verdict(is_met),
            flush=True,
        )
    for title in PEERS:
        growth, ratio = samples[title][-1].peak_bytes, lead(samples["1"], samples[title])
        print(f"{name:<12}{title:<42}{growth / 2**20:>13.0f}{ratio:>6.2f}", flush=True)
    return samples


def plot(results: dict[str, Samples], path: Path) -> None:
    figure = Figure(figsize=(2.7 * len(results), 3), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (name, samples) in zip(panels, results.items(), strict=True):
        points = {
            title: (own[-1].peak_bytes / 2**20, lead(samples["1"], own))
            for title, own in samples.items()
        }
        ours = [point for title, point in points.items() if title not in PEERS]
        panel.plot(*zip(*ours, strict=True), "o-", markersize=4, label="Taut")
        for title, marker in zip(PEERS, "s^", strict=True):
            panel.plot(*points[title], marker, label=title)
        panel.set(title=name, xlabel="Peak memory, MiB", xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="Time over Taut's with no budget", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def check_steadiness(folder: Path, steps: int = 10_000) -> None:
    plan = plan_for(folder, "mlp")
    budget = (plan.total_bytes + plan.overhead_bytes) // 2
    for offload in (None, folder):
        trainer, batch = open_workload(folder, "mlp", memory=offload and budget, offload=offload)
        readings = []
        for count in (10, steps):
            for _ in range(count):
                trainer.step(batch)
            # Garbage that was freed later would hide growth.
            gc.collect()
            readings.append(status_bytes("VmRSS"))
        growth = readings[1] - readings[0]
        how = "offloaded" if offload else "in memory"
        print(
            f"mlp, {how}, grows by {growth} bytes in {steps} steps ", verdict(abs(growth) < 2**20)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="of time against memory")
    args = parse_arguments(parser, NAMES)
    print(f"{'':<12} share  arena, MiB  over bound  total, MiB  growth, MiB  time")
    results = {}
    for name in args.models:
        with exported(MODELS[name]) as folder:
            results[name] = compare(folder, name, args.rounds)
    if args.plot:
        plot(results, args.plot)
    with exported(MODELS["mlp"]) as folder:
        check_steadiness(folder)


if __name__ == "__main__":
    main()
