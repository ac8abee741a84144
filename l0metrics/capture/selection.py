"""Which groups to sample for what a user asked. Group names vary, so groups are chosen by the metrics they hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from l0metrics import text
from l0metrics.errors import NotFoundError, UnsupportedError, UsageError
from l0metrics.handles.device import Device
from l0metrics.handles.group import MetricGroup
from l0metrics.registry.builtin import PRESETS
from l0metrics.registry.portable import formula, portable_names

What = str | MetricGroup | Iterable[str] | None

_USUAL_GROUP = "ComputeBasic"  # Wins a tie: it is what Intel's tools take, and the best tested.


@dataclass(frozen=True)
class Selection:
    """What to sample on one device."""

    groups: tuple[MetricGroup, ...]
    metrics: tuple[str, ...] = ()
    """What was asked for and can be had. Empty for a whole group."""
    by_name: bool = False
    warning: str | None = None


class Catalog:
    """What each time-based group of a device can serve."""

    def __init__(self, device: Device) -> None:
        self.device = device
        groups = sorted((g for g in device.metric_groups if g.sampling == "time"), key=lambda g: g.name != _USUAL_GROUP)
        self.hardware = {group: dict.fromkeys(metric.name for metric in group._metrics) for group in groups}
        self.names = dict.fromkeys(name for names in self.hardware.values() for name in names)

    def served(self, group: MetricGroup, names: Iterable[str]) -> list[str]:
        return [name for name in names if formula(name, self.device.info.family, self.hardware[group]) is not None]

    def holders(self, name: str) -> list[MetricGroup]:
        return [group for group in self.hardware if self.served(group, [name])]

    def best(self, names: Sequence[str]) -> list[MetricGroup]:
        """The group of each domain that serves the most of these metrics."""
        best: dict[int, tuple[int, MetricGroup]] = {}
        for group in self.hardware:
            count = len(self.served(group, names))
            if count > best.get(group.domain, (0,))[0]:
                best[group.domain] = count, group
        return [group for _, group in best.values()]

    def expand(self, spelled: Iterable[object]) -> tuple[list[str], list[str]]:
        """The metrics that these names and presets stand for here, and those of them that were named singly."""
        known = dict.fromkeys([*PRESETS, *portable_names(), *self.names])
        wanted, required = [], []
        for word in spelled:
            try:
                name = text.find_name("metric or preset", word, known, f" on {self.device.name}")
            except NotFoundError as error:
                raise NotFoundError(f"{error} {self.device._source_obstacle(stalls=False) or ''}".rstrip()) from None
            found = [member for member in PRESETS.get(name, [name]) if self.holders(member)]
            if not found:
                obstacle = self.device._source_obstacle(stalls=name == "stalls")
                if obstacle is not None:
                    raise obstacle.error(f"Cannot measure {name} on {self.device.name}")
                raise UnsupportedError(f"{self.device.name} lacks {name}. `l0metrics list` shows what it has.")
            wanted += found
            required += [] if name in PRESETS else found
        if not wanted:
            raise UsageError("Name at least one metric, or pass None for the overview.")
        return list(dict.fromkeys(wanted)), required


def select(device: Device, what: What) -> Selection:
    if isinstance(what, MetricGroup):
        return Selection((what if what.device is device else device.metric_group(what.name),))
    if what is None:
        if obstacle := device.metric_groups and device._source_obstacle(stalls=False):
            stalls = select(device, "stalls")
            return Selection(stalls.groups, stalls.metrics, warning=f"Only EU stall sampling works here. {obstacle}")
        what = "overview"
    if isinstance(what, str):
        groups = {group.name.casefold(): group for group in device.metric_groups if group.sampling == "time"}
        if group := groups.get(what.strip().casefold()):
            return Selection((group,))
    catalog = Catalog(device)
    if not isinstance(what, Iterable) or isinstance(what, str):
        _check_single_word(catalog, what)
        what = [what]
    wanted, required = catalog.expand(what)
    # What was named singly must be served, so it outweighs all of a preset.
    groups_chosen = catalog.best([*wanted, *required * len(wanted)])
    served = [name for name in wanted if any(catalog.served(group, [name]) for group in groups_chosen)]
    if missing := [name for name in required if name not in served]:
        raise UnsupportedError(
            f"{device.name} counts one group at a time, and none holds all of these metrics. "
            f"{' and '.join(group.name for group in groups_chosen)} has {', '.join(served)}, but "
            f"{'; '.join(f'{name} is in {catalog.holders(name)[0].name}' for name in missing)}."
        )
    return Selection(tuple(groups_chosen), tuple(served), by_name=set(required) == set(wanted))


def _check_single_word(catalog: Catalog, word: object) -> None:
    """One word may have been meant as a group too, so the error must suggest those as well."""
    device = catalog.device
    known = dict.fromkeys([*(group.name for group in catalog.hardware), *PRESETS, *portable_names(), *catalog.names])
    try:
        text.find_name("group, metric or preset", word, known, f" on {device.name}")
    except NotFoundError as error:
        obstacle = device._source_obstacle(stalls="stall" in str(word).casefold() and "_" not in str(word))
        raise NotFoundError(f"{error} {obstacle or ''}".rstrip()) from None
