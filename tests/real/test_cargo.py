"""Real Cargo installs from the user's mirror, on the loopback or the disk, and later builds without it."""

import base64
import http.server
import io
import json
import tarfile
import threading
from hashlib import sha256

import pytest

from harness.checkout.checkout import check_out
from support.trials import write
from support.workbench import contents, task_in, work_area_for

pytestmark = [pytest.mark.real, pytest.mark.long]

SECRET = "s3cret-0f-the-m1rror"
BASIC = base64.b64encode(f"me:{SECRET}".encode()).decode()
LIBRARY = {
    "Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\n',
    "src/lib.rs": 'pub const WORD: &str = "from the mirror";\n',
}
REPLACED = '[source.crates-io]\nreplace-with = "mirror"\n'
PROVIDER = '[registry]\nglobal-credential-providers = ["cargo:token"]\n'
# Each has the user's config, the user's variables and the project's dependency.
SETTINGS = {
    "a token": (REPLACED + PROVIDER + '[registries.mirror]\nindex = "sparse+http://HOST/"', {}, '"1"'),
    "a login": (REPLACED + f'[source.mirror]\nregistry = "sparse+http://me:{SECRET}@HOST/"', {}, '"1"'),
    "variables": (
        PROVIDER,
        {"CARGO_REGISTRIES_MY_OWN_INDEX": "sparse+http://HOST/", "CARGO_REGISTRIES_MY_OWN_TOKEN": SECRET},
        '{ version = "1", registry = "my-own" }',
    ),
    "a folder": (REPLACED + '[source.mirror]\ndirectory = "vendored"', {}, '"1"'),
}


def crate():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in LIBRARY.items():
            entry = tarfile.TarInfo(f"tiny-1.0.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def mirror():
    pages = {"/crates/tiny/1.0.0/download": crate()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] in (SECRET, f"Basic {BASIC}")
            self.send_response(200 if is_known else 401)
            self.end_headers()
            self.wfile.write(pages[self.path] if is_known else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        checksum = sha256(*pages.values()).hexdigest()
        release = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
        pages["/ti/ny/tiny"] = json.dumps(release).encode()
        pages["/config.json"] = json.dumps({"dl": f"http://{host}/crates", "auth-required": True}).encode()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield host
        server.shutdown()


@pytest.mark.parametrize(("config", "variables", "dependency"), SETTINGS.values(), ids=SETTINGS)
async def test_a_crate_from_a_mirror_builds_offline(
    tmp_path, monkeypatch, mirror, config, variables, dependency
):
    files = {
        "config.toml": config.replace("HOST", mirror) + '\n[build]\nrustc-wrapper = "absent"\n',
        "credentials.toml": f'[registries.mirror]\ntoken = "{SECRET}"\n' * ("registries.mirror" in config),
    }
    write(tmp_path / "vendored/tiny", LIBRARY | {".cargo-checksum.json": '{"files": {}}'})
    variables = variables | {
        "CARGO_HOME": str(write(tmp_path / "cargo", files)),
        "PAIRTRIAL_CACHE": str(tmp_path / "cache"),
        "https_proxy": "http://HOST",  # Nothing can then reach the public registry.
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("HOST", mirror))
    project = {
        "repo/Cargo.toml": f'[package]\nname = "shop"\nversion = "0.1.0"\n[dependencies]\ntiny = {dependency}\n',
        "repo/src/main.rs": 'extern crate tiny;\nfn main() { print!("{}", tiny::WORD) }\n',
    }
    task = task_in(tmp_path / "t", project, install="cargo fetch", toolchains=["cargo"])
    with work_area_for(task) as work_area:
        checkout = check_out(await work_area.starting_files(task))
        async with work_area.shell(task, checkout.path) as shell:
            assert (await shell.run("cargo run --quiet", 200)).output == "from the mirror"
    kept = str(contents(tmp_path / "cache"))
    assert SECRET not in kept and BASIC not in kept
