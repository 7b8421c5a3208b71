"""Warns of what an import leaves out or cannot know."""

import logging

from harness.text import printable


def warn(message: str) -> None:
    """Log a warning, which may quote the user's files."""
    logging.getLogger("pairtrial").warning(printable(f"warning: {message}"))
