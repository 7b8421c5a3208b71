"""A damaged ledger is refused, with an error that says where the damage is."""

import hashlib
import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.ledger.writer import lock_folder
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.cuts import events_in, rewrite
from support.trials import FIX, make_trial, pairtrial

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A finished trial's folder and report. Its server and its tasks are gone."""
    home = tmp_path_factory.mktemp("finished")
    with Simulator(by_role(solo=[bash(FIX), bash("env")])) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", KEY)
        report = harness.run_trial(
            make_trial(home / "in", server.url, model='api_key_env = "TEST_KEY"'), home / "out"
        )
    shutil.rmtree(home / "in")
    return home / "out", report


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def solo_file(folder):
    return next(folder.glob("runs/*solo*.jsonl"))


def test_a_copy_replays_to_the_same_report_with_no_server_and_no_tasks(finished, copy):
    done = pairtrial("replay", copy, "--json", "--execute", "--expect", finished[1].digest)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == finished[1].to_dict()


def test_the_key_is_stored_nowhere(finished):
    files = [path for path in finished[0].rglob("*") if path.is_file()]
    assert len(files) >= 4
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_the_chain_can_be_checked_by_the_documented_rule_alone(finished):
    for path in finished[0].rglob("*.jsonl"):
        previous = b""
        for line in path.read_bytes().splitlines():
            previous = hashlib.sha256(previous + line[75:]).hexdigest().encode()
            assert json.loads(line)["hash"] == previous.decode()


RUN_DAMAGE = {
    "edited": (lambda lines: [*lines[:4], lines[4].replace(b'"t":', b'"t":1'), *lines[5:]], "line 5"),
    "dropped": (lambda lines: lines[:3] + lines[4:], "line 4"),
    "reordered": (lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]], "line 3"),
    "cut off": (lambda lines: [*lines[:6], lines[6][:30]], "line 7 is cut off"),
    "shortened": (lambda lines: lines[:6], "line 7 is missing"),
    "emptied": (lambda lines: [], "line 1 is missing"),
    "converted": (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], "line 1 ends in CRLF"),
}


@pytest.mark.parametrize("kind", RUN_DAMAGE)
def test_damage_to_a_sealed_run_is_found_at_its_line(copy, kind):
    damage, place = RUN_DAMAGE[kind]
    path = solo_file(copy)
    path.write_bytes(b"".join(damage(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(harness.DamagedLedger, match=f"{path.name}: {place}"):
        harness.replay_trial(copy)


@pytest.mark.parametrize(
    ("file", "old", "new", "place"),
    [
        ("protocol.json", '"min_effect": 0.1', '"min_effect": 0.0', "protocol.json: was edited"),
        ("trial.jsonl", '"resolved":false', '"resolved":true', "trial.jsonl: line"),
    ],
)
def test_an_edited_protocol_or_grade_gives_exit_1_and_its_place(copy, file, old, new, place):
    (copy / file).write_text((copy / file).read_text().replace(old, new))
    done = pairtrial("replay", copy)
    assert (done.returncode, done.stdout) == (1, "")
    assert place in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("pattern", ["protocol.json", "trial.jsonl", "runs/*solo*"])
def test_a_missing_file_is_named(copy, pattern):
    path = next(copy.glob(pattern))
    path.unlink()
    with pytest.raises(harness.DamagedLedger, match=path.name):
        harness.replay_trial(copy)


def reseal(folder, run_hash=None, protocol=None, last=()):
    events = events_in(folder / "trial.jsonl")
    for event in events:
        if run_hash and event["event"] == "attempt_sealed" and "solo" in event["file"]:
            event["last_hash"] = run_hash
    if protocol:
        (folder / "protocol.json").write_text(json.dumps(protocol))
        events[0]["protocol_sha256"] = hashlib.sha256(json.dumps(protocol).encode()).hexdigest()
    rewrite(folder / "trial.jsonl", [*events, *last])


@pytest.mark.parametrize("news", ["run event", "choice", "trial event", "setting", "unsealed change"])
def test_a_ledger_of_a_newer_release_is_told_from_a_damaged_one(copy, news):
    run = events_in(solo_file(copy))
    if news == "trial event":
        reseal(copy, last=[{"event": "teleported"}])
    elif news == "setting":
        reseal(copy, protocol=json.loads((copy / "protocol.json").read_text()) | {"teleport": True})
    else:
        known = {"event": "acted", "action": "teleport", "workspace": "main"}
        run[2] = known if news == "choice" else {"event": "teleported"}
        digest = rewrite(solo_file(copy), run)
        if news == "unsealed change":
            with pytest.raises(harness.DamagedLedger, match="is not the line that"):
                harness.load_report(copy)
            return
        reseal(copy, run_hash=digest)
    with pytest.raises(harness.BadInput, match=r"written by a newer release .*teleport.*Upgrade Pairtrial"):
        harness.load_report(copy)


def test_a_protocol_with_half_a_character_is_damaged_since_no_release_writes_one(copy):
    reseal(copy, protocol=json.loads((copy / "protocol.json").read_text()) | {"name": "\ud800"})
    with pytest.raises(harness.DamagedLedger, match=r"protocol\.json: is not a valid protocol"):
        harness.load_report(copy)


def test_one_run_cannot_stand_in_for_another(copy):
    other = next(copy.glob("runs/*supervisor*"))
    shutil.copy(solo_file(copy), other)
    with pytest.raises(harness.DamagedLedger, match=other.name):
        harness.replay_trial(copy)


def test_lines_dropped_from_the_end_of_the_trial_file_never_pass_for_the_finished_trial(finished, copy):
    lines = (copy / "trial.jsonl").read_bytes().splitlines(keepends=True)
    for kept in range(len(lines)):
        (copy / "trial.jsonl").write_bytes(b"".join(lines[:kept]))
        with pytest.raises(harness.CheckFailed):
            harness.replay_trial(copy, expect=finished[1].digest)


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_change_to_any_file_is_refused_without_a_traceback(finished, copy, data):
    path = data.draw(st.sampled_from([copy / "protocol.json", *sorted(copy.rglob("*.jsonl"))]))
    whole = path.read_bytes()
    start = int(data.draw(st.floats(0, 1)) * (len(whole) - 1))
    changed = (
        whole[:start] + data.draw(st.binary(max_size=8)) + whole[start + data.draw(st.integers(0, 200)) :]
    )
    path.write_bytes(changed)
    try:
        if changed != whole:
            with pytest.raises(harness.CheckFailed):
                harness.replay_trial(copy, expect=finished[1].digest)
    finally:
        path.write_bytes(whole)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_rehashed_ledger_with_any_value_in_any_field_reports_or_is_refused(finished, tmp_path, data):
    """Someone else's ledger is input like any other, even when its hashes are right."""
    folder = shutil.copytree(finished[0], tmp_path / "forged", dirs_exist_ok=True)
    files = {
        path: [json.loads(line) for line in path.open()]
        for path in [solo_file(folder), folder / "trial.jsonl"]
    }
    line = data.draw(st.sampled_from([line for lines in files.values() for line in lines]))
    line[data.draw(st.sampled_from(sorted(line)))] = data.draw(JSON)
    heads = {}
    for path, lines in files.items():
        previous = ""
        text = ""
        for line in lines:
            if line["event"] == "attempt_sealed":
                line["last_hash"] = heads.get(str(line["file"]), line["last_hash"])
            rest = json.dumps({key: value for key, value in line.items() if key != "hash"})[1:]
            previous = hashlib.sha256((previous + rest).encode()).hexdigest()
            text += f'{{"hash":"{previous}",{rest}\n'
        path.write_text(text)
        heads[f"runs/{path.name}"] = previous
    try:
        assert previous in harness.render_report(harness.load_report(folder), "text")
    except harness.PairtrialError as refusal:
        assert str(refusal)


def test_a_second_writer_is_refused(tmp_path):
    trial = make_trial(tmp_path, "http://127.0.0.1:1/v1")
    with lock_folder(tmp_path / "out"):
        done = pairtrial("freeze", trial, "--out", tmp_path / "out")
    assert done.returncode == 2 and "another Pairtrial is writing here" in done.stderr
