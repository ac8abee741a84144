"""Ten minutes of capture and a thousand short profiles on the real driver: `python -m benchmarks.soak`.

It needs `make intel` and MDAPI_LIBS, and is too slow for the default run.
"""

import gc
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import l0metrics as l0
from benchmarks.harness import NO_STACK, PYTHON_INTEL, at_most, not_run

GROUP = "ComputeBasic"
PERIOD_NS = 1_000_000
WARM_UP_SECONDS, CAPTURE_SECONDS = 30, 600
WARM_UP_CYCLES, CYCLES = 50, 1000
FLAT_MB = 5


class Usage(NamedTuple):
    resident_mb: float
    descriptors: int
    threads: int

    @classmethod
    def now(cls):
        gc.collect()
        process = Path("/proc/self")
        resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return cls(resident / 1e6, *(len(list((process / folder).iterdir())) for folder in ("fd", "task")))


def growth(what, start, end):
    names = ("resident memory", "open descriptors", "threads")
    for name, before, after, target, unit in zip(names, start, end, (FLAT_MB, 0, 0), (" MB", "", ""), strict=True):
        yield at_most(f"{what}: growth of {name}", after - before, target, unit, f"{before:.4g} to {after:.4g}{unit}")


def count_reports(recording, seconds):
    """How many reports were taken, how many the recorder calls lost, and how many their own clock misses."""
    table = recording.table("GpuTime")
    spans_ns = table["GpuTime"]
    period_ns = np.median(spans_ns)
    in_gaps = np.maximum(np.rint(spans_ns / period_ns) - 1, 0).sum()
    at_ends = max(seconds * 1e9 - spans_ns.sum(), 0) // period_ns
    return np.array([len(table), table["lost"].sum(), in_gaps + at_ends], dtype=np.int64)


def losses(what, taken, marked, missing):
    yield at_most(f"{what}: reports marked as lost", marked, 0, "", f"{taken:,} taken")
    yield at_most(f"{what}: reports missing by their timestamps", missing, 0, "")


def work(prof, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with prof.region("step"):
            time.sleep(0.01)


def long_capture():
    with l0.profile(GROUP, period_ns=PERIOD_NS, backend="level-zero") as prof:
        work(prof, WARM_UP_SECONDS)
        start = Usage.now()
        work(prof, CAPTURE_SECONDS)
        end = Usage.now()
    what = f"{CAPTURE_SECONDS} s of capture"
    yield from growth(what, start, end)
    yield from losses(what, *count_reports(prof.recording, WARM_UP_SECONDS + CAPTURE_SECONDS))


def cycle():
    seconds = 0.02
    with l0.open("level-zero") as runtime, l0.profile(GROUP, device=runtime.device(), period_ns=PERIOD_NS) as prof:
        work(prof, seconds)
    with prof.recording as recording:
        return count_reports(recording, seconds)


def many_cycles():
    for _ in range(WARM_UP_CYCLES):
        cycle()
    start = Usage.now()
    counts = sum(cycle() for _ in range(CYCLES))
    what = f"{CYCLES:,} cycles of open, profile and close"
    yield from growth(what, start, Usage.now())
    yield from losses(what, *counts)


PARTS = {part.__name__: part for part in (long_capture, many_cycles)}


def main(names):
    if names:
        warnings.filterwarnings("ignore", "The GPU stayed idle")
        print(*(line for name in names for line in PARTS[name]()), sep="\n")
    elif not PYTHON_INTEL.exists() or not os.environ.get("MDAPI_LIBS"):
        print(not_run("soak", f"{NO_STACK}, and set MDAPI_LIBS"))
    else:
        # Each process has a simulated GPU of its own, so the parts can run side by side.
        children = [subprocess.Popen([PYTHON_INTEL, "-m", __spec__.name, name]) for name in PARTS]
        sys.exit(max(abs(child.wait()) for child in children))


if __name__ == "__main__":
    main(sys.argv[1:])
