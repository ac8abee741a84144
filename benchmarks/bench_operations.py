"""The software tracer and calculation, against `evaluate` of the same columns."""

import l0metrics as l0
from benchmarks.harness import at_most, fastest, ms
from l0metrics.decode import MetricSet
from l0metrics.mock import MockGpu

SECONDS = 86  # 100,000 reports.
FOUR = ["GpuTime", "GPU_BUSY", "XVE_ACTIVE", "GPU_MEMORY_BYTE_READ"]


def collect(gpu, read):
    return b"".join(gpu.run(2 * 10**9, busy_percent=80, read_bytes=1e11) or read() for _ in range(SECONDS // 2))


def compare(decoder, traced, raw, names, label):
    group = decoder._groups[0]
    metric_set = MetricSet.from_export(group.export())
    with group.device.calculation(map(group.metric, names), aggregation_ns=10**8) as operation:
        summed = [metric.name for metric in operation.metrics]
        decoding, all_rows, windows, summed_rows = fastest(
            lambda: decoder.decode(traced, names),
            lambda: metric_set.evaluate(raw, names),
            lambda: operation.calculate(raw, final=True),
            lambda: metric_set.evaluate(raw, summed),
            rounds=11,
        )
    yield at_most(f"decoding {label}", decoding / all_rows, 2, "x", ms(decoding, all_rows))
    yield at_most(f"100 ms windows of {label}", windows / summed_rows, 2, "x", ms(windows, summed_rows))


def run():
    gpu = MockGpu()
    with l0.open(gpu) as runtime:
        device = runtime.device()
        group = device.metric_group("ComputeBasic")
        with device.activate(group):
            with group.streamer() as streamer:
                raw = collect(gpu, streamer.read)
            with device.tracer([group]) as tracer, tracer.decoder() as decoder:
                tracer.enable()
                traced = collect(gpu, tracer.read)
                yield from compare(decoder, traced, raw, [metric.name for metric in group.metrics], "all columns")
                yield from compare(decoder, traced, raw, FOUR, "four columns")
