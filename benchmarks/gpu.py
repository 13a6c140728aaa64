"""Times a step on a GPU, beside PyTorch eager and compiled with CUDA graphs. All run in full f32.

PyTorch's batches wait on the device, while Taut's come from the host in every step.
"""

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch

import job_files
import workloads
from contest import Contender, Samples, Started, lead, median_seconds, verdict
from jobs import JOBS
from models import MODELS, parse_arguments

NAMES = ["mlp", "resnet18", "gpt-tied", "encoder", "gpt-long", "classify", "chat-lora"]
# Times as fast as eager PyTorch. Against the rest, Taut must be level.
TARGETS = {"mlp": 2.0, "classify": 2.0, "chat-lora": 2.0}


def export_folder(name: str) -> Path:
    sources = [
        Path(__file__).with_name(f"{each}.py") for each in ("workloads", "jobs", "job_files")
    ]
    texts = "".join([torch.__version__, *(path.read_text() for path in sources)])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taut/exports"
    return cache / f"{name}-{hashlib.sha256(texts.encode()).hexdigest()[:16]}"


def exports(name: str) -> Path:
    """Returns a folder with the model's files. It is kept, since exporting is slow."""
    folder = export_folder(name)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        if name in JOBS:
            job_files.export(name, unfinished)
        else:
            workloads.export(MODELS[name], unfinished)
        shutil.move(unfinished, folder)
    return folder


def contenders(name: str, device: str) -> dict[str, Contender]:
    kind, arguments = ("_job", [name, "f32"]) if name in JOBS else ("", [name])
    place = {"BENCHMARK_DEVICE": device}
    return {
        "Taut": Contender(
            f"time_taut{kind}.py", [str(exports(name)), *arguments], environment=place
        ),
        "eager": Contender(f"time_torch{kind}.py", arguments, environment=place),
        "compile": Contender(f"time_torch{kind}.py", [*arguments, "compile"], environment=place),
    }


def bytes_freed_by_ending(contender: Started) -> int:
    """Both frameworks keep what they have taken from the driver, so this is their peak."""
    before = torch.cuda.mem_get_info()[0]
    contender.end()
    # The driver takes the memory back a moment after the process has gone.
    time.sleep(0.5)
    return torch.cuda.mem_get_info()[0] - before


def measure(name: str, started: dict[str, Started], args: argparse.Namespace) -> None:
    samples: Samples = {title: [] for title in started}
    for _ in range(args.rounds):
        for title, each in started.items():
            samples[title].append(each.sample(30))
    peaks = {
        title: bytes_freed_by_ending(each)
        if args.device == "cuda"
        else samples[title][-1].peak_bytes
        for title, each in started.items()
    }
    for title, own in samples.items():
        row = f"{name:<11}{title:<8}{1e3 * median_seconds(own):>10.2f}{peaks[title] / 2**20:>10.0f}"
        if title != "Taut":
            ratio = lead(samples["Taut"], own)
            target = TARGETS.get(name, 1) if title == "eager" else 1
            is_met = ratio >= target and peaks["Taut"] < peaks[title]
            row += f"{ratio:>13.2f}{target:>8.1f}  {verdict(is_met)}"
        print(row, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Times Taut beside PyTorch on a GPU.")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses")
    parser.add_argument("--patience", type=float, default=240, help="seconds for all to compile")
    parser.add_argument("--only-exported", action="store_true", help="spends no time on exports")
    args = parse_arguments(parser, NAMES, rounds=3)
    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU", torch.__version__)

    # A GPU's time is short, so all compile at once, and nothing is timed until all have finished.
    deadline, failures, groups = time.monotonic() + args.patience, [], {}
    for name in args.models:
        if args.only_exported and not export_folder(name).exists():
            failures.append(f"{name}: it has not been exported")
            continue
        groups[name] = {title: Started(x) for title, x in contenders(name, args.device).items()}
    for name, group in groups.items():
        first_losses = {}
        for title, each in list(group.items()):
            try:
                # Without Taut, the others are not worth waiting for.
                left = max(deadline - time.monotonic(), 0) if "Taut" in group else 0
                first_losses[title] = each.answer(left)
            except ChildProcessError as error:
                failures.append(f"{name}, {title}: {error}")
                group.pop(title).end()
        if first_losses and min(first_losses.values()) < 0.999 * max(first_losses.values()):
            failures.append(f"{name}: the first losses differ: {first_losses}")

    print(f"{'':<19}  step, ms  peak MiB  Taut's lead  target")
    for name, group in groups.items():
        try:
            if "Taut" in group:
                measure(name, group, args)
        except ChildProcessError as error:
            failures.append(f"{name}: {error}")
        for each in group.values():
            each.end()
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
