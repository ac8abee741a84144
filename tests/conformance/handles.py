"""Fixtures for the cases that go through our handles instead of the C calls."""

import pytest

import l0metrics as l0
from tests.conformance.calls import GROUP_NAMES


@pytest.fixture
def runtime(rig):
    with l0.open(rig.backend) as opened:
        yield opened
    assert rig.open_streams() == 0


@pytest.fixture
def device(runtime):
    return runtime.device(0)


@pytest.fixture
def active(device, source):
    """The source's usual group, activated."""
    group = device.metric_group(GROUP_NAMES[source])
    with device.activate(group):
        yield group


def advance_periods(rig, streamer, count):
    """Let exactly that many periods pass. The driver states a period in whole nanoseconds per tick."""
    hz = streamer.group.timestamps().frequency_hz
    rig.advance(-(-count * (streamer.period_ns // (10**9 // hz)) * 10**9 // hz))


def sample(rig, group, periods, period_ns=100_000):
    with group.streamer(period_ns) as streamer:
        advance_periods(rig, streamer, periods)
        return streamer.read()


def assert_same_bits(ours, theirs):
    assert ours.columns == theirs.columns
    for name in ours:
        assert ours[name].dtype == theirs[name].dtype or name == "tile", name
        assert ours[name].astype(theirs[name].dtype).tobytes() == theirs[name].tobytes(), name
