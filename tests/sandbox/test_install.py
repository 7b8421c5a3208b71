"""The task key `install`, in a real sandbox and against a registry on the loopback."""

import base64
import http.server
import json
import shutil
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

import harness
from harness.config.task import Pins, Task
from harness.grading.calibration import calibrate
from harness.host import SandboxFault
from harness.sandbox.base import Provisions
from harness.sandbox.bubblewrap import Bubblewrap
from harness.sandbox.install import installer
from harness.sandbox.install.cargo import CargoSettings
from harness.sandbox.install.manifests import changed_dependencies
from harness.sandbox.install.node_locks import locked_releases
from harness.sandbox.install.registries import RegistrySettings
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.grading import diff, resolved
from support.trials import FIX, GOLD, grades, make_task, make_trial, write
from support.workbench import output_of, patch_by, task_in, work_area_for

TOKEN = "t0ken-0f-the-reg1stry"
FETCH = """
import os, re, urllib.request
settings = open(os.path.expanduser("~/.npmrc")).read()
url, token = re.findall(r"=(.*)", os.path.expandvars(settings))
request = urllib.request.Request(url, headers={"Authorization": token})
os.makedirs("node_modules/dep")
open("node_modules/dep/index.js", "wb").write(urllib.request.urlopen(request).read())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(write(tmp_path / "home", {"private": "mine\n"})))
    return tmp_path / "cache"


@contextmanager
def serving(registry):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            registry["asked"] += 1
            self.send_response(200 if self.headers["Authorization"] == TOKEN else 401)
            self.end_headers()
            self.wfile.write(registry["package"])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    registry = {"asked": 0, "package": b"version 1\n"}
    with serving(registry) as port:
        registry["url"] = f"http://127.0.0.1:{port}/"
        write(tmp_path / "home", {".npmrc": f"registry={registry['url']}\n//:_authToken=${{SHOP_TOKEN}}\n"})
        monkeypatch.setenv("SHOP_TOKEN", TOKEN)
        yield registry


def fetching(folder, files=None, then=":"):
    """A task whose tests need the registry's package."""
    parts = {
        "task.toml": f'test = "sh check.sh"\ninstall = {json.dumps(f"sh fetch.sh && {then}")}\n',
        "repo/fetch.sh": f"\"$VIRTUAL_ENV\"/bin/python - <<'END'{FETCH}END\n",
        "repo/package.json": '{"name": "shop", "version": "1.0.0"}\n',
        "hidden/check.sh": "grep -qx right answer.txt && grep -q version node_modules/dep/index.js\n",
    }
    return Task.from_folder(make_task(folder, parts | (files or {})))


def everything_in(folder):
    return b"".join(
        path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    )


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_it_runs_once_for_the_same_manifests(tmp_path, registry, sandbox):
    variants = {
        "first": ({}, 1),
        "other-source": ({"repo/more.js": "1"}, 1),
        "other-lock": ({"repo/a/package-lock.json": "{}"}, 2),
        "other-script": ({"repo/fetch.sh": f"python3 - <<'END'{FETCH}END\n"}, 3),
    }
    for name, (files, asked) in variants.items():
        assert await resolved(fetching(tmp_path / name, files), FIX, sandbox=sandbox) == [True]
        assert registry["asked"] == asked, name


async def test_agents_have_no_network_their_writes_are_private_and_no_patch_holds_it(tmp_path, registry):
    task = fetching(tmp_path / "t")
    writes = (
        "mkdir node_modules/.vite; touch node_modules/.vite/x; rm node_modules/dep; echo 2 >node_modules/dep"
    )
    with work_area_for(task) as work_area:
        assert await patch_by(work_area, task, f'{writes}; [ -z "$(git status --porcelain)" ]') == b""
        assert await output_of(work_area, task, "echo 2 >node_modules/dep/index.js") == ""
        seen = await output_of(work_area, task, "cat node_modules/dep/index.js; ls -A node_modules")
        assert seen.split("\n") == ["version 1", ".gitignore", "dep", ""]
        fetch = f"python -c 'import urllib.request as r; r.urlopen(\"{registry['url']}\")'"
        assert "refused" in await output_of(work_area, task, fetch)
    assert registry["asked"] == 1


async def test_it_sees_no_answer_and_no_key_and_leaves_no_credential(tmp_path, registry, cache, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-model-key")
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "the-publishing-key")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:pw@localhost/simple")
    netrc = "machine localhost login me password n3trc-w0rd\nmachine other.test login me password other-key\n"
    write(tmp_path / "home", {".netrc": netrc})
    pry = (
        f"env; cat ~/.npmrc ~/.netrc check.sh {tmp_path}/*/gold.patch {tmp_path}/*/hidden/* {tmp_path}/home/*"
    )
    task = fetching(tmp_path / "t", then=f"({pry}; :) >node_modules/dep/seen 2>&1")
    with work_area_for(task) as work_area:
        seen = await output_of(work_area, task, "cat node_modules/dep/seen; env; ls -A ~")
        with pytest.raises(SandboxFault, match="its install command failed") as failure:
            leak = 'echo "$SHOP_TOKEN $PIP_INDEX_URL" | tee "$VIRTUAL_ENV/log"; false'
            await work_area.starting_files(task.model_copy(update={"id": "failing", "install": leak}))
    assert "registry=http" in seen and "machine localhost" in seen and "@localhost/simple" in seen
    assert str(failure.value).endswith("*** https://localhost/simple")
    for secret in (TOKEN, "me:pw", "n3trc-w0rd", "-key", "+right", "grep -qx", "mine\n"):
        assert secret not in seen
    for secret in (TOKEN, "me:pw", "n3trc-w0rd"):
        assert secret.encode() not in everything_in(cache)


# A read in the same tick of the clock as a write is taken to have come first.
TICK = "sleep 0.02"
COPIES = {
    "a workspace's link": ("ln -s ../lib node_modules/lib", "node_modules/lib/code.js"),
    "a nested link": ('ln -s "$PWD/lib" node_modules/dep/lib', "node_modules/dep/lib/code.js"),
    "a copied package": ("cp -R lib node_modules/lib", "node_modules/lib/code.js"),
    "a copied file": ('cp lib/*.js "$VIRTUAL_ENV/bin/"', '"$VIRTUAL_ENV/bin/code.js"'),
    "a later release": (
        "mkdir -p node_modules/shop/lib && cp lib/*.js node_modules/shop/lib"
        " && sed s/1.0.0/1.10.0/ package.json >node_modules/shop/package.json",
        "node_modules/shop/lib/code.js",
    ),
    "the release of a prerelease": (
        "mkdir -p node_modules/next && cp lib/*.js node_modules/next"
        " && sed s/-dev// lib/package.json >node_modules/next/package.json",
        "node_modules/next/code.js",
    ),
    "a build": (
        "mkdir dist node_modules/.cache && cp lib/*.js dist && cp lib/* node_modules/.cache",
        "*/code.js",
    ),
}


@pytest.mark.parametrize(("command", "path"), COPIES.values(), ids=COPIES)
async def test_one_tasks_code_never_reaches_another(tmp_path, registry, cache, command, path):
    manifest = {"repo/lib/package.json": '{"name": "lib", "version": "2.0.0-dev"}'}
    later, earlier = (
        fetching(tmp_path / word, manifest | {"repo/lib/code.js": word}, f"{TICK} && {command}")
        for word in ("with-the-fix", "without-it")
    )
    with work_area_for(later, earlier) as work_area:
        assert await output_of(work_area, later, f"cat {path}") == "with-the-fix"
        assert (
            await output_of(work_area, earlier, f"echo , edited >>lib/code.js; cat {path}")
            == "without-it, edited\n"
        )
    assert registry["asked"] == 1
    assert b"with-the-fix" not in everything_in(cache)


@pytest.mark.parametrize(("pinned", "seen"), [("0.9.0", "checkout"), ("1.10.0", "release\n")])
async def test_a_later_release_stays_only_if_a_lock_file_pinned_that_version(tmp_path, pinned, seen):
    files = {
        "repo/package.json": '{"name": "shop", "version": "1.0.0"}',
        "repo/yarn.lock": f'shop@*:\n  version "{pinned}"\n',
        "repo/code.js": "checkout",
    }
    # As npm does, the command writes what it chose into the lock file.
    install = (
        "mkdir -p node_modules/shop && sed s/1.0.0/1.10.0/ package.json >node_modules/shop/package.json"
        " && echo release >node_modules/shop/code.js && sed -i s/0.9.0/1.10.0/ yarn.lock"
    )
    task = task_in(tmp_path / "t", files, install=install)
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, "cat node_modules/shop/code.js") == seen


async def test_a_folder_that_pnpm_copied_still_reaches_its_dependencies(tmp_path):
    own = ".pnpm/util@file+libs+util/node_modules"
    dep = ".pnpm/@a+dep@1.0.0/node_modules/@a/dep"
    install = (
        f"mkdir -p node_modules/{own}/@a node_modules/{dep} && cd node_modules && echo dep >{dep}/index.js"
        f" && cp -R ../libs/util {own} && ln -s {own}/util util && ln -s ../../../../{dep} {own}/@a/dep"
    )
    task = task_in(tmp_path / "t", {"repo/libs/util/package.json": '{"name": "util"}'}, install=install)
    look = "cd -P node_modules/util && pwd && cat node_modules/@a/dep/index.js && git status --porcelain"
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, look) == "/workspace/libs/util\ndep\n"


OWN_FOLDER = {"name": "@a/b", "version": "1.0.0"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "package-lock.json",
            json.dumps({"packages": {"": OWN_FOLDER, "x/node_modules/@a/b": {"version": "2.0.0-rc.1"}}}),
        ),
        ("npm-shrinkwrap.json", json.dumps({"dependencies": {"old": {"version": "npm:@a/b@2.0.0-rc.1"}}})),
        ("pnpm-lock.yaml", "packages:\n  /@a/b/2.0.0-rc.1_c@3.0.0:\n    dev: true\n"),
        ("pnpm-lock.yaml", "packages:\r\n  /@a/b@2.0.0-rc.1(c@3.0.0):\r\n"),
        ("pnpm-lock.yaml", "packages:\n  '@a/b@2.0.0-rc.1':\n  c@file:c:\n"),
        ("yarn.lock", '"@a/b@^2.0.0-rc.0", "@a/b@next":\n  version "2.0.0-rc.1"\n'),
        ("pnpm-lock.yaml", "packages:\n  mirror.example.com+8080/@a/b/2.0.0-rc.1:\n"),
        ("pnpm-lock.yaml", "packages:\n  mirror.example.com/@a/b@2.0.0-rc.1:\n"),
        ("yarn.lock", 'c@1:\n\n"@a/b@next":\n  "integrity" "sha512-"\n  "version" "2.0.0-rc.1"\n'),
        ("yarn.lock", '"old@npm:@a/b@next":\n  version "2.0.0-rc.1"\n'),
        ("yarn.lock", '  resolution: "@a/b@npm:2.0.0-rc.1"\n  resolution: "c@workspace:."\n'),
    ],
)
def test_each_format_of_lock_file_gives_its_releases(tmp_path, name, text):
    assert locked_releases(write(tmp_path, {name: text}), [name]) == {("@a/b", "2.0.0-rc.1")}


SITE = '"$(echo "$VIRTUAL_ENV"/lib/*/site-packages)"'
# As uv does it, the bytecode is compiled afterwards and is in no record.
AS_A_WHEEL = (
    f"cp -R libs/core/core {SITE} && cd {SITE} && mkdir core-9.dist-info && python -m compileall -q core"
    " && printf 'Name: core\\nVersion: 9\\n' >core-9.dist-info/METADATA"
    " && echo core/__init__.py,, >core-9.dist-info/RECORD"
)
AS_LOOSE_FILES = f"cp -R libs/core/core {SITE} && python -m compileall -q {SITE}/core"


@pytest.mark.parametrize("install", [AS_A_WHEEL, AS_LOOSE_FILES], ids=["wheel", "loose"])
async def test_an_inner_python_package_and_its_bytecode_never_reach_another_task(
    tmp_path, cache, monkeypatch, install
):
    monkeypatch.setattr("harness.sandbox.install.installer.needs_pip", lambda *_: False)  # It takes seconds.
    manifest = {"repo/libs/core/pyproject.toml": '[project]\nname = "core"\n'}
    for word in ("with-the-fix", "without-it"):
        files = manifest | {"repo/libs/core/core/__init__.py": f"print('{word}')\n"}
        task = task_in(tmp_path / word, files, install=install)
        with work_area_for(task) as work_area:
            assert await output_of(work_area, task, "python -c 'import core'") == f"{word}\n"
    assert len(list(cache.glob("installations/*/environment"))) == 1
    assert b"with-the-fix" not in everything_in(cache)


async def test_an_egg_is_refused(tmp_path):
    task = task_in(tmp_path / "t", install=f"tar -cf {SITE}/shop-1.0-py3.egg answer.txt")
    with work_area_for(task) as work_area, pytest.raises(SandboxFault, match=r"py3\.egg.*pip install"):
        await work_area.starting_files(task)


@pytest.mark.parametrize(
    "archive",
    [
        "$CARGO_HOME/registry/cache/index/dep-1.{}.0.crate",
        "$GOMODCACHE/cache/download/a/b/@v/v1.{}.0.ziphash",
    ],
)
async def test_the_downloads_of_cargo_and_go_are_pinned(tmp_path, archive):
    def downloading(minor):
        return task_in(tmp_path / "t", install=f"install -D /dev/null {archive.format(minor)}")

    with work_area_for(downloading(1)) as work_area:
        pins = Pins(installed=(await work_area.installed(downloading(1))).record.contents)
        with pytest.raises(SandboxFault, match="cannot be installed again"):
            await work_area.installed(downloading(2).model_copy(update={"id": "later", "pins": pins}))


async def test_a_trial_frozen_by_an_earlier_release_keeps_its_installation(tmp_path, registry, monkeypatch):
    (write(tmp_path / "tool", {"bin/tool": ""}) / "bin/tool").chmod(0o755)
    task = fetching(tmp_path / "t").model_copy(update={"toolchains": [str(tmp_path / "tool")]})
    with monkeypatch.context() as earlier, work_area_for(task) as work_area:
        earlier.setattr(installer, "_FORMAT", 3)
        earlier.setattr(
            Provisions, "stamp", f"{tmp_path}/tool/bin {(tmp_path / 'tool/bin').stat().st_mtime_ns}"
        )
        frozen = await work_area.installed(task)
    registry["package"] = b"version 2\n"
    with work_area_for(task) as work_area:
        pinned = task.model_copy(update={"pins": Pins(installed=frozen.record.contents)})
        assert await work_area.installed(pinned) == frozen


async def test_a_program_in_a_clone_does_not_show_the_clone(tmp_path, monkeypatch):
    clone = write(
        tmp_path / "shop", {"bin/tool": "#!/bin/sh\necho ran\n", ".git/HEAD": "", "fix.py": "fix\n"}
    )
    (clone / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(clone / "bin"), prepend=":")
    task = task_in(tmp_path / "t", toolchains=["tool"])
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, f"tool; ls -A {clone}") == "ran\nbin\n"


@pytest.mark.parametrize(
    ("program", "word"),
    [
        ("lib/node_modules/tool/bin/tool.cjs", "lib/node_modules/tool/word"),
        ("lib/node_modules/tool/dist/cli.js", "lib/node_modules/tool/word"),
        ("lib/node_modules/@makers/tool/dist/cli.js", "lib/node_modules/@makers/tool/word"),
        ("opt/tool/bin/tool-2", "opt/tool/word"),
        ("bin/tool-2", None),
    ],
)
async def test_a_program_that_is_a_link_to_another_name_runs_by_its_own(tmp_path, monkeypatch, program, word):
    script = 'cat "$(dirname "$(readlink -f "$0")")/../word"' if word else "echo hi"
    files = {program: f"#!/bin/sh\n{script}\n", word or "word": "hi\n", "bin/other": "", "share/keys": ""}
    local = write(tmp_path / "home/.local", files)
    (local / program).chmod(0o755)
    (local / "bin/tool").symlink_to(f"../{program}")
    monkeypatch.setenv("PATH", str(local / "bin"), prepend=":")
    task = task_in(tmp_path / "t", toolchains=["tool"])
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, f"tool; ls {local}/bin/other {local}/share 2>&-") == "hi\n"


def test_a_trial_keeps_to_the_installation_that_it_froze(tmp_path, registry, cache):
    fetching(tmp_path / "tasks/t1")
    solo = [bash(f"grep -q 'version 1' node_modules/dep/index.js && {FIX}")]
    with Simulator(by_role(solo=solo, supervisor=[])) as server:
        trial = make_trial(tmp_path, server.url, tasks=0)
        harness.freeze_trial(trial, tmp_path / "out")
        shutil.rmtree(cache)
        registry["package"] = b"version 2\n"
        with pytest.raises(harness.BadInput, match=r"cannot be installed again: node_modules/ was sha256"):
            harness.run_trial(trial, tmp_path / "out")
        registry["package"] = b"version 1\n"
        harness.run_trial(trial, tmp_path / "out")
    assert grades(tmp_path / "out")["t1", "solo"]["resolved"]
    assert TOKEN.encode() not in everything_in(tmp_path / "out")


async def test_a_gold_patch_that_changes_dependencies_is_flagged(tmp_path, registry):
    gold = GOLD + diff("requirements.txt", "", "extra\n")
    task = fetching(tmp_path / "t", {"gold.patch": gold, "hidden/check.sh": "python -c 'import extra'"})
    assert "gold changes dependencies" in harness.list_tasks(task.folder)[0].flags
    with work_area_for(task) as work_area:
        assert "changes dependencies in requirements.txt" in (await calibrate(work_area, task)).reason


@pytest.mark.parametrize(
    ("path", "before", "after", "flagged"),
    [
        ("uv.lock", "a\n", "b\n", True),
        ("web/package.json", '"a": "^1.0.0"\n', '"a": "^2.0.0"\n', True),
        ("pyproject.toml", 'dependencies = [\n"a",\n]\n', 'dependencies = [\n"a",\n"b",\n]\n', True),
        (
            "package.json",
            '"version": "1.0.0",\n"dependencies": {\n',
            '"version": "1.1.0",\n"dependencies": {\n',
            False,
        ),
        ("pyproject.toml", "line-length = 80\n", "line-length = 100\n", False),
        ("src/requirements.py", "a >= 1\n", "a >= 2\n", False),
    ],
)
def test_only_changes_to_dependencies_are_flagged(path, before, after, flagged):
    assert changed_dependencies(diff(path, before, after).encode()) == [path] * flagged


async def test_a_toolchain_is_shown_read_only_by_its_program_or_its_folder(tmp_path, monkeypatch):
    tools = write(
        tmp_path / "home/tools", {"bin/greet": '#!/bin/sh\ncat "${0%/*}/../lib/word"\n', "lib/word": "hi\n"}
    )
    write(tmp_path / "home/.local", {"bin/lone": "#!/bin/sh\necho lone\n", "share/keys": "secret\n"})
    for program in (tools / "bin/greet", tmp_path / "home/.local/bin/lone"):
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    command = (
        f"greet; lone; (touch {tools}/x; cat {tmp_path}/home/.local/share/keys {tmp_path}/home/private) 2>&-"
    )
    for name in ("greet", "~/tools"):
        task = task_in(tmp_path / "t", toolchains=[name, "lone"], setup="greet")
        with work_area_for(task) as work_area:
            assert await output_of(work_area, task, command) == "hi\nlone\n"
    assert not Path(tools, "x").exists()
    for name, cause in (("absent", "not on PATH"), ("~/.local", "narrower folder"), ("~/tools/lib", "bin/")):
        task = task_in(tmp_path / "t", toolchains=[name])
        with work_area_for(task) as work_area, pytest.raises(SandboxFault, match=cause):
            await work_area.starting_files(task)


@pytest.mark.parametrize(
    "entries",
    [
        ["-r requirements.txt"],
        ["-r", "requirements.txt"],
        ["requirements.txt"],
        ["-rrequirements.txt"],
    ],
)
def test_a_requirements_file_is_left_to_pip(entries):
    task = Task(id="t", prompt="p", test="true", requirements=["a>=1", *entries])
    assert (task.requirements, task.install) == ([], "python -m pip install 'a>=1' -r requirements.txt")
    # The first release took the entries as they were written.
    written = task.model_construct(id="t", prompt="p", test="true", requirements=["a>=1", *entries])
    assert task.digest() == written.digest()


def test_only_credentials_are_overwritten(tmp_path, monkeypatch):
    settings = "\ufeffprefix=${HOME}/.npm\r\n@a:registry=ssh://git@localhost/\r\nregistry=http://${LOGIN}@localhost/\r\n"
    write(tmp_path / "home", {".npmrc": settings})
    monkeypatch.setenv("LOGIN", "me:secret")
    hide = RegistrySettings.of_user(CargoSettings.of_user()).hide_in_file
    ordinary = f"#!{tmp_path}/home/bin/python ssh://git@localhost/ a secret".encode()
    assert hide(ordinary) == ordinary
    assert hide(b"http://me:secret@localhost/") == b"http://*********@localhost/"


async def test_installations_share_their_files_and_vitest_can_write_its_own(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(Bubblewrap, "mounts_layers", False)
    install = "mkdir -p node_modules/vitest/dist && echo code >node_modules/vitest/dist/index.js"
    state = "node_modules/vitest/dist/tsconfig.tmp.tsbuildinfo"
    for lock in ("a", "b"):
        task = task_in(tmp_path / lock, {"repo/yarn.lock": lock}, install=install)
        with work_area_for(task) as work_area:
            assert await output_of(work_area, task, f"echo {lock} >>{state}; cat {state}") == f"{lock}\n"
    first, second = cache.glob("installations/*/environment/checkout/node_modules/vitest/dist/index.js")
    assert first.samefile(second)


async def test_it_gets_the_registries_of_cargo_and_go_and_only_addresses_stay(tmp_path, cache, monkeypatch):
    for name in ("CARGO_HOME", "XDG_CONFIG_HOME", "GOENV", "GOPROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GOSUMDB", "off")
    config = (
        '\ufeff[source.crates-io]\r\nreplace-with = "mirror"\r\n[env]\r\nKEY = "the-model-key"\r\n'
        '[source.mirror]\r\nregistry = "sparse+https://me:m1rror-w0rd@localhost/"\r\n'
        '[source.fork]\r\ngit = "https://me:g1t-w0rd@localhost/fork"\r\n'
        '[source.near]\r\ndirectory = "vendored"\r\n[http]\r\nproxy = "me:pr0xy-w0rd@localhost:1"\r\n'
    )
    settings = {
        ".cargo/config.toml": config,
        ".cargo/credentials": f'[registry]\ntoken = "publishing-key"\n[registries.own]\ntoken = "Bearer {TOKEN}"\n',
        "vendored/tiny/lib.rs": "vendored crate\n",
        ".config/go/env": f"GOPROXY=https://localhost:1|file://{tmp_path}/home/modules|off\nGOSUMDB=on\nGOBIN=/x\n",
        ".netrc": "machine localhost:1 login me password g0-pr0xy-w0rd\n",
        "modules/list": "local module\n",
    }
    write(tmp_path / "home", settings)
    look = (
        f'(cat "$CARGO_HOME/config.toml" ~/.netrc {tmp_path}/home/modules/list; env; echo {TOKEN}) >deps/seen'
    )
    ask_git = "echo url=https://localhost/fork | git credential fill | grep -q password=g1t"
    task = task_in(tmp_path / "t", {"repo/Cargo.toml": ""}, install=f"mkdir deps && {look} && {ask_git}")
    with work_area_for(task) as work_area:
        seen = await output_of(work_area, task, "cat deps/seen")
        kept = tomllib.loads(await output_of(work_area, task, 'cat "$CARGO_HOME/config.toml"'))
        near = kept["source"].pop("near")["directory"]
        assert await output_of(work_area, task, f"cat {near}/tiny/lib.rs") == "vendored crate\n"
    given = [
        "[registries.own]\ntoken",
        "[http]",
        "GOPROXY=https",
        "GOSUMDB=off",
        "local module",
        "login me password *",
    ]
    assert [text for text in given if text not in seen] == []
    assert "-key" not in seen and "GOBIN" not in seen
    address = "sparse+https://localhost/"
    assert kept == {
        "source": {
            "crates-io": {"replace-with": "mirror"},
            "mirror": {"registry": address},
            "fork": {"git": "https://localhost/fork"},
        },
        "registries": {"login-of-mirror": {"index": address}},
    }
    for secret in (TOKEN.encode(), b"-w0rd", base64.b64encode(b"me:m1rror-w0rd")):
        assert secret not in everything_in(cache)


async def test_a_copied_mirror_loses_the_releases_of_the_project_that_nothing_needs(tmp_path, monkeypatch):
    def manifest(name, version):
        return f'[package]\nname = "{name}"\nversion = "{version}"\n'

    mirrors = {
        "cargo/config.toml": '[source.a]\ndirectory = "vendored"\n[source.b]\nlocal-registry = "packed"\n',
        "vendored/shop/Cargo.toml": manifest("shop", "2.0.0"),
        "vendored/shop-0.1.0/Cargo.toml": manifest("shop", "0.1.0"),
        "vendored/shop-tools/Cargo.toml": manifest("shop-tools", "2.0.0"),
        **{f"packed/{crate}.crate": "" for crate in ("shop-1.0.0", "shop-2.0.0-rc.1", "shop-tools-2.0.0")},
    }
    monkeypatch.setenv("CARGO_HOME", str(write(tmp_path, mirrors) / "cargo"))
    lock = manifest("shop", "1.0.0") + manifest("shop", "0.1.0") + 'source = "registry+somewhere"\n'
    project = {
        "repo/Cargo.toml": manifest("shop", "1.0.0"),
        "repo/lock": lock.replace("[package]", "[[package]]"),
    }
    task = task_in(tmp_path / "t", project, install="cp lock Cargo.lock")
    with work_area_for(task) as work_area:
        seen = await output_of(work_area, task, 'cd "$CARGO_HOME/registry/local" && echo */*')
    assert set(seen.split()) == {"0/shop-0.1.0", "0/shop-tools", "1/shop-tools-2.0.0.crate"}
