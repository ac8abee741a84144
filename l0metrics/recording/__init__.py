"""The .l0m file and its summaries. Nothing here needs a driver."""
