"""Level Zero's C interface: its types, and calls that are checked."""

from l0metrics.abi.api import Api, CData, address_of, constants, ffi

__all__ = ["Api", "CData", "address_of", "constants", "ffi"]
