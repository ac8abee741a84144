"""Writing files without ever losing one of the user's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from l0metrics.errors import DataError, UsageError


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse a path that we could not write, or that would lose the user a file."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'run.l0m'}.")
    if path.exists() and not (overwrite and path.is_file()):
        raise UsageError(f"{path} exists. Choose another name, or replace it with overwrite=True (--overwrite).")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: this user may not write to {path.parent}.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from error


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """A draft to write, which takes the file's place only once it is whole."""
    check_output(path, overwrite)
    draft = path.with_name(f".{path.name[:100]}.{os.getpid()}.draft")
    try:
        draft.write_bytes(b"")
        yield draft
        draft.replace(path)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
