"""Opening recordings."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from l0metrics import checks
from l0metrics.errors import NotFoundError, UsageError
from l0metrics.recording.reader import File
from l0metrics.recording.recording import Recording


def load(path_or_paths: str | PathLike[str] | Iterable[str | PathLike[str]]) -> Recording:
    """Open a `.l0m` file, a folder of them, or several. No driver is needed."""
    several = isinstance(path_or_paths, Iterable) and not isinstance(path_or_paths, str | bytes)
    given = [checks.path(path) for path in (path_or_paths if several else [path_or_paths])]  # type: ignore[union-attr]
    if not given:
        raise UsageError("Name at least one recording to load.")
    paths = {found.resolve(): found for path in given for found in _files_at(path)}
    recording = Recording([File(path) for path in paths.values()])
    with recording._read():
        return recording


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := sorted(path.glob("*.l0m"))):
        raise NotFoundError(f"The folder {path} holds no .l0m file.")
    return found
