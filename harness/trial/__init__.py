"""Freezing, scheduling and judging a trial, on this machine or on a cluster."""
