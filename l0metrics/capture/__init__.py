"""Profiles: choosing groups, draining their streams into a file, and marking regions."""
