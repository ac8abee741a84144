"""Runs the part of a graph that some columns need, on blocks of reports that fit the cache."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from l0metrics.decode.graph import Node, needed_by
from l0metrics.decode.operations import FUNCTIONS, Values
from l0metrics.decode.reads import group_into_banks
from l0metrics.table import Column

BLOCK_ROWS = 4096
_MOST_BLOCK_VALUES = 1 << 21  # Bounds the working memory of a set with very many steps.
_ALIGNMENT = 64


class _Step(NamedTuple):
    """Values are named by their slot in a list. `spent` are the slots that no later step reads."""

    function: Callable[..., Values] | None
    operands: list[int]
    result: int
    columns: list[int]
    spent: list[int]


class Plan:
    """The steps that give `outputs`. It is never changed by running, so threads can share it."""

    def __init__(self, outputs: Sequence[Node], *, stream: bool) -> None:
        self._overlap = int(stream)
        self._dtypes = [np.dtype(node.dtype) for node in outputs]
        nodes = needed_by(outputs)
        slot = {node: index for index, node in enumerate(nodes)}
        columns = defaultdict(list)
        for column, node in enumerate(outputs):
            columns[node].append(column)
        self._constants = [node.constant for node in nodes]
        self._constant_columns = [(column, node.constant) for column, node in enumerate(outputs) if _is_constant(node)]
        self._most_rows = max(_MOST_BLOCK_VALUES // max(len(nodes), 1), 1)

        reads = {node.read: node for node in nodes if node.read}
        self._banks = [
            (bank, [(row, slot[reads[read]], columns[reads[read]]) for read, row in bank.rows.items()])
            for bank in group_into_banks(reads)
        ]

        self._steps: list[_Step] = []
        read_later = set(filter(_is_constant, nodes))
        for node in reversed([node for node in nodes if node.operands]):
            spent = [slot[used] for used in {node, *node.operands} - read_later]
            read_later.update(node.operands)
            function = None if node.step == "previous" else FUNCTIONS[node.step]
            operands = [slot[operand] for operand in node.operands]
            self._steps.append(_Step(function, operands, slot[node], columns[node], spent))
        self._steps.reverse()

    def rows(self, reports: Column) -> int:
        """How many rows these reports give."""
        return max(len(reports) - self._overlap, 0)

    def allocate(self, rows: int) -> list[Column]:
        """Empty columns. They are cut from one allocation, which the kernel can back with huge pages."""
        sizes = [-(-rows * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for dtype in self._dtypes]
        memory = np.empty(sum(sizes), np.uint8)
        starts = accumulate(sizes, initial=0)
        return [np.ndarray(rows, dtype, memory, start) for dtype, start in zip(self._dtypes, starts, strict=False)]

    def run(self, reports: Column, out: Sequence[Column]) -> None:
        """Fill a column for each output, from a matrix with a row of bytes for each report."""
        rows = self.rows(reports)
        block_rows = max(min(BLOCK_ROWS, self._most_rows, rows), 1)
        for column, constant in self._constant_columns:
            out[column][:] = constant
        sizes = [bank.height * (block_rows + 1) for bank, _ in self._banks]
        memory = np.empty((2, sum(sizes)), "<u8")
        buffers = [memory[:, start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
        values = list(self._constants)
        carried: dict[int, Values] = {}
        with np.errstate(all="ignore"):
            for start in range(0, rows, block_rows):
                here = slice(start, min(start + block_rows, rows))
                block = reports[start : here.stop + self._overlap]
                for (bank, wanted), buffer in zip(self._banks, buffers, strict=True):
                    counters = bank.load(block, self._overlap, *buffer)
                    for row, slot, columns in wanted:
                        values[slot] = counters[row]
                        for column in columns:
                            out[column][here] = values[slot]
                for function, operands, slot, columns, spent in self._steps:
                    if function:
                        values[slot] = function(*[values[operand] for operand in operands])
                    else:
                        values[slot], carried[slot] = _delay(values[operands[0]], carried.get(slot, 0), here)
                    for column in columns:
                        out[column][here] = values[slot]
                    for done in spent:
                        values[done] = None  # The next result then lands in memory that is still cached.


def _is_constant(node: Node) -> bool:
    return node.step == "constant"


def _delay(values: Values, first: Values, rows: slice) -> tuple[Column, Values]:
    """The values a row later, starting with `first`, and the one that falls off the end."""
    delayed = np.empty(rows.stop - rows.start + 1, values.dtype)
    delayed[0], delayed[1:] = first, values
    return delayed[:-1], delayed[-1]
