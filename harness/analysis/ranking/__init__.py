"""Ranks three arms or more, and drops the beaten arms of a race."""
