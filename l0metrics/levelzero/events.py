"""Events through which the driver tells the host that something is ready."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from l0metrics.abi import constants, new

if TYPE_CHECKING:
    from l0metrics.levelzero.device import LevelZeroDevice


class Event:
    """A host-visible event in a pool of its own. `cleanup` destroys both."""

    def __init__(self, device: LevelZeroDevice, cleanup: ExitStack) -> None:
        self._api = api = device._driver.api
        wanted = new("ze_event_pool_desc_t", flags=constants.ZE_EVENT_POOL_FLAG_HOST_VISIBLE, count=1)
        pool = api.get("zeEventPoolCreate", "ze_event_pool_handle_t", device._context, wanted, 1, [device._handle])[0]
        cleanup.callback(api.call, "zeEventPoolDestroy", pool)
        scope = constants.ZE_EVENT_SCOPE_FLAG_HOST
        self.handle = api.get("zeEventCreate", "ze_event_handle_t", pool, new("ze_event_desc_t", signal=scope))[0]
        cleanup.callback(api.call, "zeEventDestroy", self.handle)

    def signalled(self) -> bool:
        return not self._api.call("zeEventQueryStatus", self.handle, allow=(constants.ZE_RESULT_NOT_READY,))

    def reset(self) -> None:
        self._api.call("zeEventHostReset", self.handle)
