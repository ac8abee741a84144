"""Numbers, names and tables as people read them."""

from __future__ import annotations

import html
import math
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from l0metrics.errors import UsageError, not_found

WHOLE_RUN = "(all)"
SIMULATED = "simulated: these numbers come from the mock, not from a GPU"
MOST_ROWS = 60
LONGEST_DURATION_NS = 100 * 365 * 24 * 3600 * 10**9

_NANOSECONDS = {"ns": 1, "ms": 10**6, "s": 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= dict.fromkeys(("us", "µs", "μs"), 10**3) | dict.fromkeys(("m", "min"), 60 * 10**9)
_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_SYMBOLS = {"bytes": "B", "bytes/s": "B/s", "Hz": "Hz", "W": "W", "J": "J", "FLOP": "FLOP", "FLOP/s": "FLOP/s"}


def find_name(kind: str, name: object, known: Collection[str], where: str = "") -> str:
    """The known name that `name` spells, in any letter case."""
    if isinstance(name, str):
        wanted = name.strip().casefold()
        for candidate in [name] if name in known else known:
            if candidate == name or candidate.casefold() == wanted:
                return candidate
    raise not_found(kind, name, known, where)


def printable(name: str) -> str:
    """Users' text with its control characters escaped, so that it cannot steer a terminal."""
    return name if name.isprintable() else repr(name)[1:-1]


def duration(ns: float) -> str:
    for unit, size in (("h", 3600e9), ("min", 60e9), ("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(ns) >= size * (2 if size > 1e9 else 1):
            return f"{ns / size:.4g} {unit}"
    return f"{ns:.0f} ns"


def parse_duration(spelled: str) -> int:
    """Nanoseconds from a text such as "1ms", "2.5 s" or "8h"."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18}) ?([a-zµμ]+)", spelled.strip().lower(), re.ASCII)
    if not match or match[2] not in _NANOSECONDS:
        raise UsageError(f"{spelled!r:.40} is not a duration. Write a number and ns, us, ms, s, min or h, as in 1.5ms.")
    if (nanoseconds := int(Decimal(match[1]) * _NANOSECONDS[match[2]])) > LONGEST_DURATION_NS:
        raise UsageError(f"{spelled.strip()} is too long. A duration is at most 100 years.")
    return nanoseconds


def quantity(value: Any, unit: str = "") -> str:
    """A value with its unit, rounded for reading. Missing is a dash."""
    if isinstance(value, str):
        return printable(value)
    if value is None or math.isnan(value):
        return "-"
    if isinstance(value, bool) or math.isinf(value):
        return str(value)
    if unit == "ns":
        return duration(value)
    if unit == "percent":
        return f"{value:.1f}%"
    if unit == "Address":
        return hex(int(value))
    if unit in _SYMBOLS:
        power = min(int(math.log10(max(abs(value) * 1.00005, 1)) // 3), len(_PREFIXES) - 1)
        return f"{value / 1000**power:.4g} {_PREFIXES[power]}{_SYMBOLS[unit]}"
    number = f"{value:,}" if isinstance(value, int) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{number} {unit}" if unit in ("MHz", "GBpS", "°C") else number


@dataclass
class Grid:
    """A table as cells of text. The first row is the header."""

    cells: list[list[str]]
    left_aligned: list[bool]
    footnotes: list[str]

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Any],
        units: Mapping[str, str],
        remarks: Any,
        simulated: bool,
        most_rows: int = MOST_ROWS,
    ) -> Grid:
        count = len(next(iter(columns.values()), ()))
        shown = list(range(count)) if count <= most_rows else [*range(10), *range(count - 10, count)]
        by_column = [[quantity(v, units[name]) for v in values[shown].tolist()] for name, values in columns.items()]
        rows = [list(row) for row in zip(*by_column, strict=True)]
        marks: dict[str, str] = {}
        for row, remark in zip(rows, () if remarks is None else remarks[shown], strict=False):
            if remark:
                row[0] += " " + marks.setdefault(remark, f"[{len(marks) + 1}]")
        footnotes = [f"{mark} {remark}" for remark, mark in marks.items()]
        if len(shown) < count:
            rows.insert(10, ["..."] * len(columns))
        if len(shown) < count or not count:
            footnotes.append(f"({count:,} rows)")
        if simulated:
            footnotes.append(f"({SIMULATED})")
        left_aligned = [values.dtype.kind in "OU" for values in columns.values()]
        return cls([[printable(name) for name in columns], *rows], left_aligned, footnotes)

    def plain(self, width: int | None = None) -> str:
        """Lines no wider than the terminal: a wide table is turned on its side, or cut into blocks."""
        width = width or shutil.get_terminal_size().columns
        upright = _blocks(list(zip(*self.cells, strict=True)), self.left_aligned, width)
        turned = _blocks(self.cells, [True] + [False] * (len(self.cells) - 1), width)
        blocks = turned if len(turned) < len(upright) and len(self.cells) > 1 else upright
        return "\n".join(["\n\n".join(blocks), *self.footnotes])

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(row("td", cells) for cells in self.cells[1:])
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.footnotes)
        return f"<table><thead>{row('th', self.cells[0])}</thead><tbody>{body}</tbody></table>{notes}"


def _blocks(columns: Sequence[Sequence[str]], left_aligned: Sequence[bool], width: int) -> list[str]:
    """Columns side by side, in as many blocks as the width needs. Each block repeats the first column."""
    padded = []
    for cells, left in zip(columns, left_aligned, strict=True):
        size = max(map(len, cells), default=0)
        padded.append([cell.ljust(size) if left else cell.rjust(size) for cell in cells])
    if not padded or not padded[0]:
        return []
    blocks = [padded[:1]]
    for column in padded[1:]:
        if len(blocks[-1]) > 1 and sum(len(cells[0]) + 2 for cells in blocks[-1]) + len(column[0]) > width:
            blocks.append(padded[:1])
        blocks[-1].append(column)
    return ["\n".join("  ".join(line).rstrip() for line in zip(*block, strict=True)) for block in blocks]
