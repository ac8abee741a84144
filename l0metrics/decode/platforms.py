"""What an export does not tell about a GPU family."""

from __future__ import annotations

from dataclasses import dataclass

from l0metrics.decode.stall import XE2, XE3P, XE_HPC, StallLayout


@dataclass(frozen=True)
class Platform:
    """A GPU family. The report sizes are those of its main OA unit."""

    name: str
    index: int
    """The value of the symbol PlatformIndex."""
    stream_report_size: int
    query_report_size: int
    timestamp_bits: int
    stall_layout: StallLayout | None = None


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("tgl", 17, 256, 672, 32),
        Platform("dg1", 21, 256, 672, 32),
        Platform("rkl", 23, 256, 672, 32),
        Platform("dg2", 24, 256, 688, 32),
        Platform("pvc", 25, 256, 688, 32, XE_HPC),
        Platform("adlp", 26, 256, 672, 32),
        Platform("mtl", 27, 256, 688, 32),
        Platform("bmg", 28, 576, 880, 56, XE2),
        Platform("adls", 29, 256, 672, 32),
        Platform("adln", 30, 256, 672, 32),
        Platform("lnl", 31, 576, 880, 56, XE2),
        Platform("ptl", 32, 576, 880, 56, XE2),
        Platform("arl", 34, 256, 688, 32),
        Platform("nvl", 36, 576, 880, 56, XE2),
        Platform("nvlp", 37, 576, 880, 56, XE3P),
        Platform("cri", 38, 576, 880, 56, XE3P),
    )
}
BY_INDEX = {platform.index: platform for platform in PLATFORMS.values()}
