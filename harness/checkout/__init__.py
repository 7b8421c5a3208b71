"""A task's files: starting files, forks, merges and patches."""
