"""Counters out of reports. Neighbouring counters are transposed and subtracted together, as the rows of a bank."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from l0metrics.table import Column

_TILE_BYTES = 1 << 18  # Reports that stay in the cache while they are transposed.
_WIDEST_GAP = 2  # So many unwanted counters cost less to carry along than a second bank does.


class Read(NamedTuple):
    """A field of a report, and how the fields of two adjacent reports become one uint64.

    `delta` is N_BITS, BOOL_OR, BOOL_XOR, GET_PREVIOUS, GET_LAST, or COUNTED for a query report's ready difference.
    """

    offset: int
    size: int
    delta: str = "GET_LAST"
    delta_bits: int = 0
    high_byte: int | None = None
    """Where a 40-bit counter keeps its bits from 32 up."""
    bit_field: tuple[int, int] | None = None
    """The first bit and the number of bits."""

    @property
    def end(self) -> int:
        """The least size of a report that holds it."""
        return max(self.offset + self.size, (self.high_byte or 0) + 1)

    def moved(self, steps: int) -> Read:
        """The read of the same kind that lies so many counters further on."""
        high_byte = None if self.high_byte is None else self.high_byte + steps
        return self._replace(offset=self.offset + steps * self.size, high_byte=high_byte)


@dataclass
class Bank:
    """Evenly spaced reads of one kind. `rows` gives the row of each read that is wanted."""

    first: Read
    height: int = 0
    rows: dict[Read, int] = field(default_factory=dict)

    def load(self, reports: Column, overlap: int, scratch: Column, out: Column) -> Column:
        """A uint64 row per counter, from `overlap` more reports than the rows are long.

        The flat uint64 buffers need room for a value per counter and report. The result lies in one of them.
        """
        read = self.first
        count = len(reports)
        flat = scratch[: self.height * count]
        fields = flat.reshape(self.height, count)
        if read.high_byte is None:
            self._transpose(reports, read.offset, read.size, fields)
        else:
            halves = fields.view("<u4")
            self._transpose(reports, read.offset, 4, halves[:, 0::2])
            self._transpose(reports, read.high_byte, 1, halves[:, 1::2])
        if read.bit_field:
            flat >>= np.uint64(read.bit_field[0])
            flat &= np.uint64(2 ** read.bit_field[1] - 1)
        if read.delta in ("GET_LAST", "COUNTED"):
            return fields[:, overlap:]
        if read.delta == "GET_PREVIOUS":
            return fields[:, :-1]
        # One flat pass is faster than a pass per row. What it makes of two rows' ends is cut off again.
        self._combine(flat[:-1], flat[1:], out[: len(flat) - 1], count)
        return out[: len(flat)].reshape(fields.shape)[:, :-1]

    def _transpose(self, reports: Column, offset: int, size: int, into: Column) -> None:
        fields = reports[:, offset : offset + self.height * size].view(f"<u{size}").T
        step = max(_TILE_BYTES // reports.shape[1], 1) if self.height > 1 else len(reports)
        for start in range(0, len(reports), step):
            into[:, start : start + step] = fields[:, start : start + step]

    def _combine(self, previous: Column, last: Column, out: Column, row_length: int) -> None:
        read = self.first
        if read.delta != "N_BITS":
            out[:] = (last | previous if read.delta == "BOOL_OR" else last ^ previous) != 0
            return
        np.subtract(last, previous, out=out)
        width = read.bit_field[1] if read.bit_field else 8 * read.size + 8 * (read.high_byte is not None)
        if width <= read.delta_bits < 64:
            out &= np.uint64(2**read.delta_bits - 1)
            return
        wrapped = last < previous
        wrapped[row_length - 1 :: row_length] = False
        if not wrapped.any():
            return
        if read.delta_bits == 64:
            out -= wrapped  # Intel's library comes out one short of a true wrap.
        else:
            np.subtract(last | np.uint64(2**read.delta_bits), previous, out=out, where=wrapped)


def group_into_banks(reads: Iterable[Read]) -> list[Bank]:
    banks = []
    latest: dict[Read, Bank] = {}
    for read in sorted(reads, key=lambda read: read.offset):
        kind = read.moved(-(read.offset // read.size))
        bank = latest.get(kind)
        if bank is None or (read.offset - bank.first.offset) // read.size > bank.height + _WIDEST_GAP:
            bank = latest[kind] = Bank(read)
            banks.append(bank)
        bank.rows[read] = (read.offset - bank.first.offset) // read.size
        bank.height = bank.rows[read] + 1
    return banks
