"""Intervals, tests and power, as pure functions of arrays."""
