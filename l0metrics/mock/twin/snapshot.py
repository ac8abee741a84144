"""The .l0snap file. The classes here are its schema, which docs/file-format.md promises."""

from __future__ import annotations

import base64
import gzip
import json
import zlib
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from l0metrics.errors import DataError, NotFoundError
from l0metrics.files import replacing
from l0metrics.handles.device import Device
from l0metrics.metric import METRIC_TYPES, Metric, Sampling

SUFFIX = ".l0snap"
FORMAT, VERSION = "l0metrics snapshot", 1
MOST_BYTES = 128 << 20
MOST_VALUES = 4_000_000
_LONGEST_TEXT = 255  # What Level Zero's structs hold.

_Uint32 = Annotated[int, range(2**32)]


@dataclass(frozen=True)
class Timer:
    frequency_hz: Annotated[int, range(10**6, 10**9 + 1)]
    valid_bits: Annotated[int, range(32, 65)]


@dataclass(frozen=True)
class SavedDevice:
    name: str
    family: str
    pci_address: str
    device_id: Annotated[int, range(2**16)]
    integrated: bool
    tile_count: Annotated[int, range(1, 17)]
    vector_engines: Annotated[int, range(2**16)]
    clock_mhz: Annotated[int, range(10_000)]
    memory_bytes: Annotated[int, range(2**50)]
    driver_version: str


@dataclass(frozen=True)
class SavedMetric:
    name: str
    unit: str
    type: Annotated[str, (*METRIC_TYPES, "ip")]
    value_type: Literal["uint32", "uint64", "float32", "bool"]
    description: str
    component: str
    tier: _Uint32

    def described(self) -> Metric:
        return Metric(**vars(self))


@dataclass(frozen=True, eq=False)
class SavedGroup:
    name: str
    description: str
    sampling: Sampling
    domain: _Uint32
    report_size: Annotated[int, range(64, 4097, 8)]
    export: _Uint32
    """Its place in `Snapshot.exports`. The two sampling types of a set share one."""
    metrics: tuple[SavedMetric, ...]


@dataclass(frozen=True)
class Snapshot:
    device: SavedDevice
    timer: Timer
    oa_timer: Timer
    missing_libraries: tuple[str, ...]
    """Those whose absence kept the driver from listing OA groups."""
    sensors: tuple[str, ...]
    """The portable metrics that Sysman gave."""
    groups: tuple[SavedGroup, ...]
    exports: tuple[bytes, ...]


def take(device: Device) -> Snapshot:
    """Ask the driver for everything. Nothing is sampled."""
    exports: dict[bytes, int] = {}
    groups = []
    for group in device.metric_groups:
        leaf = group._leaves[0]
        export = exports.setdefault(leaf._equations(), len(exports))
        metrics = tuple(_subset(SavedMetric, metric) for metric in group._metrics)
        identity = group.name, group.description, group.sampling, group.domain
        groups.append(SavedGroup(*identity, leaf._report_size(), export, metrics))
    oa_timed = next((group for group in device.metric_groups if not group._samples_stalls), device)
    return Snapshot(
        _subset(SavedDevice, device.info),
        _subset(Timer, device.timestamps()),
        _subset(Timer, oa_timed.timestamps()),
        device._machine.host().missing_mdapi if oa_timed is device else (),
        tuple(sorted({name for sensors in device._sensors() for name in sensors.names})),
        tuple(groups),
        tuple(exports),
    )


def write(snapshot: Snapshot, path: Path, *, overwrite: bool = False) -> None:
    document = {"format": FORMAT, "version": VERSION, **asdict(snapshot)}
    text = json.dumps(document, default=lambda blob: base64.b64encode(blob).decode())
    packed = gzip.compress(text.encode(), 6, mtime=0)
    with replacing(path, overwrite) as draft:
        draft.write_bytes(packed)


def read(path: Path) -> Snapshot:
    document = _document(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a snapshot. `l0metrics snapshot` makes one.")
    try:
        if (version := _checked(Annotated[int, range(1, 2**32)], document.get("version"), "version")) > VERSION:
            raise DataError(f"{path} has snapshot format {version}, and this l0metrics reads {VERSION}. Upgrade it.")
        snapshot: Snapshot = _checked(Snapshot, document, "snapshot")
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    return snapshot


def _document(path: Path) -> object:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise NotFoundError(f"There is no file {path}. `l0metrics snapshot` makes one.")
        with gzip.open(path) as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES or sum(map(text.count, (b",", b"[", b"{"))) > MOST_VALUES:
            limits = f"{MOST_BYTES >> 20} MiB and {MOST_VALUES:,} values"
            raise DataError(f"{path} is too large: a snapshot unpacks to at most {limits}.")
        return json.loads(text)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a snapshot, or is damaged: {error}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def _subset(kind: Any, source: object) -> Any:
    return kind(*(getattr(source, field.name) for field in fields(kind)))


@cache
def _schema(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _checked(kind: Any, value: Any, where: str) -> Any:
    """A JSON value as the annotation `kind` describes it, or a ValueError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(*(_checked(hint, value.get(name), f"{where}.{name}") for name, hint in _schema(kind).items()))
    if origin is tuple and isinstance(value, list):
        return tuple(_checked(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if kind is bytes and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    if kind is str and isinstance(value, str):
        return value.encode(errors="replace")[:_LONGEST_TEXT].decode(errors="ignore")
    if origin is Annotated and type(value) is arguments[0] and value in arguments[1]:
        return value
    if (origin is Literal and value in arguments) or type(value) is kind:
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")
