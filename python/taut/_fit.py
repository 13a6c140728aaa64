"""What Trainer.fit takes beside a data set: batches, callbacks and a rule for stopping."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import Path, wrong_type
from ._arrays import Array, Batch, as_arrays
from ._data import Dataset, DataSource, native_dataset
from ._errors import InputError
from ._progress import EpochBars

Batches = Iterable[Batch | Sequence[ArrayLike]]
OnStep = Callable[[_native.Progress], object]
OnEpoch = Callable[[_native.EpochReport], object]


@dataclass(frozen=True)
class EarlyStopping:
    """Ends `fit` once the validation loss, or without validation the loss, has stopped falling.

    Attributes:
        patience: So many epochs in a row must fail to beat the best by more than `min_delta`.
        best: Where to export the model after each epoch that is the best so far.
    """

    patience: int = 3
    _: KW_ONLY
    min_delta: float = 0.0
    best: Path | None = None


class History(list[_native.EpochReport]):
    """The reports of the epochs that one call of `fit` has completed.

    Attributes:
        stop_reason: "finished" after the last epoch, "early_stopping" if the patience ran out,
            "ended" if `on_epoch` returned True, and "stopped" if `on_step` did.
    """

    stop_reason = "finished"


def native_source(
    argument: str, data: DataSource | Batches, inputs: list[str], optional: list[str], epochs: int
) -> _native.Dataset | _native.BatchStream:
    if isinstance(data, Dataset | Mapping | str | os.PathLike):
        return native_dataset(argument, data)
    if not isinstance(data, Iterable) or hasattr(data, "shape") or isinstance(data, bytes):
        expected = "a dict of arrays by name, a path, a taut.Dataset or an iterable of batches"
        raise wrong_type(argument, expected, data)
    if isinstance(data, Iterator) and epochs > 1:
        raise InputError(
            f"{argument} is an iterator, which is used up after one of the {epochs} epochs\n"
            "  hint: pass a list, a DataLoader or another object that can be iterated again."
        )

    def start() -> Callable[[], dict[str, Array] | None]:
        batches = (_by_name(batch, inputs, optional) for batch in data)
        return lambda: next(batches, None)

    count = None
    # A DataLoader has a length only if its data set does.
    with suppress(TypeError):
        count = len(data) if isinstance(data, Sized) else None
    return _native.BatchStream(start, count)


def _by_name(
    batch: Batch | Sequence[ArrayLike], inputs: list[str], optional: list[str]
) -> dict[str, Array]:
    if isinstance(batch, Mapping):
        # A loader may pass on texts and the like. Only an error needs those, and only their names.
        fed = {name: batch[name] for name in (*inputs, *optional) if name in batch}
        return as_arrays("each batch", {name: fed.get(name, ()) for name in batch})
    if not isinstance(batch, tuple | list):
        raise wrong_type("each batch", "a dict of arrays by name, or a tuple of arrays", batch)
    if len(batch) != len(inputs):
        raise InputError(f"a batch has {len(batch)} arrays, but the inputs are {inputs}")
    return as_arrays("each batch", dict(zip(inputs, batch, strict=True)))


class Callbacks:
    """Draws the bars, calls the user's functions, and notes whether they have returned True."""

    def __init__(self, bars: EpochBars, on_step: OnStep | None, on_epoch: OnEpoch | None) -> None:
        for argument, callback in (("on_step", on_step), ("on_epoch", on_epoch)):
            if callback is not None and not callable(callback):
                raise wrong_type(argument, "a function", callback)
        self._bars, self._on_step, self._on_epoch = bars, on_step, on_epoch
        self._wants_stop = False

    def connect(self, options: _native.FitOptions) -> None:
        options.on_step = self._step
        options.on_epoch = self._bars.show_epoch
        # Without these the length of the run is known, so a schedule is checked before it starts.
        if self._on_step:
            options.should_stop = lambda: self._wants_stop
        if on_epoch := self._on_epoch:
            options.should_end = lambda report: _says_stop(on_epoch(report))

    def _step(self, progress: _native.Progress) -> None:
        self._bars.show_step(progress)
        self._wants_stop = _says_stop(self._on_step and self._on_step(progress))


def _says_stop(answer: object) -> bool:
    """A NumPy comparison counts, but not whatever else a lambda happens to return."""
    return answer is True or (isinstance(answer, np.bool_) and bool(answer))
