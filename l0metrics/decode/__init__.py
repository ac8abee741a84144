"""Raw reports to NumPy columns, with no device or driver."""
