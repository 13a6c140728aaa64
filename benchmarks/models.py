"""The models of the benchmarks, as files and as arguments."""

import argparse
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from real_models import REAL_MODELS
from workloads import WORKLOADS, Workload, export

MODELS = WORKLOADS | REAL_MODELS


@contextmanager
def exported(workload: Workload, **options: Any) -> Iterator[Path]:
    """A folder with what `export` writes."""
    with tempfile.TemporaryDirectory() as folder:
        # The exporter warns at length about exporting a model as it trains.
        with warnings.catch_warnings(action="ignore"):
            export(workload, Path(folder), **options)
        yield Path(folder)


def parse_arguments(
    parser: argparse.ArgumentParser, known: Collection[str], rounds: int = 5
) -> argparse.Namespace:
    """Adds `models` and `rounds`."""
    parser.add_argument("models", nargs="*", default=list(known), help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=rounds)
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in known]:
        parser.error(f"unknown model {unknown[0]!r}; choose from {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args
