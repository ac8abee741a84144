"""What a profile captured."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from l0metrics.decode import stall
from l0metrics.errors import NotFoundError
from l0metrics.gpu import DeviceInfo
from l0metrics.recording.reader import File, Run
from l0metrics.recording.streams import StallStream
from l0metrics.recording.summary import summarise
from l0metrics.recording.timeline import Timeline, time_in
from l0metrics.table import Table

_BYTES_PER_IP = 8  # The hardware counts instruction addresses in these units.
_MERGE_EVERY = 64


class Recording:
    """Counters and regions, read from disk as they are needed. Get one from `Profile.recording` or `load`."""

    def __init__(self, files: Sequence[File], view: Callable[[list[Run]], list[Run]] = list) -> None:
        self._files = files
        self._view = view

    @property
    def simulated(self) -> bool:
        """Whether any of the numbers come from the mock."""
        with self._read() as runs:
            return any(run.info.simulated for run in runs)

    @property
    def complete(self) -> bool:
        """False while capture runs, and if it was cut short."""
        with self._read() as runs:
            return all(run.complete for run in runs)

    @property
    def devices(self) -> list[DeviceInfo]:
        """The identity of each device that was profiled."""
        with self._read() as runs:
            return list(dict.fromkeys(device for run in runs for device in run.devices))

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the numbers."""
        with self._read() as runs:
            found = [warning for run in runs for warning in run.warnings]
            if not all(run.complete for run in runs):
                found.append("This recording was cut short, or is still being written.")
            return list(dict.fromkeys(found))

    def summary(self, metrics: str | Iterable[str] | None = None, *, by: str | Iterable[str] = ("region",)) -> Table:
        """A row per region: `region`, `calls`, `duration_ns`, `samples`, `lost`, `blur`, then the metrics.

        The row "(all)" is the whole run. `blur` is the share of a region's time that lies in reports which straddle
        its edges. `by` may add "host", "rank", "device" and "tile".
        """
        with self._read() as runs:
            return summarise(runs, metrics, by)

    def table(
        self,
        metrics: str | Iterable[str] | None = None,
        *,
        region: str | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        every_ns: int | None = None,
    ) -> Table:
        """A row per report: `time_ns`, `duration_ns`, `device`, `tile`, `lost`, then the metrics in Intel's types.

        `time_ns` is the end of the row's interval, since the start of the recording, as are `start_ns` and `end_ns`.
        `region` keeps the reports that share time with it. `every_ns` gives a row per interval instead, in float64.
        """
        with self._read() as runs:
            return Timeline(runs, metrics, region, start_ns, end_ns, every_ns).table()

    def stalls(self, region: str | None = None) -> Table:
        """A row per instruction: its `address` in bytes, its `samples`, the driver's `IP`, then samples by reason.

        Stall samples carry no time, so a region gets those that were read while it was open.
        """
        with self._read() as runs:
            streams = [(run, s) for run in runs for s in run.streams if isinstance(s, StallStream)]
            if not streams:
                raise NotFoundError('This recording has no stall samples. Record them with the preset "stalls".')
            names = dict.fromkeys(name for _, stream in streams for name in stream.metrics)
            tables = [Table({name: np.empty(0, np.uint64) for name in names})]
            times = time_in(runs, region)
            for run, stream in streams:
                for chunk in stream.chunks(times[run]):
                    if times[run].overlap(np.array(chunk.end_ns - 1), np.array(chunk.end_ns)):
                        read = stream.by_address(chunk)
                        tables.append(Table({n: read[n] if n in read else 0 * read["IP"] for n in names}))
                    if len(tables) > _MERGE_EVERY:
                        tables = [stall.merge(tables)]
            merged = stall.merge(tables)
            counts = {name: merged[name] for name in names}
            samples = np.sum([merged[name] for name in names if name != "IP"], axis=0, dtype=np.uint64)
            columns = {"address": merged["IP"] * np.uint64(_BYTES_PER_IP), "samples": samples, **counts}
            units = dict.fromkeys(columns, "Events") | {"address": "Address", "IP": "Address"}
            return Table(columns, units, simulated=self.simulated)._printed_with(None, ["IP"])

    def close(self) -> None:
        """Release the file, and delete it if it was temporary."""
        for file in self._files:
            file.close()

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Recording {', '.join(str(file.path) for file in self._files)}>"

    def _viewed(self, change: Callable[[list[Run]], list[Run]]) -> Recording:
        """The same files, with their runs changed as they are read."""
        return Recording(self._files, lambda runs: change(self._view(runs)))

    @contextmanager
    def _read(self) -> Iterator[list[Run]]:
        with ExitStack() as scope:
            yield self._view([run for file in self._files for run in scope.enter_context(file.read())])
