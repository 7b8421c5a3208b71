"""Isolated shells."""
