"""The programmable metrics. Each counts something, and has one parameter that normalizes the count when it is 1."""

from __future__ import annotations

from typing import NamedTuple

from l0metrics.mock.catalog.metrics import RECIPES, Form, Recipe

_NORMALIZED: dict[str, tuple[Form, str]] = {"utilization": ("engine_share", "percent"), "rate": ("per_ns", "GBpS")}


class Prototype(NamedTuple):
    name: str
    normalization: str

    def recipe(self, *, normalized: bool = False) -> Recipe:
        form, unit = _NORMALIZED[self.normalization]
        return RECIPES[self.name]._replace(form=form, unit=unit) if normalized else RECIPES[self.name]


PROTOTYPES = (
    Prototype("XVE_INST_EXECUTED_ALU0_ALL", "utilization"),
    Prototype("XVE_INST_EXECUTED_ALU1_ALL", "utilization"),
    Prototype("GPU_MEMORY_BYTE_READ", "rate"),
    Prototype("GPU_MEMORY_BYTE_WRITE", "rate"),
)
