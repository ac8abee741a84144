"""Marking stretches of a program. Entering and leaving a region is the one hot path in the user's own thread."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import numpy as np

from l0metrics.errors import UsageError
from l0metrics.recording.regions import WHOLE_RUN
from l0metrics.table import Column

LONGEST_PATH = 4096

Sync = Callable[[], object] | Literal["auto", False]
Function = TypeVar("Function", bound=Callable[..., Any])

# The innermost region of this thread or task, as [log, node, frame around it, whether it was stamped]. Leaving only
# clears the log, so regions may end in any order, as generators make them.
_frames: ContextVar[list[Any] | None] = ContextVar("l0metrics.regions", default=None)

recorders: list[RegionLog] = []
"""The logs of whatever is recording this process."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=recorders.clear)


class _Node:
    __slots__ = ("children", "number", "path")

    def __init__(self, number: int, path: str) -> None:
        self.number = number
        self.path = path
        self.children: dict[str, _Node] = {}


class RegionLog:
    """The edges of regions, which any thread appends and one takes away."""

    def __init__(self, sync: Sync) -> None:
        self.now_ns: Callable[[], int] | None = None
        """What stamps an edge. None while nothing is being recorded."""
        self.sync = check_sync(sync)
        self.auto_sync: Callable[[], object] = lambda: None
        self.root = _Node(0, "")
        self.edges: list[int] = []
        self.paths: dict[int, str] = {}
        self._numbers = itertools.count(1)

    def add(self, parent: _Node, name: str) -> _Node:
        path = f"{parent.path}/{name}" if parent.path else name
        if len(path) > LONGEST_PATH:
            raise UsageError(f"A region's path may have {LONGEST_PATH:,} characters, and {path[:40]!r}... has more.")
        node = _Node(next(self._numbers), path)
        self.paths[node.number] = path
        return parent.children.setdefault(name, node)

    def take(self, id_of: Callable[[str], int]) -> tuple[Column, Column]:
        """The edges since the last call: the regions' ids, negative where they are left, and the times."""
        count = len(self.edges)
        numbers, times = np.array(self.edges[:count], np.int64).reshape(-1, 2).T
        del self.edges[:count]
        used, index = np.unique(np.abs(numbers), return_inverse=True)
        ids = np.array([id_of(self.paths[number]) for number in used.tolist()], np.int64)
        return ids[index] * np.sign(numbers), times


class _Decorator:
    __slots__ = ()

    def _again(self) -> Any:
        raise NotImplementedError

    def __call__(self, function: Function) -> Function:
        async def awaited(*args: object, **kwargs: object) -> Any:
            with self._again():
                return await function(*args, **kwargs)

        def called(*args: object, **kwargs: object) -> Any:
            with self._again():
                return function(*args, **kwargs)

        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]


class Region(_Decorator):
    """A context manager and decorator that marks a region in one log."""

    __slots__ = ("_log", "_name", "_open", "_sync")

    def __init__(self, log: RegionLog, name: str, sync: Sync | None) -> None:
        if type(name) is not str or not name or name == WHOLE_RUN:
            name = check_name(name)
        self._log = log
        self._name = name
        self._sync = log.sync if sync is None else check_sync(sync)
        self._open: list[list[Any]] = []

    def __enter__(self) -> None:
        log = self._log
        around = _frames.get()
        while around and around[0] is None:
            around = around[2]
        parent = around
        while parent and parent[0] is not log:
            parent = parent[2]
        above = parent[1] if parent else log.root
        node = above.children.get(self._name) or log.add(above, self._name)
        if now_ns := log.now_ns:
            if sync := self._sync:
                log.auto_sync() if sync == "auto" else sync()
            log.edges.extend((node.number, now_ns()))
        frame = [log, node, around, now_ns]
        self._open.append(frame)
        _frames.set(frame)

    def __exit__(self, *exc_info: object) -> None:
        log = self._log
        frame = self._open.pop()
        frame[0] = None
        if frame[3] and (now_ns := log.now_ns):
            try:
                if sync := self._sync:
                    log.auto_sync() if sync == "auto" else sync()
            finally:
                log.edges.extend((-frame[1].number, now_ns()))

    def _again(self) -> Region:
        return Region(self._log, self._name, self._sync)


class _Everywhere(_Decorator):
    """A region in every log that records when it is entered."""

    __slots__ = ("_name", "_open", "_sync")

    def __init__(self, name: str, sync: Sync | None) -> None:
        self._name = name
        self._sync = sync
        self._open: list[list[Region]] = []

    def __enter__(self) -> None:
        entered: list[Region] = []
        self._open.append(entered)
        try:
            for log in recorders:
                inner = Region(log, self._name, self._sync)
                inner.__enter__()
                entered.append(inner)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        for inner in self._open.pop():
            inner.__exit__()

    def _again(self) -> _Everywhere:
        return _Everywhere(self._name, self._sync)


def region(name: str, *, sync: Sync | None = None) -> _Everywhere:
    """Mark a region, with `with` or as a decorator, for whatever is recording this process.

    If nothing is, this does nothing. Regions nest, repeat and work from any thread. `sync` overrides the profile's.
    """
    return _Everywhere(check_name(name), None if sync is None else check_sync(sync))


def check_name(name: object) -> str:
    if not isinstance(name, str) or not name or name == WHOLE_RUN:
        raise UsageError(f'A region needs a name, as in region("forward"). {name!r:.80} cannot be one.')
    return name


def check_sync(sync: Any) -> Sync:
    if sync is False or sync == "auto" or callable(sync):
        checked: Sync = sync
        return checked
    raise UsageError(f'sync must be a function, False or "auto", not {sync!r}.')
