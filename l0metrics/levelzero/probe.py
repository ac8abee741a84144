"""Finding out whether the driver would hang, without hanging.

While another process samples EU stalls, the driver retries without limit when it enables metrics or opens a stall
stream. A stuck thread would spin for ever and can crash the exit, so a child process tries first.
"""

from __future__ import annotations

import os
import selectors
import subprocess
import sys
from contextlib import suppress

from l0metrics.abi import ffi
from l0metrics.abi.loader import load_loader
from l0metrics.errors import DriverError
from l0metrics.levelzero.driver import initialise

_START_SECONDS = 60  # Starting Python can be slow for other reasons, such as a cluster's file system.
_ENABLE_SECONDS = 4


def stall_unit_busy(uuid: bytes | None) -> bool:
    # The child may not find us by itself, for example if the program has changed sys.path.
    code = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import enable; enable(sys.argv[1])"
    command = [sys.executable, "-c", code, (uuid or b"").hex(), *map(str, sys.path)]
    environment = {name: value for name, value in os.environ.items() if name != "ZET_ENABLE_METRICS"}
    quiet = subprocess.DEVNULL
    with (
        subprocess.Popen(command, env=environment, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as child,
        selectors.DefaultSelector() as selector,
    ):
        try:
            assert child.stdout is not None
            selector.register(child.stdout, selectors.EVENT_READ)
            # Each step ends with a byte, or with the end of the pipe if the child failed.
            if selector.select(_START_SECONDS) and os.read(child.stdout.fileno(), 1):
                return not selector.select(_ENABLE_SECONDS)
            return False
        finally:
            child.kill()


def enable(uuid: str) -> None:
    """The child's part: enable metrics on that device, or on all."""
    report = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The driver's debug output must not pass for our signal.
    drivers = initialise(load_loader())
    os.write(report, b".")
    for driver in drivers:
        for device in driver.gpus():
            if uuid in ("", bytes(driver.properties(device).uuid.id).hex()):
                with suppress(DriverError):
                    driver.enable_metrics(device)
                    driver.api.call("zetMetricGroupGet", device, ffi.new("uint32_t *"), ffi.NULL)
    os.write(report, b".")
