"""The shape of the source that import-linter's layers do not cover."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]


def test_no_package_holds_over_twenty_files():
    packages = [marker.parent for marker in ROOT.glob("harness/**/__init__.py")]
    sizes = {package.name: sum(path.is_file() for path in package.iterdir()) for package in packages}
    assert sizes["agents"] and {name: size for name, size in sizes.items() if size > 20} == {}


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("harness", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # This raises CycleError, and names the circle.
    assert order.index("harness.agents.agent") < order.index("harness.arms.solo")
