"""Profile two regions. Without an Intel GPU this runs on the mock, and says so."""

import time

import l0metrics as l0

with l0.profile() as prof:
    for _ in range(3):
        with prof.region("forward"):
            time.sleep(0.05)  # Your GPU work goes here.
        with prof.region("backward"):
            time.sleep(0.1)

print(prof.recording.summary())
