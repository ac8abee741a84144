"""Trace counters and stall samples at once, and decode the data piece by piece."""

import time

import l0metrics as l0

with l0.open() as runtime:
    device = runtime.device()
    wanted = ("ComputeBasic", "EuStallSampling")
    groups = [group for group in device.metric_groups if group.name in wanted and group.sampling == "time"]

    with device.activate(*groups), device.tracer(groups) as tracer, tracer.decoder() as decoder:
        tracer.enable()
        time.sleep(0.1)  # Your GPU work goes here.
        tracer.disable()

        print("decoded by", "the driver" if decoder.native else "software")
        while raw := tracer.read(max_bytes=65_536):
            print({name: len(table) for name, table in decoder.decode(raw).items()})
