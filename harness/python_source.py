"""Parsing Python source from any thread."""

import ast
import threading
import warnings

# Neither the warning filters nor Python 3.11's parser may be used by two threads at once.
_PARSING = threading.Lock()


def parse_python(source: bytes) -> ast.Module:
    """Return the syntax tree, without warnings about the source. Raise SyntaxError or ValueError."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
