"""Markers and queries, which travel with the GPU's work in a command list."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from l0metrics import checks
from l0metrics.errors import Error, UsageError
from l0metrics.handles.activation import activation_of
from l0metrics.handles.handle import Handle
from l0metrics.handles.queries import Query, QueryPool

if TYPE_CHECKING:
    from l0metrics.handles.device import Device
    from l0metrics.handles.group import MetricGroup


class CommandList(Handle, ABC):
    """A Level Zero command list. Get one from `Device.command_list`, or wrap your own with `from_address`."""

    def __init__(self, device: Device, context: int | None) -> None:
        super().__init__(device._machine, device)
        self.device = device
        self._address = 0
        self._context = context

    @staticmethod
    def from_address(device: Device, address: object, *, context: object = None) -> CommandList:
        """Wrap a `ze_command_list_handle_t` made elsewhere, as an integer or a cffi or ctypes pointer.

        `context` is the one that it was created in. The list stays yours: you execute it, and you destroy it.
        A wrong address can crash the process.
        """
        if not isinstance(address, int) and any(
            word in type(address).__name__ for word in ("Stream", "Queue", "queue")
        ):
            raise UsageError(
                f"A {type(address).__name__} is a framework's queue, not a Level Zero command list, and it shows none. "
                "Mark its work with l0metrics.region, or synchronise inside a query on device.command_list()."
            )
        handles = checks.address("address", address), None if context is None else checks.address("context", context)
        if not hasattr(device, "_command_list"):
            raise UsageError(f"Expected a Device, not {device!r}.")
        with device._in_use():
            return device._command_list(*handles)

    @property
    def address(self) -> int:
        """The driver's handle."""
        with self._in_use():
            return self._address

    def mark(self, group: MetricGroup, value: int) -> None:
        """Put a report that carries `value` into the group's stream. `MetricGroup.markers` finds it again."""
        value = checks.whole_number("A marker's value", value, 1, 2**32 - 1)
        with self._in_use():
            if self.device._own(group)._samples_stalls or group.sampling != "time":
                raise UsageError("Only a time-based group of counters takes markers.")
            activation_of(group)
            self._mark(group, value)

    @contextmanager
    def query(self, source: MetricGroup | QueryPool) -> Iterator[Query]:
        """Count what the GPU does between the start and the end of a `with` block.

        `source` is an active event-based group, or a pool of one, from which the next free query is taken.
        """
        with self._in_use():
            own = not isinstance(source, QueryPool)
            pool = source if isinstance(source, QueryPool) else QueryPool(self.device._own(source), 1, self)
            self.device._own(pool.group)
            try:
                with pool._in_use():
                    query = pool._take(closes_pool=own)
                    self._begin(pool, query._index)
            except Error:
                if own:
                    pool.close()
                raise
        try:
            yield query
        finally:
            with self._in_use(), pool._in_use():
                self._end(pool, query._index)
                query._ended = True

    def memory_barrier(self) -> None:
        """Make the metric data of earlier commands visible before later commands run."""
        with self._in_use():
            self.device.metric_groups  # noqa: B018  (enables metrics)
            self._memory_barrier()

    @abstractmethod
    def _mark(self, group: MetricGroup, value: int) -> None: ...

    @abstractmethod
    def _begin(self, pool: QueryPool, index: int) -> None: ...

    @abstractmethod
    def _end(self, pool: QueryPool, index: int) -> None: ...

    @abstractmethod
    def _memory_barrier(self) -> None: ...
