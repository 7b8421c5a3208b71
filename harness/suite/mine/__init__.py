"""Making tasks from a git history."""
