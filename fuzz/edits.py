"""An input as a list of edits to a sound file, which gets a fuzzer past checksums, compression and syntax."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

_EDIT = struct.Struct("<HHBq")
_ODD_VALUES = (
    *(None, True, False, 0, 1, -1, 0.5, 1e300, float("nan"), float("inf"), 2**31, 2**62, 2**63 - 1, -(2**63), 10**30),
    *([], {}, [[]], [1], [None], {"name": 1}, "", "\0", "\ud800", "/", "a/b/c", "(all)", "x" * 5000, "1", "é"),
    *("time", "event", "counters", "stalls", "sensors", "ip", "state", "flag", "raw", "ratio", "percent", "ns"),
    *("uint32", "float32", "float64", "bool", "O", "U9", "V0", "bmg", "pvc", "dg2", "tgl", "cri", "unitrace"),
    *("IP", "GpuTime", "GpuCoreClocks", "EuStallSampling", "time_ns", "duration_ns", "region", "calls", "power"),
    *("tile", "lost", "samples", "Address", "bytes"),
)


class Edit(NamedTuple):
    """`place` picks a value, `inner` a part of it, and `how` what to do there with `number`."""

    place: int
    inner: int
    how: int
    number: int

    def of_value(self, value: Any) -> Any:
        """Another value, often of the same type."""
        how = self.how % 4
        if how and isinstance(value, bytes):
            return self.of_bytes(value)
        if how and isinstance(value, int):
            return (value + self.number % 256 - 128, self.number, self.number >> self.how // 4)[how - 1]
        if how and isinstance(value, list) and value:
            at = self.number % len(value)
            return (value[:at], value[:at] + value[at + 1 :], [*value, value[at]])[how - 1]
        return _ODD_VALUES[self.number % len(_ODD_VALUES)]

    def of_bytes(self, data: bytes) -> bytes:
        """The data cut short, or with a few bytes overwritten."""
        at = self.inner % (len(data) + 1)
        if self.how % 4 == 1:
            return data[:at]
        patch = self.number.to_bytes(8, "little", signed=True)[: 1 << self.how // 4 % 4]
        return (data[:at] + patch + data[at + len(patch) :])[: len(data)]

    def of_json(self, document: Any) -> Any:
        """The document with one value changed. Shallow values are picked as often as the many deep ones."""
        levels = list(_levels(document))
        level = levels[self.inner % len(levels)]
        return _replaced(document, level[self.inner // len(levels) % len(level)], self)


def edits_in(data: bytes) -> list[Edit]:
    """All whole edits after the first byte, which picks the file."""
    whole = len(data[1:]) // _EDIT.size * _EDIT.size
    return [Edit(*fields) for fields in _EDIT.iter_unpack(data[1 : 1 + whole])]


def unedited(files: int) -> list[bytes]:
    """A seed for each file, one byte short of an edit."""
    return [bytes([file]) + bytes(_EDIT.size - 1) for file in range(files)]


def _levels(document: Any) -> Iterator[list[tuple[Any, ...]]]:
    level: list[tuple[tuple[Any, ...], Any]] = [((), document)]
    while level:
        yield [path for path, _ in level]
        level = [((*path, key), child) for path, value in level for key, child in _children(value)]


def _children(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def _replaced(value: Any, path: tuple[Any, ...], edit: Edit) -> Any:
    if not path:
        return edit._replace(inner=edit.place).of_value(value)
    copy = value.copy()
    if len(path) == 1 and edit.how == 255:
        del copy[path[0]]
    else:
        copy[path[0]] = _replaced(value[path[0]], path[1:], edit)
    return copy
