"""The mock behind the bridge. bridge.c runs this file once in each process."""

import os
import traceback

from l0metrics.abi import address_of as address_of_pointer
from l0metrics.mock import MockGpu

_BUS_OFFSET = 0x80


class _Printed(dict):
    """Where the mock leaves an exception for its Python caller. A C caller would never collect it."""

    def __setitem__(self, thread: int, error: BaseException) -> None:
        traceback.print_exception(error)


_options = {"generation": generation} if (generation := os.environ.get("L0METRICS_BRIDGE_GENERATION")) else {}
_machine = MockGpu._live(os.environ.get("L0METRICS_BRIDGE_GPU", "bmg"), **_options)._machine
_machine.loader._escaped = _Printed()
for card in _machine.hardware.cards:
    # Keeps its PCI address and UUID apart from those of a GPU that another driver serves.
    object.__setattr__(card, "bus", card.bus + _BUS_OFFSET)


def address_of(name: str) -> int:
    """Of the mock's C function, or 0 if it has none of that name."""
    pointer = _machine.loader.find(name)
    return 0 if pointer is None else address_of_pointer(pointer)
