"""Starting Level Zero without disturbing a host program, and what each driver offers beyond the loader."""

from __future__ import annotations

from contextlib import suppress

from l0metrics.abi import Api, CData, constants, ffi, new
from l0metrics.errors import DriverError, UnsupportedError
from l0metrics.gpu import INTEL_VENDOR_ID


def text_of(characters: CData) -> str:
    text: str = ffi.string(characters).decode(errors="replace")
    return text


class Driver:
    """One Level Zero driver. `api` reaches it through the loader, and `own` through addresses that it gave us."""

    def __init__(self, api: Api, handle: CData) -> None:
        self.api = api
        self.handle = handle
        self.own = Api(self._look_up)

    def gpus(self) -> list[CData]:
        devices = self.api.list("zeDeviceGet", "ze_device_handle_t", self.handle)
        described = [(device, self.properties(device)) for device in devices]
        return [d for d, p in described if p.vendorId == INTEL_VENDOR_ID and p.type == constants.ZE_DEVICE_TYPE_GPU]

    def properties(self, device: CData, **fields: object) -> CData:
        # This stype gives the timer's resolution in Hz. The usual one rounds it to whole nanoseconds.
        stype = constants.ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2
        return self.api.get("zeDeviceGetProperties", "ze_device_properties_t", device, stype=stype, **fields)

    def unwrap(self, kind: int, handle: CData) -> CData:
        """The handle as `own` needs it. Beside a second driver, the loader may hand out wrappers."""
        if self.api.find("zelLoaderTranslateHandle") is None:
            raise UnsupportedError("This Level Zero loader is older than 1.7.4. Install a newer libze1.")
        return ffi.cast(ffi.typeof(handle), self.api.get("zelLoaderTranslateHandle", "void *", kind, handle)[0])

    def version(self) -> str:
        with suppress(DriverError):
            handle, size = self.unwrap(constants.ZEL_HANDLE_DRIVER, self.handle), ffi.new("size_t *")
            self.own.call("zeIntelGetDriverVersionString", handle, ffi.NULL, size)
            version = ffi.new("char[]", size[0] + 1)
            self.own.call("zeIntelGetDriverVersionString", handle, version, size)
            return text_of(version)
        return ""

    def enable_metrics(self, device: CData) -> None:
        """Enable at run time. ZET_ENABLE_METRICS=1 can fail the whole initialisation, the host's included."""
        for name in ("zetDeviceEnableMetricsExp", "zetIntelDeviceEnableMetricsExp"):
            if self.own.find(name):
                self.own.call(name, self.unwrap(constants.ZEL_HANDLE_DEVICE, device))
                return

    def _look_up(self, name: str) -> CData | None:
        address = ffi.new("void **")
        with suppress(DriverError):
            self.api.call("zeDriverGetExtensionFunctionAddress", self.handle, name.encode(), address)
        return ffi.cast(f"{name}_fn", address[0]) if address[0] else None


def initialise(api: Api) -> list[Driver]:
    """Start the drivers. After a failure no other call is safe."""
    try:
        request = new("ze_init_driver_type_desc_t", flags=constants.ZE_INIT_DRIVER_TYPE_FLAG_GPU)
        count = ffi.new("uint32_t *")
        api.call("zeInitDrivers", count, ffi.NULL, request)
        array = ffi.new("ze_driver_handle_t[]", count[0])
        api.call("zeInitDrivers", count, array, request)
        handles = tuple(array[0 : min(count[0], len(array))])
    except DriverError:
        api.call("zeInit", 0)  # The first flags stick, and GPU-only ones would hide an NPU from the host.
        handles = api.list("zeDriverGet", "ze_driver_handle_t")
    return [Driver(api, handle) for handle in handles]
