"""The options that a Trainer and a Predictor have in common."""

from collections.abc import Iterable
from types import EllipsisType

from . import _native
from ._arguments import (
    Path,
    budget,
    choice,
    file_path,
    flag,
    int32,
    integer,
    random_seed,
    texts,
    warn_caller,
)
from ._errors import InputError
from .experimental import CompilerOptions, _native_options


def set_common_options(
    options: _native.TrainerOptions | _native.PredictorOptions,
    *,
    fetch: Iterable[str],
    precision: str | EllipsisType,
    mode: str | EllipsisType | None,
    memory: int | str | None,
    offload: Path | None,
    threads: int,
    seed: int | None,
    max_trips: int | EllipsisType | None,
    profile: bool,
    experimental: CompilerOptions,
) -> None:
    """An option that is `...` keeps the value that it has."""
    options.fetch = texts("fetch", fetch)
    if precision is not ...:
        options.precision = choice("precision", precision, _native.Precision)
    if mode is not ...:
        if mode not in (None, "train", "eval"):
            raise InputError(f'mode must be "train", "eval" or None, but is {mode!r}')
        options.mode = _native.Mode[mode or "as_exported"]
    options.memory = budget(memory)
    if offload is not None:
        options.offload = file_path("offload", offload)
    options.threads = int32("threads", threads, minimum=0)
    if seed is not None:
        options.seed = random_seed(seed)
    if max_trips is not ...:
        options.max_trips = (
            None if max_trips is None else integer("max_trips", max_trips, minimum=0)
        )
    options.profile = flag("profile", profile)
    options.experimental = _native_options(experimental)
    options.on_warning = warn_caller
