"""Snapshots of real GPUs, and the mock's models that are made from them."""
