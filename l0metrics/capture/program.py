"""Running the user's program as if we were not there."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from l0metrics.errors import NotFoundError, UsageError

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


class Program:
    """A command to run. Make it before the driver starts, so that it can tell our descriptors from the driver's."""

    def __init__(self, command: Sequence[str]) -> None:
        if shutil.which(command[0]) is None:
            reason = "it is not executable" if Path(command[0]).exists() else "there is no such program"
            raise NotFoundError(f"Cannot run {command[0]}: {reason}.")
        self.command = command
        self.interrupted = False
        """Whether a signal has come, after which nothing more should be started."""
        # MPI launchers hand descriptors down. The driver's would keep the counters busy for as long as a child lives.
        self._inherited = [number for number in _open_descriptors() if number > 2]

    def run(self, environment: Mapping[str, str] | None = None, stdout: int | None = None) -> int:
        """Wait for it, pass signals on, and return its exit status as a shell would."""
        child: subprocess.Popen[bytes] | None = None
        early: list[int] = []

        def pass_on(number: int) -> None:
            self.interrupted = True
            if child is None:
                early.append(number)
            elif not _terminal_sent(number):
                child.send_signal(number)

        with handling(_PASSED_ON, pass_on):
            try:
                variables = {**os.environ, **(environment or {})}
                child = subprocess.Popen(self.command, env=variables, stdout=stdout, pass_fds=self._inherited)
            except OSError as error:
                raise UsageError(f"Cannot run {self.command[0]}: {error.strerror}.") from error
            for number in early:
                child.send_signal(number)
            status = child.wait()
        return 128 - status if status < 0 else status


@contextmanager
def handling(names: Sequence[str], handler: Callable[[int], None]) -> Iterator[None]:
    """Catch those of the signals that exist here and are not ignored, as SIGHUP is under nohup."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    caught = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, lambda received, _: handler(received)) for number in caught}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _terminal_sent(number: int) -> bool:
    """Ctrl-C reaches the whole foreground group, so the program has had it already."""
    if signal.Signals(number).name in ("SIGINT", "SIGQUIT"):
        with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _open_descriptors() -> Iterator[int]:
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if os.get_inheritable(int(entry.name)):
                yield int(entry.name)
