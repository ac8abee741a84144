"""What /sys, /proc and /dev say about Intel GPUs and this process's right to read their counters."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BusGpu:
    """An Intel GPU on the PCI bus."""

    pci_address: str
    device_id: int
    kernel_driver: str | None = None
    render_node: str | None = None
    node_accessible: bool = True
    node_group: int = 0


@dataclass(frozen=True)
class Host:
    """The facts that explain why a driver refuses. The defaults describe a machine with no GPU."""

    gpus: tuple[BusGpu, ...] = ()
    paranoid: bool = False
    """Whether the kernel driver keeps counters from processes without CAP_PERFMON."""
    perfmon: bool = False
    """Whether this process has CAP_PERFMON or CAP_SYS_ADMIN."""
    missing_mdapi: tuple[str, ...] = ()
    """Which of libigdmd.so.1 and libigdml.so.1 cannot be loaded."""
    container: bool = False
    hides_bus: str | None = None
    """"Windows" or "WSL", where a GPU may be present although the bus shows none."""
