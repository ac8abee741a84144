"""The portable metrics, and which hardware metrics each family makes them from."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from l0metrics.metric import Metric
from l0metrics.registry.expression import Expression, names_in, parse, substitute


@dataclass(frozen=True)
class PortableMetric:
    name: str
    unit: str
    description: str
    sources: tuple[str, ...]
    """Expressions, of which the first whose inputs a group holds is used."""

    @cached_property
    def expressions(self) -> list[Expression]:
        return [parse(source) for source in self.sources]

    @property
    def as_metric(self) -> Metric:
        return Metric(self.name, self.unit, value_type="float64", description=self.description)


PORTABLE = {
    metric.name: metric
    for metric in (
        PortableMetric("gpu.busy", "percent", "Time in which the GPU had work", ("GPU_BUSY", "GpuBusy")),
        PortableMetric(
            "xve.active", "percent", "Time in which vector engines executed", ("XVE_ACTIVE", "XveActive", "EuActive")
        ),
        PortableMetric(
            "xve.stall",
            "percent",
            "Time in which vector engines had threads, all waiting",
            ("XVE_STALL", "XveStall", "EuStall"),
        ),
        PortableMetric(
            "xve.occupancy",
            "percent",
            "Thread slots in use",
            ("XVE_THREADS_OCCUPANCY_ALL", "XveThreadOccupancy", "EuThreadOccupancy"),
        ),
        PortableMetric(
            "memory.read_bytes", "bytes", "Bytes read from GPU memory", ("GPU_MEMORY_BYTE_READ", "GtiReadThroughput")
        ),
        PortableMetric(
            "memory.write_bytes",
            "bytes",
            "Bytes written to GPU memory",
            ("GPU_MEMORY_BYTE_WRITE", "GtiWriteThroughput"),
        ),
        PortableMetric(
            "memory.read_bandwidth", "bytes/s", "Rate of reads from GPU memory", ("memory.read_bytes / GpuTime * 1e9",)
        ),
        PortableMetric(
            "memory.write_bandwidth", "bytes/s", "Rate of writes to GPU memory", ("memory.write_bytes / GpuTime * 1e9",)
        ),
        PortableMetric(
            "memory.bandwidth",
            "bytes/s",
            "Rate of reads and writes",
            ("memory.read_bandwidth + memory.write_bandwidth",),
        ),
        PortableMetric("l3.hit_rate", "percent", "L3 accesses that hit", ("100 * L3_HIT / (L3_HIT + L3_MISS)",)),
        PortableMetric("clock.core", "MHz", "Mean core clock", ("AvgGpuCoreFrequencyMHz",)),
    )
}

_TRAFFIC = (
    "memory.read_bytes",
    "memory.write_bytes",
    "memory.read_bandwidth",
    "memory.write_bandwidth",
    "memory.bandwidth",
)
STALL_REASONS = (
    *("Active", "PSDepStall", "ControlStall", "PipeStall", "SendStall", "DistStall", "SbidStall", "SyncStall"),
    *("InstrFetchStall", "OtherStall"),
)
PRESETS = {
    "overview": ("gpu.busy", "xve.active", "xve.stall", "xve.occupancy", *_TRAFFIC, "l3.hit_rate", "clock.core"),
    "memory": (*_TRAFFIC, "l3.hit_rate"),
    "stalls": STALL_REASONS,
}


def formula(name: str, family: str, hardware: Collection[str]) -> Expression | None:
    """How to get a metric, hardware or portable, from these hardware metrics. None if they do not suffice."""
    if name in hardware:
        return name
    for expression in PORTABLE[name].expressions if name in PORTABLE else ():
        meanings = {part: found for part in names_in(expression) if (found := formula(part, family, hardware))}
        if len(meanings) == len(names_in(expression)):
            return substitute(expression, meanings)
    return None
