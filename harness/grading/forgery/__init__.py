"""Looks for signs that a resolved patch passed its tests without fixing the code."""
