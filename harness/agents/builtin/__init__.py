"""The parts from which `builtin_tools.py` is made."""
