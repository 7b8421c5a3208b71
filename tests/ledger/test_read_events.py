import json
import shutil
from pathlib import Path

import pytest

import harness
from support.trials import lines

LEDGER = Path(__file__).parents[1] / "e2e/released/every-arm/ledger"


def test_the_events_are_the_files_lines_with_their_defaults_and_their_run():
    written = [*map(json.loads, (LEDGER / "trial.jsonl").open()), *lines(LEDGER)]
    events = json.loads(json.dumps(list(harness.read_events(LEDGER))))
    assert [event["event"] for event in events] == [line["event"] for line in written]
    for event, line in zip(events, written, strict=True):
        if event["event"] == "call_ended":
            assert event["usage"]["input"] == line["usage"]["input"] and event["late"] is False
            assert event["arm"] in event["file"]
        if event["event"] == "run_ended":
            assert event["patch"] == line.get("patch", "")


def test_an_edited_run_is_refused(tmp_path):
    run = next(shutil.copytree(LEDGER, tmp_path / "ledger").glob("runs/*"))
    run.write_text(run.read_text().replace('"role"', '"Role"'))
    with pytest.raises(harness.DamagedLedger, match=run.name):
        list(harness.read_events(tmp_path / "ledger"))
