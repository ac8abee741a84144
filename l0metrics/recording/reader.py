"""Opening a .l0m file: finished, cut short, or still being written."""

from __future__ import annotations

import os
import sqlite3
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np

from l0metrics.errors import ClosedError, DataError, NotFoundError
from l0metrics.gpu import DeviceInfo
from l0metrics.metric import Metric
from l0metrics.recording.format import (
    APPLICATION_ID,
    EDGE,
    SCHEMA,
    VERSION,
    Damage,
    RunInfo,
    StreamInfo,
    check_times,
    from_json,
    is_logged,
    stored_data,
)
from l0metrics.recording.regions import Region, regions_from_edges
from l0metrics.recording.streams import Stream, stream_type
from l0metrics.recording.untrusted import typed

MOST_RUNS = 100_000
MOST_REGION_DEPTH = 4096
_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.005


@dataclass(frozen=True, eq=False)
class Run:
    """One stretch of capture, by one process. Its times are on its host's monotonic clock."""

    info: RunInfo
    start_ns: int
    end_ns: int
    complete: bool
    devices: list[DeviceInfo]
    streams: list[Stream]
    warnings: list[str]
    regions: Callable[[], dict[str, Region]]
    connection: sqlite3.Connection

    def lost(self) -> int:
        query = "SELECT total(CAST(lost AS INTEGER)) FROM chunks WHERE stream = ?"
        return int(sum(self.connection.execute(query, (stream.id,)).fetchone()[0] for stream in self.streams))


def streams_of(run: Run, runs: Sequence[Run]) -> list[Stream]:
    """A run's own streams, and those in which another rank sampled a tile of its devices meanwhile."""
    sampled = {stream.device.uuid for stream in run.streams}
    watched = {(device.pci_address, device.tile or 0) for device in run.devices if device.uuid not in sampled}
    hosts = [o for o in runs if watched and o is not run and o.info.host == run.info.host and o.info.rank is not None]
    return run.streams + [
        stream
        for other in hosts
        if other.start_ns < run.end_ns and run.start_ns < other.end_ns
        for stream in other.streams
        if (stream.device.pci_address, stream.info.tile) in watched
    ]


def simulated(runs: Sequence[Run]) -> bool:
    return any(run.info.simulated for run in runs)


class File:
    """A recording on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.name = str(path)
        self._lock = threading.RLock()
        self._finished: list[Run] | None = None
        self._cleanup = ExitStack()
        self.close = weakref.finalize(self, self._cleanup.close)

    @classmethod
    def temporary(cls) -> File:
        """A place for a new recording, which is removed with this object."""
        folder = Path(tempfile.mkdtemp(prefix="l0metrics-"))
        file = cls(folder / "spool.l0m")
        file._cleanup.callback(_remove_unless_forked, folder, os.getpid())
        return file

    @contextmanager
    def read(self) -> Iterator[list[Run]]:
        """The runs as they are at this moment."""
        with self._lock, self._explained():
            if not self.close.alive:
                raise ClosedError("This recording is closed. Load it again.")
            if self._finished is not None:
                yield self._finished
                return
            if not self.path.is_file():
                raise NotFoundError(f"There is no file {self.name}.")
            connection, logged = self._connect()
            with ExitStack() as scope:
                runs = self._runs(scope.enter_context(closing(connection)))
                # A finished file stays open, so that we keep its contents even if it is replaced. An unfinished
                # one does not: its writer could not merge the log while a reader is connected.
                if not logged:
                    self._cleanup.push(scope.pop_all())
                    self._finished = runs
                yield runs

    def _connect(self) -> tuple[sqlite3.Connection, bool]:
        """A connection that writes nowhere, and whether the file has a log. Only then can it still change."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while is_logged(self.path):
            try:
                return self._begin("mode=ro&readonly_shm=1"), True
            except sqlite3.OperationalError:  # Its writer may be setting the log up, or taking it away.
                if time.monotonic() > deadline:
                    raise
                time.sleep(_POLL_SECONDS)
        return self._begin("immutable=1"), False

    def _begin(self, options: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{options}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)
        try:
            connection.executescript("PRAGMA trusted_schema = off; BEGIN; SELECT count(*) FROM sqlite_master;")
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            connection.close()
            if "not a database" in str(error):
                raise DataError(f"{self.name} is not an l0metrics recording.") from None
            raise
        return connection

    def _runs(self, connection: sqlite3.Connection) -> list[Run]:
        application, version = (
            connection.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version")
        )
        if application != APPLICATION_ID:
            raise DataError(f"{self.name} is not an l0metrics recording.")
        if version > VERSION:
            raise DataError(
                f"{self.name} has format version {version}, and this l0metrics reads up to {VERSION}. "
                "It comes from a newer release: upgrade l0metrics."
            )
        _check_tables(connection)
        query = "SELECT id, start_ns, end_ns, complete, info FROM runs ORDER BY id LIMIT ?"
        rows = connection.execute(query, (MOST_RUNS + 1,)).fetchall()
        if len(rows) > MOST_RUNS:
            raise DataError(f"{self.name} has more than {MOST_RUNS:,} runs.")
        if not rows:
            raise DataError(f"{self.name} is empty: its recorder ended before it captured anything.")
        with stored_data():
            return [_read_run(connection, *row) for row in rows]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError, Damage) as error:  # SQLite's messages quote the file.
            state = "cannot be read" if "unable to open" in str(error) else "is damaged"
            raise DataError(f"{self.name} {state}: {str(error).rstrip('.')}.") from error


def _check_tables(connection: sqlite3.Connection) -> None:
    """A view or a generated column in the place of ours would run the file's own SQL."""
    found = {"".join(str(sql).split()) for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
    if not found.issuperset("".join(SCHEMA.split()).rstrip(";").split(";")):
        raise Damage("its tables are not those of a recording")
    odd = "SELECT 1 FROM clocks WHERE typeof(monotonic_ns) != 'integer' OR typeof(wall_ns) != 'integer'"
    if connection.execute(odd).fetchone():
        raise Damage("a clock's reading is not a whole number")


def _read_run(connection: sqlite3.Connection, run: int, start_ns: int, end_ns: int, complete: int, info: str) -> Run:
    def select(columns: str, table: str, key: str = "run", value: int = run) -> list[tuple[Any, ...]]:
        return connection.execute(f"SELECT {columns} FROM {table} WHERE {key} = ? ORDER BY rowid", (value,)).fetchall()

    check_times(start_ns, end_ns)
    if end_ns < start_ns:
        raise Damage("a run ends before it starts")
    devices = {key: from_json(DeviceInfo, stored, "device") for key, stored in select("id, info", "devices")}
    streams = []
    for key, device in devices.items():
        for stream, stored, columns, equations in select("id, info, metrics, equations", "streams", "device", key):
            about = from_json(StreamInfo, stored, "stream")
            metrics = {metric.name: metric for metric in from_json(tuple[Metric, ...], columns, "metrics")}
            streams.append(stream_type(about, equations)(connection, stream, device, about, metrics, equations))

    @cache
    @stored_data()
    def regions() -> dict[str, Region]:
        edges = np.frombuffer(b"".join(data for (data,) in select("data", "region_edges")), EDGE)
        paths = {key: typed(str, path, "a region's path") for key, path in select("id, path", "regions")}
        if any(path.count("/") > MOST_REGION_DEPTH for path in paths.values()):
            raise Damage(f"a region lies more than {MOST_REGION_DEPTH:,} deep")
        return regions_from_edges(paths, edges, start_ns, end_ns)

    warnings = [typed(str, warning, "a warning") for (warning,) in select("text", "warnings")]
    about_run = from_json(RunInfo, info, "run")
    return Run(
        about_run, start_ns, end_ns, bool(complete), list(devices.values()), streams, warnings, regions, connection
    )


def _remove_unless_forked(folder: Path, process: int) -> None:
    if process == os.getpid():
        rmtree(folder, ignore_errors=True)
