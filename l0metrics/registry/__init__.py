"""Metric names that mean the same on every GPU family."""
