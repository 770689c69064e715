"""Ctrl-C and requests to terminate, during steps that must not be left half done."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def holding_signals() -> Iterator[None]:
    """Let them wait until the block ends."""
    received: list[int] = []
    try:
        with _handling(lambda number, _: received.append(number), signal.SIGINT, signal.SIGTERM):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def terminating_gently() -> Iterator[None]:
    """Treat a request to terminate as Ctrl-C, so that the block can clean up."""
    with _handling(signal.default_int_handler, signal.SIGTERM):
        yield


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], object], *numbers: int) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # No other thread gets signals.
    previous = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, before)
