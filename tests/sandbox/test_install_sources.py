"""Which tasks share an installation when its command reads their source."""

import json

import pytest

from harness.config.task import Pins
from harness.sandbox.install import installer
from support.workbench import output_of, task_in, work_area_for

FETCH = "mkdir -p node_modules/dep && echo {} >node_modules/dep/package.json && sleep 0.02"
MADE = "node_modules/dep/made"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def task_with(folder, word, install, files=None):
    return task_in(folder, {f"repo/src/{word}.js": word} | (files or {}), install=install)


DERIVATIONS = {
    "inside a package": (f"sed s/^/made-/ src/* >{MADE}", MADE),
    "in the environment": ('sed s/^/made-/ src/* >"$VIRTUAL_ENV/bin/made"', '"$VIRTUAL_ENV/bin/made"'),
    "from names alone": (f"ls src >{MADE}", MADE),
    "through git": (f"git grep --cached '' -- src >{MADE}", MADE),
    "moved": (f"mv src/* {MADE}", MADE),
    "read again and dated back": (f"cp -p src/* {MADE} && sleep 0.02 && cat src/*", MADE),
}


@pytest.mark.parametrize(("command", "path"), DERIVATIONS.values(), ids=DERIVATIONS)
async def test_what_is_derived_from_one_tasks_source_never_reaches_another(tmp_path, command, path):
    tasks = {word: task_with(tmp_path / word, word, f"{FETCH} && {command}") for word in ("fixed", "broken")}
    with work_area_for(*tasks.values()) as work_area:
        for word, task in tasks.items():
            assert word in await output_of(work_area, task, f"cat {path}")


async def test_a_search_for_manifests_and_a_write_among_the_source_do_not_end_the_sharing(tmp_path):
    install = f"ls . packages packages/a && touch src/hook && {FETCH}"
    manifest = {"repo/packages/a/package.json": "{}"}
    one, other = (task_with(tmp_path / word, word, install, manifest | {f"repo/{word}": ""}) for word in "ab")
    with work_area_for(one, other) as work_area:
        assert await work_area.installed(one) == await work_area.installed(other)


async def test_where_reads_are_not_recorded_all_source_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(installer, "READ_PROBES", ":")
    one, other = (task_with(tmp_path / word, word, FETCH) for word in ("one", "other"))
    with work_area_for(one, other) as work_area:
        assert await work_area.installed(one) != await work_area.installed(other)


async def test_tasks_share_it_if_what_was_read_is_the_same_and_pins_lead_to_their_own(tmp_path):
    # Pins leave out a `build` folder, so they are equal here.
    install = f"{FETCH} && mkdir node_modules/dep/build && cat schema >node_modules/dep/build/made"
    tasks = [
        task_with(tmp_path / word, word, install, {"repo/schema": schema})
        for word, schema in (("head", "new"), ("older", "old"), ("oldest", "old"))
    ]
    with work_area_for(*tasks) as work_area:
        head, older, oldest = [await work_area.installed(task) for task in tasks]
        assert head != older == oldest
        pinned = tasks[2].model_copy(update={"id": "pinned", "pins": Pins(installed=head.record.contents)})
        assert await work_area.installed(pinned) == oldest


@pytest.mark.real
@pytest.mark.parametrize(("target", "installations"), [("node_modules/.client", 2), ("dist", 1)])
async def test_a_lifecycle_script_ends_the_sharing_only_if_its_output_lasts(
    tmp_path, cache, target, installations
):
    script = f"sleep 0.02; mkdir -p {target} && sed s/^/made-/ src/index.js >{target}/index.js"
    package = json.dumps({"name": "shop", "scripts": {"postinstall": script}})
    for word in ("fixed", "broken"):
        files = {"repo/package.json": package, "repo/src/index.js": word}
        task = task_in(tmp_path / word, files, install="npm install --offline", toolchains=["node"])
        with work_area_for(task) as work_area:
            await work_area.installed(task)
    assert len(list(cache.glob("installations/*/environment"))) == installations
