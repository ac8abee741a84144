"""A profile in a program that `l0metrics record` runs. It shares that recording instead of competing with it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from l0metrics.capture import outbox
from l0metrics.capture.session import Output
from l0metrics.recording.format import RunInfo
from l0metrics.recording.reader import File

_PATIENCE_SECONDS = 5
_POLL_SECONDS = 0.05
_DELAYED = "This profile has no samples: the recorder of this program is still in its --delay."


class Guest:
    """Its own recording is a copy of the recorder's, as far as that has got."""

    warnings: Sequence[str] = ()
    failure: Exception | None = None

    def __init__(self, recorded: Path, output: Output) -> None:
        self._theirs = File(recorded)
        self._output = output

    def save(self, *, complete: bool = False) -> None:
        """Wait until the recorder has saved the present moment, and copy its file."""
        if outbox.recorder_is_delayed():
            self._save_nothing()
            return
        self.warnings = ()
        now_ns, deadline = time.monotonic_ns(), time.monotonic() + _PATIENCE_SECONDS
        while not (reached := self._has_reached(now_ns)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        with self._theirs.read() as runs:
            self._output.writer.copy(runs[-1].connection, complete=complete and reached)

    def __enter__(self) -> Guest:
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            self.save(complete=True)
        finally:
            self._theirs.close()

    def _save_nothing(self) -> None:
        if not self.warnings:
            self.warnings, writer, now_ns = [_DELAYED], self._output.writer, time.monotonic_ns()
            writer.begin_run(RunInfo(), now_ns)
            writer.warn(_DELAYED)
            writer.commit(now_ns)

    def _has_reached(self, time_ns: int) -> bool:
        with self._theirs.read() as runs:
            return runs[-1].complete or runs[-1].end_ns >= time_ns
