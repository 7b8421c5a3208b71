"""Driving a run again from its record."""
