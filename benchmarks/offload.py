"""Fine-tunes GPT-2 in 256 MiB, beside no budget and beside PyTorch. `make bench-offload` runs it.

The offload folder is in TMPDIR, which must lie on a disk.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch

from contest import Contender, hold, lead, median_seconds, verdict
from models import exported
from real_models import GPT2
from time_taut import open_workload

BUDGET = 256 * 2**20
MOST_TIME = 2.5
STEPS = 10


def largest_gap(folder: Path, options: dict[str, Any]) -> float:
    """Between the losses of Taut and of PyTorch, relative to the latter."""
    trainer, batch = open_workload(folder, GPT2.name, **options)
    model = GPT2.model()
    optimizer = GPT2.optimizer.build(model)
    gaps: list[float] = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(**GPT2.batch())
        loss.backward()
        if "clip_norm" in options:
            torch.nn.utils.clip_grad_norm_(model.parameters(), options["clip_norm"])
        optimizer.step()
        gaps.append(abs(float(trainer.step(batch)["loss"]) / loss.item() - 1))
    return max(gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with exported(GPT2) as folder:
        tight: dict[str, Any] = {"memory": BUDGET, "offload": str(folder)}
        clipped = tight | {"clip_norm": 1}

        def taut_with(options: dict[str, Any], *more: str) -> Contender:
            return Contender("time_budget.py", [str(folder), GPT2.name, json.dumps(options), *more])

        contenders = {
            "no budget": taut_with({}),
            "256 MiB": taut_with(tight),
            "256 MiB, clipped": taut_with(clipped),
            "256 MiB, cache dropped": taut_with(tight, "cold"),
            "PyTorch": Contender("time_torch.py", [GPT2.name]),
        }
        samples = hold(GPT2.name, contenders, rounds)
        print(f"{'':<24} step, s  time  growth, MiB")
        for title, own in samples.items():
            ratio, growth = lead(samples["no budget"], own), own[-1].peak_bytes
            is_met = growth <= BUDGET and (title != "256 MiB" or ratio <= MOST_TIME)
            print(
                f"{title:<24}{median_seconds(own):>8.2f}{ratio:>6.2f}{growth / 2**20:>13.0f} ",
                verdict(is_met) if title.startswith("256") else "",
                flush=True,
            )
        for title, options in (("256 MiB", tight), ("256 MiB, clipped", clipped)):
            gap = largest_gap(folder, options)
            print(f"{title}: within {gap:.1e} of PyTorch's loss for {STEPS} steps", flush=True)


if __name__ == "__main__":
    main()
