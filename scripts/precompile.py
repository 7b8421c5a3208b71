"""Write bytecode for the modules that Pairtrial imports, and for any that are named as arguments.

usage: python scripts/precompile.py [MODULE...]

Compiling every installed file takes far longer than installing it, and most files are never imported.
Compiling none would slow every start of Python where PYTHONDONTWRITEBYTECODE is set.
"""

import importlib
import pkgutil
import sys
from contextlib import suppress


def main() -> None:
    sys.dont_write_bytecode = False
    package = importlib.import_module("harness")
    own = [module.name for module in pkgutil.walk_packages(package.__path__, "harness.")]
    for name in [*own, "scipy.stats", *sys.argv[1:]]:
        if not name.endswith("__main__"):
            with suppress(ImportError):  # some modules need an optional extra
                importlib.import_module(name)


if __name__ == "__main__":
    main()
