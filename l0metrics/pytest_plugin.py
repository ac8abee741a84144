"""Fixtures for tests of code that reads GPU counters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from l0metrics.mock import MockGpu


@pytest.fixture
def l0_mock(request: pytest.FixtureRequest) -> Iterator[MockGpu]:
    """A simulated Arc B580 to pass as `backend=`. The test fails if it leaves a handle open or a group active.

    `@pytest.mark.parametrize("l0_mock", ["pvc", "tgl"], indirect=True)` chooses other models.
    """
    from l0metrics.mock import MockGpu  # pytest loads this module in every project, so NumPy must wait.

    gpu = MockGpu(getattr(request, "param", "bmg"))
    yield gpu
    leaks = {
        "left open": gpu.open_handles,
        "left active": gpu.active_groups,
        "dropped without close()": gpu._machine.abandoned,
    }
    if found := [f"{how}: {', '.join(names)}" for how, names in leaks.items() if names]:
        pytest.fail(f"The test leaked GPU resources ({'; '.join(found)}). Use `with`, or close them.", pytrace=False)
