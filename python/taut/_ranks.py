"""What Python must do so that the ranks of a distributed Trainer stay in step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from . import _native
from ._errors import Error
from ._signals import exit_now


@contextmanager
def refusing_together(call_with_no_batch: Callable[[], object]) -> Iterator[None]:
    """For work on a batch before its call. If it fails, the other ranks must hear of that."""
    try:
        yield
    except (Error, TypeError):
        with suppress(Error):
            call_with_no_batch()
        raise


@contextmanager
def stopping_together(
    options: _native.FitOptions, user_may_stop: bool
) -> Iterator[Callable[[int], None]]:
    """Makes Ctrl-C on any rank end `fit` on all after one step, with a KeyboardInterrupt.

    If another rank's callback may have been the cause, only the interrupted rank raises it. It
    yields a function for a signal that is to end the process, after which `fit` fails on all ranks.
    """
    is_asked = is_in_epoch = False
    deadly: list[int] = []
    on_epoch = options.on_epoch
    wants_stop: Callable[[], bool] | None = options.should_stop

    def ask(*_: object) -> None:
        nonlocal is_asked
        is_asked = True

    def should_stop() -> bool:
        nonlocal is_in_epoch
        is_in_epoch = True
        if deadly:
            exit_now(deadly[0])
        return is_asked or (wants_stop is not None and wants_stop())

    def end_epoch(report: _native.EpochReport) -> None:
        nonlocal is_in_epoch
        is_in_epoch = False
        on_epoch(report)

    options.should_stop, options.on_epoch = should_stop, end_epoch
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours:
        signal.signal(signal.SIGINT, ask)
    try:
        yield deadly.append
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_asked or (is_in_epoch and not user_may_stop):
        raise KeyboardInterrupt
