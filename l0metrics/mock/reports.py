"""The two layouts of OA reports, each with the equation elements that read it.

Counter 0 is the core clock and counter 1 the busy clocks.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

_REASON_SHIFT = 19
_BY_TIMER = 1


class Report(Protocol):
    """The layout of a stream's reports."""

    size: int

    def pack(
        self, ticks: NDArray[np.uint64], counters: NDArray[np.uint64], frequency_mhz: int, marker: int | None = None
    ) -> bytes: ...


def reason_bits(layout: type[WideReport | NarrowReport], marker: int | None) -> int:
    return (_BY_TIMER if marker is None else layout.BY_MARKER) << _REASON_SHIFT


class WideReport:
    """From Xe2 on: four 64-bit words (reason, timestamp, context, clock), then 64-bit counters."""

    size = 576
    timestamp = "qw@8"
    CONTEXT_AT = 16
    context = f"dw@{CONTEXT_AT}"
    frequency = "dw@4"

    BY_MARKER = 64

    def bits(self, counter: int) -> int:
        return 64

    def read(self, counter: int) -> str:
        return f"qw@{24 + 8 * counter}"

    def pack(
        self, ticks: NDArray[np.uint64], counters: NDArray[np.uint64], frequency_mhz: int, marker: int | None = None
    ) -> bytes:
        words = np.zeros((len(ticks), self.size // 8), "<u8")
        words[:, 0] = reason_bits(type(self), marker) | frequency_mhz << 32
        words[:, 1] = ticks
        words[:, 2] = marker or 0
        words[:, 3 : 3 + counters.shape[1]] = counters
        return words.tobytes()


class NarrowReport:
    """Before Xe2: four 32-bit words, then 40-bit counters whose high bytes lie apart, and 32-bit counters."""

    size = 256
    timestamp = "dw@4"
    CONTEXT_AT = 8
    context = f"dw@{CONTEXT_AT}"
    frequency = "bm@0,0,16"

    BY_MARKER = 4
    _SHORT_COUNTERS = (12, 192)
    _LOW_WORDS = 16
    _HIGH_BYTES = 160

    def bits(self, counter: int) -> int:
        return 32 if counter < len(self._SHORT_COUNTERS) else 40

    def read(self, counter: int) -> str:
        if self.bits(counter) == 32:
            return f"dw@{self._SHORT_COUNTERS[counter]}"
        index = counter - len(self._SHORT_COUNTERS)
        return f"rd40@{self._LOW_WORDS + 4 * index}:{self._HIGH_BYTES + index}"

    def pack(
        self, ticks: NDArray[np.uint64], counters: NDArray[np.uint64], frequency_mhz: int, marker: int | None = None
    ) -> bytes:
        # Assigning to a narrower array keeps the low bits, which is the wrap.
        words = np.zeros((len(ticks), self.size // 4), "<u4")
        words[:, 0] = reason_bits(type(self), marker) | frequency_mhz
        words[:, 1] = ticks
        words[:, 2] = marker or 0
        for counter, offset in enumerate(self._SHORT_COUNTERS):
            words[:, offset // 4] = counters[:, counter]
        long = counters[:, len(self._SHORT_COUNTERS) :]
        words[:, self._LOW_WORDS // 4 :][:, : long.shape[1]] = long
        words.view(np.uint8)[:, self._HIGH_BYTES :][:, : long.shape[1]] = long >> np.uint64(32)
        return words.tobytes()
