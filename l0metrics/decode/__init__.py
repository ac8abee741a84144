"""Raw reports to NumPy columns, with no device or driver."""

from l0metrics.decode.metric_set import MetricSet

__all__ = ["MetricSet"]
