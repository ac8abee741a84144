"""Fixtures for tests of code that reads GPU counters."""
