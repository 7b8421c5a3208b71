"""Tables as people save them give the same figures, and unclear ones are refused by row."""

import contextlib
import csv
import io
import itertools
import json

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.importers.rows import gather_runs
from harness.importers.tables import MAX_TABLE_BYTES, read_table
from support.trials import pairtrial, write

HEADER = ["task", "arm", "role", "tokens", "cost_usd", "wall_seconds", "resolved", "score"]
ROWS = [
    ["a", "solo", "solo", 122399, 0.25, 1550.5, True, 1],
    ["a", "team", "lead", 1722390, 1.5, 30, False, 0.218],
    ["a", "team", "worker", 900, 0.125, 30, False, 0.218],
    ["b", "solo", "solo", 1000, 0.5, 10, False, 0],
    ["b", "team", "lead", None, 2, 20, True, 1],
]


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def as_xlsx(rows):
    book = openpyxl.Workbook()
    file = io.BytesIO()
    book.active.append(["Notes, on a sheet of their own"])
    sheet = book.create_sheet("Results")
    for row in [["Our results"], [], *rows]:
        sheet.append(row)
    book.save(file)
    return file.getvalue()


TYPED = """Results, week 12

Task,Arm,Role,Tokens,Cost (USD),Wall Seconds,Resolved,Score
a, solo ,solo,"122,399",$0.25,"1,550.5",Yes,100%
,,,,,,,
a,team,lead,"1,722,390",$1.50,30,No,21.8%
a,team,worker,900,$0.125,,,
b,solo,solo,"1,000",0.5,10,no,0%
b,team,lead,n/a,2,20,YES,100 %
"""
EUROPEAN = """sep=;
task;arm;role;tokens;cost_usd;wall_seconds;resolved;score
a;solo;solo;122.399;0,25;1.550,5;WAHR;1,000
a;team;lead;1\u202f722\u202f390;1,500;30;FALSCH;0,218
a;team;worker;900;0,125;30;FALSCH;21,8%
b;solo;solo;1.000;0,5;10;FALSCH;0
b;team;lead;;2;20;WAHR;1
"""
FORMS = {
    "plain.csv": as_csv([HEADER, *ROWS]),
    "columns-and-rows-reversed.csv": as_csv([row[::-1] for row in [HEADER, *ROWS[::-1]]]),
    "excel-unicode.txt": as_csv([HEADER, *ROWS], "\t").encode("utf-16"),
    "marked.csv": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]).encode("utf-8-sig"),
    "typed.csv": TYPED,
    "european.csv": EUROPEAN,
    "lines.jsonl": "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
    "array.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=2),
    "book.xlsx": as_xlsx([HEADER, *ROWS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_figures(tmp_path, name):
    report = harness.import_results(write(tmp_path, {name: FORMS[name]}) / name, tmp_path / "out")
    solo = report.arms["solo"]
    team = report.arms["team"]
    assert (solo.tokens.total, solo.cost_usd.total, solo.wall_seconds.total) == (123_399, 0.75, 1560.5)
    assert (team.tokens.known, team.tokens.total, team.cost_usd.total, team.wall_seconds.total) == (
        1_723_290,
        None,
        3.625,
        50,
    )
    assert (solo.resolved, team.resolved, team.score) == (1, 1, pytest.approx(0.609))
    assert report.comparisons[0].verdict == "exploratory"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("task,arm,resolved\na,x,1\na,y,1\na,x,1", "row 4: repeats the run a/x/1"),
        ("task,arm,role,resolved\na,x,r,1\na,x,s,0", "row 3: resolved is False, but True"),
        ("task,arm,role,resolved\na,x,r,1\na,x,,1", "row 3: repeats the run"),
        ('task,arm,resolved,wall_seconds\na,x,1,"1,550"', "could be 1.55 or 1550"),
        ("task;arm;resolved;cost_usd\na;x;1;1.550", "could be 1.55 or 1550"),
        ("task,arm,resolved,tokens\na,x,1,1.68E+06", "rounded by a spreadsheet"),
        ("task,arm,resolved,tokens\na,x,1,12.5", "should be a whole number"),
        ("task,arm,resolved,tokens\na,x,1,-5", "zero or more"),
        ("task,arm,resolved,tokens\na,x,1,122,399", "row 2: has more cells than the header"),
        ("task,arm,score\na,x,85", "a percentage with its sign"),
        ("task,arm,resolved\na,x,maybe", "should be yes or no"),
        ("task,arm,resolved,score\na,x,yes,0.5", "its score is only 0.5"),
        ("task,arm,tests_passed,tests_total\na,x,5,4", "5 of 4 tests"),
        ("task,arm,tests_passed,tests_total\na,x,0,0", "has no tests"),
        ("task,arm,score,Score %\na,x,1,50", "two columns of scores"),
        ("task,arm,resolved,known_tokens,max_tokens\na,x,1,50,10", "more than max_tokens"),
        ('task,arm,resolved,note\na,x,1,\na,y,0,"odd\nb,x,0,\nb,y,1,', "row 3: unexpected end of data"),
        ('task;arm;resolved;note\na;x;1;"odd\na;y;0;"even"\nb;x;0;\nb;y;1;', "row 2: ';' expected"),
        ("task,arm,resolved\ncaf\u00e9,x,1\ncafe\u0301,x,1", "row 3: repeats the run"),
        ("task,arm,resolved\n" + "a,x,maybe\n" * 13, "\nand 3 more"),
        ("task,arm,resolved\na,x,1\nTotal,,1", 'row 3: has no "arm"'),
        ("task,arm,tokens\na,x,1", "has no grade"),
        ("task,arm,score,Score\na,x,1,1", 'the column "score" twice'),
        ("name,system,resolved\na,x,1", 'no header with the columns "task" and "arm"'),
        ("task,arm,resolved\na,x,1", 'only the arm "x"'),
        ('{"task": "a", "arm": "x", "resolved": true}\n{"task": ', "line 2: is not valid JSON"),
        ('{"resolved": ["a"], "no_logs": []}', "no denominator"),
    ],
)
def test_an_unclear_table_is_refused_and_nothing_is_written(tmp_path, table, cause):
    with pytest.raises(harness.BadInput) as refusal:
        harness.import_results(write(tmp_path, {"t.csv": table}) / "t.csv", tmp_path / "out")
    assert cause in str(refusal.value) and not (tmp_path / "out").exists()


def runs_in(tmp_path, content, name="t.csv"):
    return gather_runs([read_table(write(tmp_path, {name: content}) / name)], None)


def test_a_quoted_note_may_span_lines(tmp_path):
    assert len(runs_in(tmp_path, 'task,arm,resolved,note\na,x,1,"one,\n""two"""\na,y,0,\n')) == 2


@pytest.mark.parametrize("unknown", ["NA", "n/a", "-", "None"])
def test_a_word_for_unknown_is_no_outcome_and_no_review_but_may_name_a_task(tmp_path, unknown):
    [run] = runs_in(tmp_path, f"task,arm,resolved,outcome,review_verdict\n{unknown},x,1,{unknown},{unknown}")
    assert (run.key.task, run.event().outcome, run.event().review_verdict) == (unknown, None, None)


def test_no_mix_of_grade_columns_crashes_or_changes_a_stated_grade(tmp_path):
    for cells in itertools.product(
        ["", "0", "1"], ["", "0", "0.5", "1"], ["", "0", "1"], ["", "0", "1", "2"]
    ):
        with contextlib.suppress(harness.BadInput):
            [run] = runs_in(
                tmp_path, "task,arm,resolved,score,tests_passed,tests_total\na,x," + ",".join(cells)
            )
            for stated, read in zip(cells, (run.grade().resolved, run.grade().score), strict=False):
                assert not stated or float(stated) == read


@pytest.mark.parametrize(
    ("header", "value", "shown_as"),
    [
        ("Score", 0.8, "0%"),
        ("Score (%)", 0.8, "0.0%"),
        ("Score (%)", 80, "General"),
        ("Score (%)", 80, '0"%"'),
        ("Score (%)", 80, "0\\%"),
    ],
)
def test_a_workbooks_percentage_is_read_as_it_is_shown(tmp_path, header, value, shown_as):
    book = openpyxl.Workbook()
    book.active.append(["task", "arm", header])
    book.active.append(["a", "x", value])
    book.active["C2"].number_format = shown_as
    file = io.BytesIO()
    book.save(file)
    assert runs_in(tmp_path, file.getvalue(), "t.xlsx")[0].grade().score == 0.8


def test_reported_tokens_left_out_of_a_json_line_are_a_telemetry_gap(tmp_path):
    row = {"task": "a", "resolved": True, "tokens": 5}
    lines = "\n".join(map(json.dumps, [row | {"arm": "x", "reported_tokens": 5}, row | {"arm": "y"}]))
    report = harness.import_results(write(tmp_path, {"t.jsonl": lines}) / "t.jsonl", tmp_path / "out")
    assert [gap.arm for gap in report.telemetry_gaps] == ["y"]


def test_the_decimal_mark_can_be_named_and_an_existing_ledger_is_kept(tmp_path):
    table = write(tmp_path, {"t.csv": "task;arm;resolved;wall_seconds\na;x;1;1,550\na;y;1;2"}) / "t.csv"
    first = pairtrial("import", table, "--out", tmp_path / "out", "--decimal", ",", "--json")
    assert json.loads(first.stdout)["arms"]["x"]["wall_seconds"]["total"] == 1.55
    with pytest.raises(harness.BadInput, match="already holds"):
        harness.import_results(table, tmp_path / "out", decimal=".")
    assert harness.load_report(tmp_path / "out").digest == json.loads(first.stdout)["digest"]


def test_swebench_result_files_import_as_an_arm_each(tmp_path):
    summary = {
        "submitted_ids": [*"abcd"],
        "resolved_ids": ["a"],
        "unresolved_ids": ["b"],
        "error_ids": ["c"],
        "empty_patch_ids": ["d"],
    }
    details = {task: {"resolved": task != "d", "cost": 0.5, "api_calls": 3} for task in "abcd"}
    write(
        tmp_path, {"one.run.json": json.dumps(summary), "two/per_instance_details.json": json.dumps(details)}
    )
    report = harness.import_results(
        [tmp_path / "one.run.json", tmp_path / "two/per_instance_details.json"], tmp_path / "out"
    )
    assert {name: (arm.runs, arm.resolved, arm.cost_usd.total) for name, arm in report.arms.items()} == {
        "one.run": (4, 1, None),
        "two": (4, 3, 2.0),
    }


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    huge = tmp_path / "huge.csv"
    with huge.open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(harness.BadInput, match="Split it"):
        harness.import_results(huge, tmp_path / "out")


SPLICES = st.binary(max_size=6) | st.text(',;."\n\t%$eE-+0159{}[]:٣²\x00', max_size=8).map(str.encode)


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(sorted(FORMS)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), SPLICES), max_size=3),
)
def test_a_mangled_table_is_read_or_refused_without_a_traceback(tmp_path, name, splices):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    for share, length, inserted in splices:
        start = int(share * len(content))
        content = content[:start] + inserted + content[start + length :]
    try:
        assert gather_runs([read_table(write(tmp_path, {name: content}) / name)], None)
    except harness.BadInput as refusal:
        assert name in str(refusal)
