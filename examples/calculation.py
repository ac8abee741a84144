"""Calculate three metrics for every 20 ms, while the data comes in."""

import time

import l0metrics as l0

with l0.open() as runtime:
    device = runtime.device()
    group = device.metric_group("ComputeBasic")
    metrics = [metric for metric in group.metrics if metric.unit == "percent"][:3]

    with (
        device.activate(group),
        group.streamer() as streamer,
        device.calculation(metrics, aggregation_ns=20_000_000, scopes=["device"]) as operation,
    ):
        for last in (False, True):
            time.sleep(0.05)  # Your GPU work goes here.
            print(operation.calculate(streamer.read(), final=last))
