"""Count exactly what happens between two commands."""

import time

import l0metrics as l0

with l0.open() as runtime:
    device = runtime.device()
    group = device.metric_group("ComputeBasic", sampling="event")

    with device.activate(group), device.command_list() as commands:
        with commands.query(group) as query:
            time.sleep(0.01)  # Your GPU work goes here. Wait for it before the block ends.
        result = query.result()

print(f"{result['GpuTime'][0]:,} ns at {result['AvgGpuCoreFrequencyMHz'][0]} MHz")
