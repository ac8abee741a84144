"""Recording another program, or the whole machine, from a process of our own."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from l0metrics.capture import cluster
from l0metrics.capture.inbox import Inbox
from l0metrics.capture.program import STOPPING_SIGNALS, Program, handling
from l0metrics.capture.sampler import Sampler
from l0metrics.capture.selection import Selection, What, select
from l0metrics.capture.session import Output, Request, capturing, prepare_on
from l0metrics.errors import DriverError, Error, warn
from l0metrics.handles.device import Device
from l0metrics.handles.runtime import Runtime
from l0metrics.recording.format import RunInfo
from l0metrics.recording.recording import Recording

_POLL_SECONDS = 0.05
_WATCH_SECONDS = 1.0


@dataclass
class Outcome:
    recording: Recording | None = None
    status: int = 0
    """The program's."""
    failure: Exception | None = None
    """What cut the recording short."""
    in_job: bool = False
    """Whether this is a rank, whose recorder's failure must not end the job."""


@dataclass
class Recorder:
    what: What
    device: str | None
    period_ns: int
    backend: str | None
    output: str | None = None
    overwrite: bool = False
    delay_ns: int = 0
    duration_ns: int | None = None
    rank: int | None = field(default_factory=cluster.own_rank)

    def run(self, program: Program) -> Outcome:
        """Record while the program runs. Only a rank's program is run even though nothing can be recorded."""
        outcome = Outcome(in_job=self.rank is not None)
        with ExitStack() as cleanup:
            try:
                inbox, output = cleanup.enter_context(Inbox()), cleanup.enter_context(self._output())
                election = (
                    None if self.rank is None else cleanup.enter_context(cluster.Election(Path(self.output or ".")))
                )
                capture = cleanup.enter_context(ExitStack())
                with election.turn() if election else nullcontext():
                    request = self._prepare(cleanup, RunInfo(rank=self.rank, command=tuple(program.command)), election)
                    sampler = None if self.delay_ns else self._start(capture, request, output, inbox)
            except (Error, OSError) as failure:
                if self.rank is None:
                    raise
                warn(f"Rank {self.rank} runs without a recording. {failure}")
                with program.running():
                    return replace(outcome, status=program.wait() or 0)

            with program.running(inbox.environment(output.file.path, request.info.simulated)):
                if sampler is None and program.wait(self.delay_ns) is None:
                    try:
                        sampler = self._start(capture, request, output, inbox)
                    except Error as failure:
                        outcome.failure = failure
                status = program.wait(self.duration_ns)
                # Another rank may still work on our tile. After a failure the launcher wants to know at once.
                while election and status == 0 and not program.interrupted and not election.guests_have_ended():
                    time.sleep(_POLL_SECONDS)
                capture.close()
                outcome.status = program.wait() or 0
        if sampler is None:
            return replace(outcome, failure=outcome.failure or Error("The program ended before --delay had passed."))
        return replace(outcome, recording=output.recording, failure=sampler.failure)

    def watch(self, show: Callable[[Recording], None]) -> Outcome:
        """Record until the duration is over or a signal comes, and call `show` every second."""
        stop = threading.Event()
        with handling(STOPPING_SIGNALS, lambda number: stop.set()), ExitStack() as cleanup:
            output = cleanup.enter_context(self._output())
            election = None if self.rank is None else cleanup.enter_context(cluster.Election(Path(self.output or ".")))
            request = self._prepare(cleanup, RunInfo(rank=self.rank), election)
            _wait(stop, self.delay_ns / 1e9)
            sampler = self._start(cleanup, request, output, cleanup.enter_context(Inbox()))
            deadline = time.monotonic() + (float("inf") if self.duration_ns is None else self.duration_ns / 1e9)
            while not sampler.failure and not _wait(stop, min(deadline - time.monotonic(), _WATCH_SECONDS)):
                if time.monotonic() >= deadline:
                    break
                show(output.recording)
        return Outcome(output.recording, 0, sampler.failure)

    def _output(self) -> Output:
        return Output(None if self.output is None else cluster.own_file(self.output, self.rank), self.overwrite)

    def _prepare(self, cleanup: ExitStack, info: RunInfo, election: cluster.Election | None) -> Request:
        won: dict[str, bool] = {}

        def choose(runtime: Runtime) -> Request:
            chosen: dict[Device, Selection] = {}
            watched = []
            for device in runtime._chosen(self.device):
                for tile in device._leaves if election else ():
                    if tile.info.uuid not in won and election:
                        won[tile.info.uuid] = election.wins(tile)
                ours = [tile for tile in device._leaves if won.get(tile.info.uuid, True)]
                chosen |= {part: select(part, self.what) for part in ([device] if ours == device._leaves else ours)}
                watched += [tile.info for tile in device._leaves if tile not in ours]
            # An affinity mask renumbers the devices, so ranks go by the order on the bus.
            indexes = {gpu.pci_address: at for at, gpu in enumerate(runtime._machine.host().gpus)} if election else None
            return Request(chosen, self.period_ns, replace(info, simulated=runtime.simulated), watched, indexes=indexes)

        try:
            return prepare_on(None, self.backend, choose, cleanup)
        except Error as failure:
            return self._regions_only(Request({}, self.period_ns, info), failure)

    def _start(self, cleanup: ExitStack, request: Request, output: Output, inbox: Inbox) -> Sampler:
        try:
            return cleanup.enter_context(capturing(request, output, inbox))
        except DriverError as failure:
            return cleanup.enter_context(capturing(self._regions_only(request, failure), output, inbox))

    def _regions_only(self, request: Request, failure: Error) -> Request:
        """A rank keeps its regions even if it gets no counters."""
        if self.rank is None:
            raise failure
        warning = f"Rank {self.rank} has regions but no counters. {failure}"
        warn(warning)
        return replace(
            request, chosen={}, watched=[*request.watched, *(d.info for d in request.chosen)], warning=warning
        )


def _wait(stop: threading.Event, seconds: float) -> bool:
    """A signal handler that sets the event could deadlock with `Event.wait`, so this only looks."""
    deadline = time.monotonic() + seconds
    while not stop.is_set() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
    return stop.is_set()
