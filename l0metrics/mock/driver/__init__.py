"""Level Zero's C functions, as loader 1.32 and Intel's driver 26.27 answer them.

Each module holds the functions of one topic, under their C names. Where the real driver would crash or hang, they
return an error.
"""

from l0metrics.mock.driver import (
    calculation,
    commands,
    devices,
    events,
    groups,
    operations,
    programmables,
    queries,
    start,
    streamers,
    sysman,
)
from l0metrics.mock.driver.loader import FUNCTIONS, Loader
from l0metrics.mock.driver.state import State

__all__ = [
    "FUNCTIONS",
    "Loader",
    "State",
    "calculation",
    "commands",
    "devices",
    "events",
    "groups",
    "operations",
    "programmables",
    "queries",
    "start",
    "streamers",
    "sysman",
]
