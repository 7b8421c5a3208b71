"""Reads the logs of Inspect (inspect-ai), without needing it installed."""
