"""Times the fine-tuning jobs of jobs.py in Taut beside PyTorch. `make bench-jobs` runs this."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from contest import KEEP_FREED_PAGES, Contender, Samples, hold, lead, median_seconds, verdict
from job_files import exported
from jobs import JOBS
from models import parse_arguments

# Times as fast as the fastest PyTorch, in f32.
TARGETS = {"classify": 2.5, "chat-lora": 2.1, "summarise": 2.1, "masked-lm": 1.9}
# How far the first losses may differ, by precision.
TOLERANCES = {"f32": 1e-3, "bf16": 2e-2}


def torch_contenders(name: str, args: argparse.Namespace) -> dict[str, Contender]:
    pythons = {"wheel": sys.executable} | ({"peer": args.peer} if args.peer else {})
    return {
        f"{build}, {way}": Contender(
            "time_torch_job.py", [name, args.precision, way], python, KEEP_FREED_PAGES
        )
        for build, python in pythons.items()
        for way in args.ways
    }


def print_samples(name: str, samples: Samples) -> None:
    for title, own in samples.items():
        ratio = "" if title == "Taut" else f"{lead(samples['Taut'], own):>13.2f}"
        row = f"{median_seconds(own):>8.2f}{own[-1].peak_bytes / 2**20:>10.0f}{ratio}"
        print(f"{name:<13}{title:<24}{row}", flush=True)


def measure(name: str, folder: Path, args: argparse.Namespace) -> str:
    """Prints each contender's time, and returns the job's row of the summary."""

    def leads_over(others: dict[str, Contender]) -> dict[str, float]:
        ours = Contender("time_taut_job.py", [str(folder), name, args.precision])
        samples = hold(name, {"Taut": ours} | others, args.rounds, TOLERANCES[args.precision])
        print_samples(name, samples)
        return {title: lead(samples["Taut"], samples[title]) for title in others}

    contenders = torch_contenders(name, args)
    fastest, least = min(leads_over(contenders).items(), key=lambda pair: pair[1])
    row = f"{name:<13}{fastest:<16}{least:>6.2f}"
    # A single batch has no others with which to trade its samples.
    if JOBS[name].batch_count > 1:
        title, same = f"{fastest}, sorted", contenders[fastest]
        sorting = replace(same, arguments=[*same.arguments, "sorted"])
        row += f"{leads_over({title: sorting})[title]:>15.2f}"
    if args.precision == "f32" and name in TARGETS:
        row = f"{row:<50}{TARGETS[name]:>8.1f}  {verdict(least >= TARGETS[name])}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description="Times fine-tuning jobs beside PyTorch.")
    parser.add_argument("--precision", default="f32", choices=list(TOLERANCES))
    parser.add_argument("--peer", metavar="PYTHON", help="has another build of PyTorch")
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="keeps the exported jobs")
    ways = ["eager", "compile"]
    parser.add_argument("--way", choices=ways, help="runs PyTorch in only this way")
    args = parse_arguments(parser, JOBS)
    args.ways = [args.way] if args.way else ways

    print(f"{args.precision:<37} pass, s  peak MiB  Taut's lead")
    rows = []
    for name in args.models:
        with exported(name, args.exports) as folder:
            rows.append(measure(name, folder, args))
    print(f"\n{args.precision:<13}fastest PyTorch   lead  when it sorts  target", *rows, sep="\n")


if __name__ == "__main__":
    main()
