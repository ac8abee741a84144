"""Choosing and waiting for PyTorch's device, against a stand-in for `torch.xpu`: no XPU build runs without a GPU."""

import sys
import uuid
from types import SimpleNamespace

import pytest

import l0metrics as l0
from l0metrics.mock import MockGpu


class Xpu:
    def __init__(self, uuids, current):
        self.uuids, self.current, self.started, self.waited_for = uuids, current, True, []

    def is_initialized(self):
        return self.started

    def device_count(self):
        return len(self.uuids)

    def current_device(self):
        return self.current

    def get_device_properties(self, index):
        assert self.started, "this would initialise torch"
        return SimpleNamespace(uuid=uuid.UUID(self.uuids[index]))

    def synchronize(self, index):
        self.waited_for.append(index)


@pytest.fixture
def gpu():
    return MockGpu("tgl,bmg,bmg")


@pytest.fixture
def xpu(gpu, monkeypatch):
    """Torch sees the discrete GPUs, here in the other order, and uses our device 2."""
    with l0.open(gpu) as runtime:
        xpu = Xpu([runtime.device(index).info.uuid for index in (2, 1)], current=0)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(xpu=xpu))
    return xpu


def test_the_default_is_torchs_device_else_the_first_discrete_one(gpu, xpu):
    with l0.open(gpu) as runtime:
        assert [runtime.device(selector).info.index for selector in (None, "xpu:1", "xpu")] == [2, 1, 2]
        xpu.started = False
        assert [runtime.device(selector).info.index for selector in (None, "xpu:1")] == [1, 2]
        with pytest.raises(l0.NotFoundError, match="xpu:2"):
            runtime.device("xpu:2")


def test_auto_sync_waits_for_the_profiled_device_once_torch_has_started(gpu, xpu):
    xpu.started = False
    with l0.profile(backend=gpu, device=1) as prof:
        with prof.region("early"):
            gpu.run(10**6)
        assert xpu.waited_for == []
        xpu.started = True
        with prof.region("late"), prof.region("unsynchronised", sync=False):
            pass
        assert xpu.waited_for == [1, 1]
