"""Intel's libraries write rows of tagged 16-byte values. This turns them into columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from l0metrics.metric import Metric
from l0metrics.table import Column

VALUE_SIZE = 16  # A 32-bit type tag, padding, and an 8-byte union.
_BLOCK_ROWS = 256  # Transposing this many rows at a time stays within the cache.


def to_columns(values: Column, metrics: Sequence[Metric], type_names: Mapping[int, str]) -> dict[str, Column]:
    """`values` is bytes of shape (rows, metrics, 16). A column's tag is the same in every row."""
    words = values.view(np.uint64)
    rows = len(words)
    payloads = np.empty((len(metrics), rows), np.uint64)
    for first in range(0, rows, _BLOCK_ROWS):
        payloads[:, first : first + _BLOCK_ROWS] = words[first : first + _BLOCK_ROWS, :, 1].T
    tags = (words[0, :, 0] & np.uint64(0xFFFFFFFF)).tolist() if rows else [None] * len(metrics)
    return {
        metric.name: narrow(payload, type_names.get(tag, metric.value_type))
        for metric, tag, payload in zip(metrics, tags, payloads, strict=True)
    }


def narrow(unions: Column, value_type: str) -> Column:
    """The values in 8-byte unions, of which a library writes only the bytes that the type needs."""
    dtype = np.dtype(value_type)
    bits = unions.astype(f"u{dtype.itemsize}", copy=False)
    column: Column = bits != 0 if value_type == "bool" else bits.view(dtype)
    return column
