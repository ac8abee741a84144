"""Profiling a stretch of a Python program."""

from __future__ import annotations

import atexit
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from l0metrics import __version__, checks
from l0metrics.backend import connect
from l0metrics.capture import regions
from l0metrics.capture.regions import Region, RegionLog, Sync
from l0metrics.capture.sampler import Sampler
from l0metrics.capture.selection import Selection, What, select
from l0metrics.errors import ClosedError, Error, RecordedWarning, UsageError, warn
from l0metrics.handles import torch_xpu
from l0metrics.handles.device import Device
from l0metrics.handles.group import MetricGroup
from l0metrics.handles.runtime import Runtime
from l0metrics.handles.streamer import Streamer
from l0metrics.recording.format import RunInfo
from l0metrics.recording.reader import File
from l0metrics.recording.recording import Recording
from l0metrics.recording.writer import Writer, check_output

if TYPE_CHECKING:
    from l0metrics.mock import MockGpu


def profile(
    what: What = None,
    *,
    device: object = None,
    period_ns: int = checks.USUAL_PERIOD_NS,
    sync: Sync = "auto",
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    backend: str | MockGpu | None = None,
) -> Profile:
    """Sample the GPU's counters inside a `with` block, or between `start()` and `stop()`.

    what: a group name, a list of hardware or portable metric names, or a preset. None is the overview.
    device: an index, "0.1" for a tile, a PCI address, "all", a `torch.device` or a `Device`.
    period_ns: the time between reports. The hardware rounds it down.
    sync: what to call at region edges to wait for the GPU. "auto" waits for torch, if it has started.
    output: the `.l0m` file to write. Without one the recording is temporary.
    backend: as for `open`.
    """
    path = None if output is None else checks.path(output)
    return Profile(what, device, checks.period(period_ns), RegionLog(sync), path, overwrite, backend)


class Profile:
    """One capture. Get one from `profile`. The counters cover every process on the GPU."""

    def __init__(
        self,
        what: What,
        device: object,
        period_ns: int,
        log: RegionLog,
        output: Path | None,
        overwrite: bool,
        backend: str | MockGpu | None,
    ) -> None:
        self._what = what
        self._device = what.device if device is None and isinstance(what, MetricGroup) else device
        self._period_ns = period_ns
        self._log = log
        self._output = output
        self._overwrite = overwrite
        self._backend = backend
        self._command: Sequence[str] = sys.argv
        self._process = os.getpid()
        self._sampler: Sampler | None = None
        self._recording: Recording | None = None
        self._cleanup: ExitStack | None = None
        self._warned = 0

    @property
    def recording(self) -> Recording:
        """What has been captured so far. It outlives the profile."""
        if self._recording is None or self._sampler is None:
            raise UsageError("This profile has not started. Use it in a `with` block, or call start().")
        if self._cleanup and self._process == os.getpid():
            self._sampler.save()
        return self._recording

    def region(self, name: str, *, sync: Sync | None = None) -> Region:
        """Mark a region, with `with` or as a decorator. Regions nest, repeat and work from any thread."""
        if self._cleanup is None:
            if self._recording is None:
                raise UsageError("This profile has not started. To decorate a function early, use l0metrics.region.")
            raise ClosedError("This profile has stopped. Start a new one.")
        return Region((self._log,), name, sync)

    def start(self) -> Profile:
        """Take the counters and begin to sample. A profile runs once."""
        if self._recording is not None:
            raise UsageError("This profile has already started. Call l0metrics.profile() for another one.")
        if self._output:
            check_output(self._output, self._overwrite)
        self._process = os.getpid()
        with ExitStack() as cleanup:
            chosen = self._choose(cleanup)
            devices, selections = list(chosen), list(chosen.values())
            clock = devices[0]._machine.clock
            self._log.auto_sync = torch_xpu.synchronizer(devices)
            self._log.wait(self._log.sync)  # What was queued earlier is not ours.
            streamers = [self._stream(*pair, cleanup) for pair in zip(devices, selections, strict=True)]
            # The oldest report in a buffer is as old as its streamer.
            start_ns = min([clock.now_ns(), *(streamer._opened_ns for group in streamers for streamer in group)])
            info = self._describe(devices[0], selections, clock.wall_ns() - clock.now_ns() + start_ns)

            # Only now, with the counters ours, may an old file be replaced.
            file = File(self._output) if self._output else File.temporary()
            writer = Writer(file.path, overwrite=self._overwrite, temporary=not self._output)
            cleanup.callback(writer.close)
            sampler = Sampler(writer, clock, self._log, info, start_ns)
            for device, selection, opened in zip(devices, selections, streamers, strict=True):
                if selection.warning:
                    sampler.warn(selection.warning)
                sampler.add(device, opened, selection.needs_sensors)
            cleanup.callback(sampler.finish)
            sampler.start()
            self._sampler, self._recording = sampler, Recording([file])
            self._pass_on_warnings()

            regions.recorders.append(self._log)
            cleanup.callback(regions.recorders.remove, self._log)
            atexit.register(self._stop_quietly)
            cleanup.callback(atexit.unregister, self._stop_quietly)
            self._cleanup = cleanup.pop_all()
        return self

    def stop(self) -> Recording:
        """Wait for the GPU, save everything and release the counters. Raises if capture had ended early."""
        if self._release() and self._sampler:
            with self.recording._read():  # Holds on to the finished file, should another profile replace it.
                self._pass_on_warnings()
            if self._sampler.failure:
                raise self._sampler.failure
        return self.recording

    def __enter__(self) -> Profile:
        return self.start()

    def __exit__(self, error_type: object, *exc_info: object) -> None:
        if error_type is None:
            self.stop()
        else:
            self._stop_quietly()

    def _stop_quietly(self) -> None:
        """Stop without hiding the exception that is under way, and without waiting for a GPU that may hang."""
        self._log.sync = False
        with suppress(Error):
            self._release()

    def _release(self) -> bool:
        if self._process != os.getpid() or (cleanup := self._cleanup) is None:
            return False
        self._cleanup = None
        with cleanup:
            self._log.wait(self._log.sync)
        return True

    def _choose(self, cleanup: ExitStack) -> dict[Device, Selection]:
        def on(runtime: Runtime) -> dict[Device, Selection]:
            return {device: select(device, self._what) for device in runtime._chosen(self._device)}

        if isinstance(self._device, Device):
            return on(self._device._runtime)
        runtime, chosen = connect(self._backend, on)
        cleanup.enter_context(runtime)
        return chosen

    def _stream(self, device: Device, selection: Selection, cleanup: ExitStack) -> list[Streamer]:
        if selection.groups:
            cleanup.enter_context(device.activate(*selection.groups))
        # Stall streams come first: opening one takes a while, in which reports would pile up.
        groups = sorted(selection.groups, key=lambda group: not group._samples_stalls)
        return [cleanup.enter_context(leaf.streamer(self._period_ns)) for group in groups for leaf in group._leaves]

    def _describe(self, device: Device, selections: Sequence[Selection], wall_start_ns: int) -> RunInfo:
        return RunInfo(
            simulated=device._machine.simulated,
            host=platform.node(),
            command=tuple(self._command),
            wall_start_ns=wall_start_ns,
            headline=tuple(dict.fromkeys(name for selection in selections for name in selection.metrics)),
            only_headline=all(selection.by_name for selection in selections),
            writer=f"l0metrics {__version__}",
        )

    def _pass_on_warnings(self) -> None:
        assert self._sampler is not None
        new, self._warned = self._sampler.warnings[self._warned :], len(self._sampler.warnings)
        for warning in new:
            warn(warning, RecordedWarning)
