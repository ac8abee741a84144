"""Metrics Discovery's C++ interfaces, as library 1.16 answers them.

Each class stands for one interface, and has its methods under their own names. A call that would crash the real
library, such as one on a closed device, is an AssertionError.
"""

from l0metrics.mock.discovery.adapters import AdapterGroup
from l0metrics.mock.discovery.objects import METHODS

__all__ = ["METHODS", "AdapterGroup"]
