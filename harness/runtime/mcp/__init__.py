"""MCP servers in a run's sandbox. Only `connection.py` imports the SDK, which is an optional extra."""
