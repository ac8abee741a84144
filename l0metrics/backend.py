"""Choosing between the real driver and the mock."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

from l0metrics import text
from l0metrics.abi import Api, CData
from l0metrics.abi.loader import load_loader
from l0metrics.abi.mdapi import load_metrics_discovery
from l0metrics.clock import Clock
from l0metrics.errors import DriverError, UnsupportedError, UsageError, warn
from l0metrics.handles.machine import Machine
from l0metrics.handles.runtime import Runtime
from l0metrics.host import Host, inspect_host
from l0metrics.levelzero import probe
from l0metrics.levelzero.runtime import LevelZeroRuntime

if TYPE_CHECKING:
    from l0metrics.mock import MockGpu

BACKENDS = ("auto", "level-zero", "mock")


class ThisMachine(Machine):
    def __init__(self) -> None:
        super().__init__(Clock(), simulated=False)
        self.process = os.getpid()

    def level_zero(self) -> Api:
        return load_loader()

    def metrics_discovery(self) -> CData:
        return load_metrics_discovery()

    def host(self) -> Host:
        return inspect_host()

    def stall_unit_busy(self, uuid: bytes | None) -> bool:
        return probe.stall_unit_busy(uuid)


_this_machine = ThisMachine()


def open(backend: str | MockGpu | None = None) -> Runtime:
    """Connect to the GPU driver, and check that it can profile.

    `backend`, or else `L0METRICS_BACKEND`, is "auto", "level-zero", "mock", "mock:MODELS" such as "mock:pvc" or
    "mock:bmg,bmg", or a `MockGpu`. "auto" takes the mock, with a warning, only if the machine has no Intel GPU.
    """
    runtime = connect(backend)
    with runtime._opening():
        refusals = []
        for device in runtime.devices:
            try:
                device.metric_groups  # noqa: B018
            except DriverError as refusal:
                refusals.append(refusal)
            else:
                return runtime
        raise refusals[0]


def connect(backend: str | MockGpu | None = None) -> Runtime:
    """Connect without touching any device's counters."""
    if backend is not None and not isinstance(backend, str):
        machine = getattr(backend, "_machine", None)
        if not isinstance(machine, Machine):
            raise UsageError(f"backend must be one of {', '.join(BACKENDS)} or a MockGpu, not {backend!r}.")
        return LevelZeroRuntime(machine)
    spelled, _, models = (backend or os.environ.get("L0METRICS_BACKEND") or "auto").partition(":")
    name = text.find_name("backend", spelled, BACKENDS)
    if name == "mock":
        return LevelZeroRuntime(_live_mock(models or "bmg", os.getpid()))
    if models:
        raise UsageError(f'Only the mock has models, as in "mock:pvc". Use "{name}" alone.')
    if _this_machine.process != os.getpid():
        _adopt_after_fork()
    host = _this_machine.host()
    obstacle = host.bus_obstacle()
    if obstacle and host.hides_bus:
        raise obstacle.error("Cannot profile on this system")
    try:
        return LevelZeroRuntime(_this_machine)
    except DriverError:
        if name != "auto" or host.gpus:
            raise
    warn(
        "This machine has no Intel GPU, so l0metrics uses its mock and all numbers are simulated. "
        "Set L0METRICS_BACKEND=mock to say that you want this."
    )
    return connect("mock")


def _adopt_after_fork() -> None:
    global _this_machine
    if _this_machine.shared:
        raise UnsupportedError(
            "This process was forked after its parent started the GPU driver, which does not survive that. "
            'Use the "spawn" start method.'
        )
    _this_machine = ThisMachine()


@cache
def _live_mock(models: str, process: int) -> Machine:
    """One per process, as a real GPU is, so that two profiles compete for it here too."""
    from l0metrics.mock import MockGpu

    return MockGpu._live(models)._machine
