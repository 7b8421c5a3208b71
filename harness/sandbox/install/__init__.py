"""A task's `install` command: running it once, and giving each checkout what it installed."""
