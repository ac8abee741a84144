"""From counters to answers."""
