"""Keeping signal handlers out of steps that must not stop halfway."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")  # Those that programs stop on.


@contextmanager
def uninterrupted(names: Sequence[str] = _ENDING_SIGNALS) -> Iterator[None]:
    """Put off the Python handlers of these signals until the block ends. A second Ctrl-C is not put off."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():  # Handlers run in no other thread.
        numbers = []
    handlers: dict[int, Any] = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    arrived: dict[int, FrameType | None] = {}

    def put_off(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in arrived:
            handlers[number](number, frame)
        arrived[number] = frame

    def deliver() -> None:
        for number, frame in arrived.items():
            handlers[number](number, frame)

    with ExitStack() as afterwards:
        afterwards.callback(deliver)
        for number, handler in handlers.items():
            afterwards.callback(signal.signal, number, handler)
            signal.signal(number, put_off)
        yield
