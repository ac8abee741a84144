"""Put markers into a stream, and find them again."""

import time

import l0metrics as l0

with l0.open() as runtime:
    device = runtime.device()
    group = device.metric_group("ComputeBasic")

    with device.activate(group), group.streamer() as streamer, device.command_list() as commands:
        for step in (1, 2, 3):
            time.sleep(0.01)  # Your GPU work goes here.
            commands.mark(group, step)
        time.sleep(0.01)
        markers = group.markers(streamer.read())

for value, time_ns in zip(markers["StreamMarker"], markers["QueryBeginTime"], strict=True):
    print(f"marker {value} at {time_ns:,} ns on the GPU's clock")
