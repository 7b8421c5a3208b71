"""Settings for every test, the order of the test files, and fixtures that are made once for all workers."""

import gc
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[1]

# A worker takes a whole file at a time. A long file that started last would leave the other workers idle.
LONGEST_FILES = [
    "real/test_llama.py",
    "real/test_placebo.py",
    "real/test_ray.py",
    "real/test_browser.py",
    "real/test_podman.py",
    "real/test_programs.py",
    "e2e/test_examples.py",
    "trial/test_interruptions.py",
    "tasks/test_starter.py",
    "replay/test_replay.py",
    "agents/test_delegation.py",
    "e2e/test_docs.py",
    "runtime/test_gateway.py",
    "grading/test_grade.py",
    "e2e/test_soak.py",
]

# Tests share one cache of environments and calibrations, and leave the user's alone.
os.environ.setdefault("PAIRTRIAL_CACHE", str(ROOT / ".cache/pairtrial"))

# The tests start Python hundreds of times. Without bytecode, each start would compile what it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The idle threads of a numerical library spin, which takes CPU time from the other workers.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test files import lives to the end, so the garbage collector is kept away from it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    rank = {ROOT / "tests" / name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path, len(rank)))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """A function that fills a named folder once in a test session, and returns it to every worker."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def make(name, fill):
        folder, done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                done.touch()
        return folder

    return make


@pytest.fixture(scope="session")
def wheel(made_once):
    """The wheel that pip builds from this clone's git URL. It holds only what is committed."""

    def build(folder):
        _pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")

    (path,) = made_once("wheel", build).glob("*.whl")
    return path


@pytest.fixture(scope="session")
def installed(made_once, wheel):
    """A virtual environment with a plain, not editable, install of the wheel."""

    def install(home):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
        _pip("--python", home / "bin/python", "install", "--no-deps", "--no-compile", wheel)
        # The libraries are borrowed, to save time. A path added this way does not bring the editable install.
        (next(home.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    return made_once("installed", install)


@pytest.fixture(scope="session")
def demo(made_once, installed):
    """The ledger of the installed command's demo, which tests must not change. stdout.txt is beside it."""

    def run(folder):
        with (folder / "stdout.txt").open("w") as stdout:
            command = [installed / "bin/pairtrial", "demo", "--out", "ledger"]
            subprocess.run(command, cwd=folder, stdout=stdout, check=True)

    return made_once("demo", run) / "ledger"


def _pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)
