"""Intervals, tests and power, as pure functions of arrays.

This package avoids `scipy.stats` on purpose: importing it takes longer than building most reports.
"""
