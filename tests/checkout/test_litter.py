import os

import harness
from harness.checkout.checkout import check_out
from harness.checkout.merging import merge
from harness.runtime.diff_text import MAX_DIFF_BYTES, diff_text
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, grades, lines, make_task, make_trial
from support.workbench import sh, starting_files_of

VENV = "python3 -m venv --without-pip"
LITTER = f"""
    {VENV} 'my env'; truncate -s 20M 'my env/native.so'
    mkdir -p conda/conda-meta web/node_modules/pad __pycache__ target
    touch conda/python web/node_modules/pad/index.js __pycache__/a.pyc b.pyc target/CACHEDIR.TAG
    yes | head -c 20000000 >debug.log; truncate -s 70M "$(printf 'caf\\351')"
    echo x >locked; chmod 0 locked
    (while sleep 0.01; do echo tick >>server.log; done) >/dev/null 2>&1 &
"""


def test_a_right_fix_among_litter_is_resolved_and_the_litter_is_named(tmp_path):
    untidy = [bash(FIX), bash(LITTER)]
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    with Simulator(by_role(solo=untidy, supervisor=[spawn], worker=untidy)) as server:
        harness.run_trial(make_trial(tmp_path, server.url), out := tmp_path / "out")
    assert [grade["resolved"] for grade in grades(out).values()] == [True, True]
    for ending in lines(out, event="run_ended"):
        assert ending["outcome"] == "delivered" and len(ending["patch"]) < 100_000
        assert {item["path"]: item["kind"] for item in ending["left_out"]} == {
            "caf?": "too_large",
            "my env/": "environment",
            "conda/": "environment",
            "web/node_modules/": "environment",
            "__pycache__/": "cache",
            "b.pyc": "cache",
            "target/": "cache",
            "debug.log": "log",
        }


def test_a_task_that_protects_nothing_may_ask_for_an_environment(tmp_path):
    gold = "--- /dev/null\n+++ b/env/pyvenv.cfg\n@@ -0,0 +1 @@\n+home = /usr/bin\n"
    settings = 'test = "test -f env/pyvenv.cfg"\nprotected = []\n'
    with Simulator(by_role(solo=[bash(f"{VENV} env")])) as server:
        trial = make_trial(tmp_path, server.url)
        make_task(tmp_path / "tasks/t1", {"task.toml": settings, "gold.patch": gold})
        report = harness.run_trial(trial, tmp_path / "out")
    assert {name: arm.resolved for name, arm in report.arms.items()} == {"solo": 1, "supervisor": 0}


def test_a_new_environment_is_never_entered_and_starting_files_always_count(tmp_path, monkeypatch):
    old = {"node_modules/a.js": "", "old/pyvenv.cfg": "", "old.log": "", "old.pyc": ""}
    checkout = check_out(starting_files_of(tmp_path, old))
    sh(checkout.path, f"{VENV} fresh; for file in {' '.join(old)}; do seq 99999 >$file; done")
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda place: entered.append(str(place)) or scandir(place))
    assert checkout.patch().paths == sorted(old)
    assert not [place for place in entered if "fresh" in place]


def test_logs_never_make_a_merge_conflict(tmp_path):
    main = check_out(starting_files_of(tmp_path, {"f": "", "g": ""}))
    sh(main.path, "seq 99999 >large.log; echo main | tee grows.log shared.log")
    one, other = main.fork(), main.fork()
    sh(main.path, "echo more >>shared.log")
    sh(one.path, "echo one | tee f both.log large.log shared.log; seq 99999 >grows.log")
    sh(other.path, "echo other | tee g both.log")
    assert merge(main, [one, other]) == []
    assert main.patch().paths == ["both.log", "f", "g", "grows.log", "large.log", "shared.log"]


def test_a_long_new_file_does_not_crowd_the_fix_out_of_a_diff(tmp_path):
    checkout = check_out(starting_files_of(tmp_path, {"z.py": ""}))
    sh(checkout.path, "seq 99999 >a-output; echo the fix | tee y.py z.py")
    text = diff_text(checkout.patch().content)
    assert text.count("+the fix") == 2 and len(text) <= MAX_DIFF_BYTES
