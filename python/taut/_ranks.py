"""What Python must do so that the ranks of a distributed Trainer stay in step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from . import _native
from ._errors import Error
from ._fit import History
from ._signals import exit_now


@contextmanager
def refusing_together(call_with_no_batch: Callable[[], object]) -> Iterator[None]:
    """Tells the other ranks if a batch fails to convert, since they would wait for this one."""
    try:
        yield
    except (Error, TypeError):
        with suppress(Error):
            call_with_no_batch()
        raise


@contextmanager
def stopping_together(
    options: _native.FitOptions, history: History, user_may_stop: bool
) -> Iterator[Callable[[int], None]]:
    """Makes Ctrl-C on any rank end `fit` on all after one step, with a KeyboardInterrupt.

    If another rank's callback may have been the cause, only the interrupted rank raises it. It
    yields a function for a signal that is to end the process, after which `fit` fails on all ranks.
    """
    is_asked = False
    deadly: list[int] = []
    wants_stop: Callable[[], bool] | None = options.should_stop

    def ask(*_: object) -> None:
        nonlocal is_asked
        is_asked = True

    def should_stop() -> bool:
        if deadly:
            exit_now(deadly[0])
        return is_asked or (wants_stop is not None and wants_stop())

    options.should_stop = should_stop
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
    if is_asked or (history.stop_reason == "stopped" and not user_may_stop):
        raise KeyboardInterrupt
