"""Lets `fit` save its checkpoint before a signal ends the process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# A closed terminal sends SIGHUP, and schedulers warn of a time limit with the last three.
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU, signal.SIGUSR1, signal.SIGUSR2)


def exit_now(number: int) -> None:
    raise SystemExit(128 + number)


@contextmanager
def postponing_death(stop: Callable[[int], None]) -> Iterator[None]:
    """A signal that would kill the process calls `stop`, and kills it when the block has ended.

    Signals that the program handles or ignores are left alone.
    """
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            stop(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [x for x in _ENDING if is_main and signal.getsignal(x) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, note)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
