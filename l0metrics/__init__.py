"""Profile Intel GPUs from Python.

    with l0metrics.profile() as prof, prof.region("forward"):
        model(batch)
    print(prof.recording.summary())

Importing the package loads no library and sets no variable. Each name below is imported at its first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from l0metrics.analysis.diff import diff
    from l0metrics.analysis.roofline import roofline
    from l0metrics.analysis.verdict import verdict
    from l0metrics.backend import open
    from l0metrics.capture.measure import measure
    from l0metrics.capture.profile import Profile, profile
    from l0metrics.capture.regions import region
    from l0metrics.doctor import diagnose
    from l0metrics.errors import (
        BusyError,
        ClosedError,
        DataError,
        DeviceLostError,
        DriverError,
        Error,
        NotFoundError,
        PermissionDeniedError,
        UnsupportedError,
    )
    from l0metrics.formats.export import export
    from l0metrics.formats.kernels import with_kernels
    from l0metrics.formats.load import load
    from l0metrics.formats.plot import plot
    from l0metrics.handles.calculation import Calculation
    from l0metrics.handles.clocks import Clocks
    from l0metrics.handles.commands import CommandList
    from l0metrics.handles.device import Device
    from l0metrics.handles.group import MetricGroup
    from l0metrics.handles.queries import Query, QueryPool
    from l0metrics.handles.runtime import Runtime
    from l0metrics.handles.streamer import Streamer
    from l0metrics.handles.tracer import Decoder, Tracer
    from l0metrics.metric import Metric
    from l0metrics.recording.recording import Recording
    from l0metrics.registry.descriptor import PortableMetric
    from l0metrics.registry.portable import metrics
    from l0metrics.table import Table

_MODULES = {
    "analysis.diff": ["diff"],
    "analysis.roofline": ["roofline"],
    "analysis.verdict": ["verdict"],
    "backend": ["open"],
    "capture.measure": ["measure"],
    "capture.profile": ["Profile", "profile"],
    "capture.regions": ["region"],
    "doctor": ["diagnose"],
    "errors": [
        "BusyError",
        "ClosedError",
        "DataError",
        "DeviceLostError",
        "DriverError",
        "Error",
        "NotFoundError",
        "PermissionDeniedError",
        "UnsupportedError",
    ],
    "formats.export": ["export"],
    "formats.kernels": ["with_kernels"],
    "formats.load": ["load"],
    "formats.plot": ["plot"],
    "handles.calculation": ["Calculation"],
    "handles.clocks": ["Clocks"],
    "handles.commands": ["CommandList"],
    "handles.device": ["Device"],
    "handles.group": ["MetricGroup"],
    "handles.queries": ["Query", "QueryPool"],
    "handles.runtime": ["Runtime"],
    "handles.streamer": ["Streamer"],
    "handles.tracer": ["Decoder", "Tracer"],
    "metric": ["Metric"],
    "recording.recording": ["Recording"],
    "registry.descriptor": ["PortableMetric"],
    "registry.portable": ["metrics"],
    "table": ["Table"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "BusyError",
    "Calculation",
    "Clocks",
    "ClosedError",
    "CommandList",
    "DataError",
    "Decoder",
    "Device",
    "DeviceLostError",
    "DriverError",
    "Error",
    "Metric",
    "MetricGroup",
    "NotFoundError",
    "PermissionDeniedError",
    "PortableMetric",
    "Profile",
    "Query",
    "QueryPool",
    "Recording",
    "Runtime",
    "Streamer",
    "Table",
    "Tracer",
    "UnsupportedError",
    "diagnose",
    "diff",
    "export",
    "load",
    "measure",
    "metrics",
    "open",
    "plot",
    "profile",
    "region",
    "roofline",
    "verdict",
    "with_kernels",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
