"""A program's end of the folder through which its regions reach `l0metrics record` or `stat`.

Each process appends to two files of its own: a line for each new path, and 16 bytes for each edge. Nothing is
buffered, since workers often end without running exit handlers.
"""

from __future__ import annotations

import json
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

VARIABLE = "L0METRICS_RECORDER"
DELAYED = "delayed"
EDGE = struct.Struct("<2q")


def recorder() -> dict[str, Any] | None:
    """The path of the `recording` and whether it is `simulated`, if this process is being recorded."""
    with suppress(KeyError, OSError):
        about: dict[str, Any] = json.loads(Path(os.environ[VARIABLE], "about.json").read_bytes())
        return about
    return None


def recorder_is_delayed() -> bool:
    """Until it begins to sample, its file is missing, or is an old one."""
    return VARIABLE in os.environ and Path(os.environ[VARIABLE], DELAYED).exists()


class Outbox:
    """Its files are made at first use. If the recorder is gone or the disk is full, the program just runs on."""

    def __init__(self) -> None:
        self._folder = os.environ[VARIABLE]
        self._edges = self._paths = -1

    def announce(self, number: int, path: str) -> None:
        with suppress(OSError):
            if self._paths < 0:
                self._paths, name = tempfile.mkstemp(".paths", dir=self._folder)
                self._edges = os.open(Path(name).with_suffix(".edges"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(self._paths, json.dumps([number, path]).encode() + b"\n")
            return
        self._edges = -1  # An edge without its path would mean nothing.

    def extend(self, edge: tuple[int, int]) -> None:
        try:  # noqa: SIM105  (suppress would double the cost of a region)
            os.write(self._edges, EDGE.pack(*edge))
        except OSError:
            pass
