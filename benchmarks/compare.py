"""Times a training step of Taut beside PyTorch. `make bench-training` runs this."""

import argparse
import statistics
from collections.abc import Sequence

from contest import (
    KEEP_FREED_PAGES,
    Contender,
    Sample,
    Samples,
    hold,
    lead,
    median_seconds,
    verdict,
)
from models import MODELS, exported, parse_arguments
from workloads import WORKLOADS, Workload

# Times as fast as the faster of eager and compiled PyTorch.
TARGETS = {
    "mlp": 3.0,
    "resnet18": 1.3,
    "gpt-tied": 2.0,
    "encoder": 1.4,
    "speech-ctc": 1.3,
    "gpt-long": 1.7,
    "distilgpt2": 1.3,
    "mobilenetv3": 1.3,
}
# A step that runs at this share of the FMA peak has met its target too.
ENOUGH_OF_PEAK = 0.85


def measure(workload: Workload, rounds: int, peer: str | None) -> Samples:
    name = workload.name
    with exported(workload) as folder:
        contenders = {
            "Taut": Contender("time_taut.py", [str(folder), name]),
            "eager": Contender("time_torch.py", [name]),
            "compile": Contender("time_torch.py", [name, "compile"]),
        }
        # The real models need more packages than PyTorch.
        if peer and name in WORKLOADS:
            contenders["peer"] = Contender("time_torch.py", [name], peer, KEEP_FREED_PAGES)
        return hold(name, contenders, rounds)


def print_results(workload: Workload, samples: Samples) -> None:
    def share_of_peak(own: Sequence[Sample]) -> float:
        return statistics.median(
            workload.flops_per_step / each.seconds / each.fma_flops_per_second for each in own
        )

    ours = samples["Taut"]
    for title, own in samples.items():
        row = (
            f"{workload.name:<13}{title:<8}{1e3 * median_seconds(own):>9.2f}"
            f"{own[-1].peak_bytes / 2**20:>10.0f}{share_of_peak(own):>13.0%}"
        )
        if title == "Taut":
            peak = statistics.median(each.fma_flops_per_second for each in own)
            row += f" of {peak / 1e9:.0f} GFLOP/s"
        else:
            ratio, target = lead(ours, own), 1 if title == "peer" else TARGETS[workload.name]
            is_at_peak = title != "peer" and share_of_peak(ours) >= ENOUGH_OF_PEAK
            row += f"{ratio:>13.2f}{target:>8.1f}  {verdict(ratio >= target or is_at_peak)}"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Taut beside PyTorch.")
    parser.add_argument("--peer", metavar="PYTHON", help="has another PyTorch; malloc is tuned")
    args = parse_arguments(parser, MODELS)
    print(f"{'':<21} step, ms  peak MiB  of FMA peak  Taut's lead  target")
    for name in args.models:
        print_results(MODELS[name], measure(MODELS[name], args.rounds, args.peer))


if __name__ == "__main__":
    main()
