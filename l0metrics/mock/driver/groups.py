"""Enabling metrics, listing groups and their metrics, and activation."""

from __future__ import annotations

import functools
from typing import NamedTuple

from l0metrics.abi import CData
from l0metrics.abi import constants as c
from l0metrics.decode import MetricSet, stall
from l0metrics.decode.equations import SetDefinition
from l0metrics.metric import Sampling
from l0metrics.mock.catalog.groups import GROUPS
from l0metrics.mock.catalog.sets import oa_set
from l0metrics.mock.driver.devices import Context
from l0metrics.mock.driver.loader import c_function
from l0metrics.mock.driver.state import OA_DOMAIN, STALL_DOMAIN, Device, Group, Refusal, State, chained, require

VALUE_TYPES = {
    "uint32": c.ZET_VALUE_TYPE_UINT32,
    "uint64": c.ZET_VALUE_TYPE_UINT64,
    "float32": c.ZET_VALUE_TYPE_FLOAT32,
    "bool": c.ZET_VALUE_TYPE_BOOL8,
}
_SAMPLING_TYPES: dict[Sampling, int] = {
    "time": c.ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED,
    "event": c.ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED,
}


class Column(NamedTuple):
    """What a metric's handle stands for."""

    group: Group
    position: int


def metric_set_of(group: Group) -> MetricSet:
    return _metric_set(group.device.model.key, group.name, group.sampling)


def is_calculable(state: State, column: Column) -> bool:
    """Information items describe one report and do not add up. The open driver says yes to all the same."""
    definition = metric_set_of(column.group)._definition
    if definition is None or state.generation == "open":
        return True
    return not definition.items(column.group.sampling)[column.position].information


def definition_of(model_key: str, name: str) -> SetDefinition | None:
    """None for EU stall sampling, which has no equations."""
    return None if name == stall.GROUP_NAME else oa_set(model_key, name).definition


@functools.cache
def _metric_set(model_key: str, name: str, sampling: Sampling) -> MetricSet:
    return MetricSet(definition_of(model_key, name), sampling, platform=model_key)


def _discover(state: State, device: Device) -> list[Group]:
    """The sources are tried once in a process, so a cure does not help until the next."""
    if device.groups is None:
        if state.stall_unit_busy(device.model):
            raise Refusal(c.ZE_RESULT_ERROR_NOT_AVAILABLE)  # The real driver waits for ever.
        names = () if "no_mdapi" in state.faults else GROUPS[device.model.key]
        groups = [Group(device, name, sampling, OA_DOMAIN) for name in names for sampling in _SAMPLING_TYPES]
        if state.can_sample_stalls(device.model):
            groups.append(Group(device, stall.GROUP_NAME, "time", STALL_DOMAIN))
        for tile in device.sub_devices:
            for group, part in zip(groups, _discover(state, tile), strict=False):
                group.parts.append(part)
        device.groups = groups
    return device.groups


def enable(state: State, device: Device) -> bool:
    """Enable metrics on a device and its tiles, if it has a source of any."""
    usable = bool(_discover(state, device))
    for member in device.family:
        member.enabled = usable
    return usable


@c_function(looked_up=True, generations=("open", "B", "C"))
@c_function(name="zetIntelDeviceEnableMetricsExp", exported=False, looked_up=True, generations=("A",))
def zetDeviceEnableMetricsExp(state: State, device: CData) -> None:
    if not enable(state, state.find(Device, device)):
        raise Refusal(c.ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE)


@c_function(looked_up=True, releases=True, generations=("open", "B", "C"))
@c_function(name="zetIntelDeviceDisableMetricsExp", exported=False, looked_up=True, releases=True, generations=("A",))
def zetDeviceDisableMetricsExp(state: State, handle: CData) -> None:
    device = state.find(Device, handle)
    if any(member.active for member in device.family):
        raise Refusal(c.ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE)
    for member in device.family:
        member.enabled = False


@c_function()
def zetMetricGroupGet(state: State, device: CData, count: CData, handles: CData) -> None:
    groups = state.find(Device, device).groups
    state.list_handles(groups or (), count, handles)
    if not groups:
        raise Refusal(c.ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE)


@c_function()
def zetMetricGroupGetProperties(state: State, handle: CData, properties: CData) -> None:
    group = state.find(Group, handle)
    require(properties)
    model, stalls = group.device.model, group.domain == STALL_DOMAIN
    properties[0] = {
        "stype": c.ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES,
        "name": group.name.encode(),
        "description": b"EU stall sampling" if stalls else group.name.encode(),
        "samplingType": _SAMPLING_TYPES[group.sampling],
        "domain": group.domain,
        "metricCount": len(metric_set_of(group).metrics),
    }
    if timer := chained(properties, "zet_metric_global_timestamps_resolution_exp_t"):
        timer.timerResolution = model.timer_hz if stalls else model.oa_timer_hz
        timer.timestampValidBits = model.timer_bits if stalls else model.oa_timer_bits
    elif calculation := chained(properties, "zet_intel_metric_group_calculation_properties_exp_t"):
        calculation.isTimeFilterSupported = not stalls
    elif properties.pNext:
        raise Refusal(c.ZE_RESULT_ERROR_INVALID_ARGUMENT)


@c_function()
def zetMetricGet(state: State, handle: CData, count: CData, metrics: CData) -> None:
    group = state.find(Group, handle)
    owner = group.parts[0] if group.parts else group
    state.list_handles([Column(owner, index) for index in range(len(metric_set_of(group).metrics))], count, metrics)


@c_function()
def zetMetricGetProperties(state: State, handle: CData, properties: CData) -> None:
    group, position = state.find(Column, handle)
    require(properties)
    metric = metric_set_of(group).metrics[position]
    properties[0] = {
        "stype": c.ZET_STRUCTURE_TYPE_METRIC_PROPERTIES if group.domain == STALL_DOMAIN else 0,
        "name": metric.name.encode(),
        "description": metric.description.encode(),
        "component": metric.component.encode(),
        "tierNumber": metric.tier,
        "metricType": getattr(c, f"ZET_METRIC_TYPE_{metric.type.upper()}"),
        "resultType": VALUE_TYPES[metric.value_type],
        "resultUnits": metric.unit.encode() or b"(null)",
    }
    if calculable := chained(properties, "zet_intel_metric_calculable_properties_exp_t"):
        calculable.isCalculable = is_calculable(state, Column(group, position))


@c_function(releases=True)
def zetContextActivateMetricGroups(state: State, context: CData, handle: CData, count: int, handles: CData) -> None:
    state.find(Context, context)
    device = state.find(Device, handle)
    if not device.enabled:
        raise Refusal(c.ZE_RESULT_ERROR_UNINITIALIZED)
    if count:
        require(handles)
        if "device_lost" in state.faults:
            raise Refusal(c.ZE_RESULT_ERROR_DEVICE_LOST)
    groups = [state.find(Group, handles[index]) for index in range(count)]
    if any(group.device is not device for group in groups):
        raise Refusal(c.ZE_RESULT_ERROR_INVALID_ARGUMENT)
    for member in device.family:
        member.active = {}
    for group in groups:
        for part in (group, *group.parts):
            part.device.active[part.domain] = part


@c_function()
def zetMetricGroupGetGlobalTimestampsExp(
    state: State, handle: CData, synchronized_with_host: int, global_time: CData, metric_ticks: CData
) -> None:
    group = state.find(Group, handle)
    require(global_time, metric_ticks)
    model = group.device.model
    state.catch_up()
    ticks = state.hardware.ticks(model)
    global_time[0] = state.clock.driver_ns() if synchronized_with_host else ticks
    metric_ticks[0] = ticks * (model.oa_timer_hz // model.timer_hz if group.domain == OA_DOMAIN else 1)
