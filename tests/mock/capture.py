"""Streams one group of a mock around some work."""

from contextlib import contextmanager

import numpy as np

import l0metrics as l0

MS = 1_000_000
SECOND = 1_000_000_000
MODELS = ["bmg", "pvc", "dg2", "tgl"]


@contextmanager
def streaming(gpu, name="ComputeBasic", period_ns=MS, device=0):
    """Gives the streamer, once its first report, which has no row, is written."""
    with l0.open(gpu) as runtime:
        group = runtime.device(device).metric_group(name)
        with runtime.device(device).activate(group), group.streamer(period_ns=period_ns) as streamer:
            gpu.run(2 * period_ns, busy_percent=0)
            yield streamer


def measure(gpu, name="ComputeBasic", duration_ns=100 * MS, **workload):
    """The rows of one run, with idle ones on both sides."""
    with streaming(gpu, name) as streamer:
        gpu.run(duration_ns, **workload)
        gpu.run(2 * MS, busy_percent=0)
        return streamer.read_table()


def total(table, name):
    return int(table[name].sum())


def percent(table, name, duration_ns=100 * MS):
    """A percentage over the run alone, as the mean of the tiles."""
    tiles = len(np.unique(table["tile"])) if "tile" in table else 1
    return float(np.dot(table[name].astype(float), table["GpuTime"])) / duration_ns / tiles
