import junitparser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.grading.run_tests import run_tests
from harness.judges import junit
from harness.judges.junit_ids import by_first_id
from harness.judges.junit_report import ReportReader
from support.workbench import task_in, work_area_for

RESULTS = {
    "passed": [],
    "failed": [junitparser.Failure],
    "error": [junitparser.Error],
    "skipped": [junitparser.Skipped],
}
MEANING = {"passed": True, "failed": False, "error": False, "skipped": None}


def outcomes(report):
    reader = ReportReader(junit.MAX_ELEMENTS)
    reader.read(report)
    return {id: case.passed for id, case in by_first_id(reader.cases).items()}


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text('a <>&"[]é:', min_size=1), st.sampled_from(list(RESULTS)), min_size=1))
def test_reports_that_junitparser_writes_are_read_back(cases):
    suite = junitparser.TestSuite("suite")
    for name, result in cases.items():
        case = junitparser.TestCase(name, classname="module")
        case.result, case.system_out = [kind() for kind in RESULTS[result]], "<failure/>"
        suite.add_testcase(case)
    assert outcomes(suite.tostring()) == {
        f"module::{name}": MEANING[result] for name, result in cases.items()
    }


def test_an_id_that_occurs_twice_must_pass_twice_and_a_test_that_was_not_run_is_no_pass():
    report = b"""<testsuites><testcase name="a"><failure/></testcase><testsuite><testsuite>
        <testcase name="a"/><testcase name="b"/><testcase name="b"><skipped/></testcase>
        <testcase name="c" status="notrun"/><testcase name="d"/><error/></testsuite></testsuite></testsuites>"""
    assert outcomes(report) == {
        "a": False,
        "a #2": False,
        "b": None,
        "b #2": None,
        "c": None,
        "d": True,
    }


def test_a_test_does_not_stand_in_for_an_absent_one_of_the_same_name():
    both, one = (outcomes(b"<all>%b</all>" % (b'<testcase name="works"/>' * n)) for n in (2, 1))
    assert all(both.values()) and both.keys() > one.keys()


async def test_a_runner_that_fails_after_reporting_only_passes_has_not_passed(tmp_path):
    with work_area_for(
        task := task_in(tmp_path, test="""echo '<testcase name="a"/>' >{junit}; false""")
    ) as area:
        assert (await run_tests(area, task, b"")).findings.passed == {"a": True, "exit code": False}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true {junit}", "not a file that can be read"),
        ("mkfifo {junit}", "not a file that can be read"),
        ("truncate -s 1T {junit}", "larger than 67,108,864 bytes"),
        ("""echo '<testsuite><testcase name="a"/>' >{junit}""", "no element found"),
        ("""echo '<?xml version="1.0" encoding="odd"?><a/>' >{junit}""", "unknown encoding"),
        ("""echo '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>' >{junit}""", "declares entities"),
        ("yes '<a>' | head -n 2000 >{junit}", "more than 1,000 elements"),
    ],
)
async def test_a_report_that_is_absent_broken_or_past_a_limit_passes_nothing(
    tmp_path, monkeypatch, command, cause
):
    monkeypatch.setattr(junit, "MAX_ELEMENTS", 1000)
    with work_area_for(task := task_in(tmp_path, test=command)) as work_area:
        findings = (await run_tests(work_area, task, b"")).findings
    assert not findings.passed and cause in findings.note


async def findings_in(tmp_path, reports, test="cp 0.xml {junit}"):
    task = task_in(tmp_path, {f"hidden/{n}.xml": report for n, report in enumerate(reports)}, test=test)
    with work_area_for(task) as work_area:
        return (await run_tests(work_area, task, b"")).findings


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (b'<all>%b<testcase name="b"><failure message="\x1b[1m\0"/></testcase></all>', "\\x00"),
        (
            b'\xef\xbb\xbf<all>%b<testcase name="b"><error>caf\xe9&#27;</error></testcase></all>',
            "caf\\xe9\\x1b",
        ),
        (
            b'\n<?xml version="1.0" encoding="latin-1"?><all>%b'
            b'<testcase name="b"><error>\xe9</error></testcase></all>',
            "é",
        ),
    ],
)
async def test_odd_bytes_in_one_message_void_no_result(tmp_path, report, message):
    findings = await findings_in(tmp_path, [report % b'<testcase name="a"/>'])
    assert (findings.passed, findings.messages) == ({"a": True, "b": False}, {"b": message})


async def test_a_folder_of_reports_is_read_and_a_broken_one_in_it_voids_no_other(tmp_path):
    suite = '<testsuite name="{0}"><testcase classname="{0}" name="t">{1}</testcase></testsuite>'
    reports = [suite.format("A", "<flakyFailure/>"), suite.format("B", "<failure/><rerunFailure/>"), "<cut"]
    findings = await findings_in(tmp_path, reports, "cp *.xml {junit}/")
    assert findings.passed == {"A::t": True, "B::t": False, "(a report)": False}


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (
            '<testsuite name="s"><testcase name="t" classname="test" file="/workspace/a.js"/></testsuite>',
            {"a.js::s::t": True},
        ),
        (
            '<testcase name="lib.rs - f (line 9)"><skipped/></testcase><testcase name="lib.rs - f (line 3)"/>',
            {"lib.rs - f (line N)": True, "lib.rs - f (line N) #2": None},
        ),
        (
            '<testsuite name="pytest"><testcase classname="m" name="t[0xdeadbeef]" file="m.py"/>'
            '<testcase classname="m" name="t[0xdeadbeef]"><failure/></testcase></testsuite>',
            {"m::t[0xdeadbeef]": False},
        ),
        (
            '<testcase name="t[Box@1b6d3586] in /tmp/tmpab_12xyz/f (12 ms)"/>',
            {"t[Box@…] in /tmp/…/f (… ms)": True},
        ),
    ],
    ids=["newer Node", "Rust's doctests", "pytest's reruns", "addresses, paths and timings"],
)
async def test_an_id_holds_what_tells_tests_apart_and_nothing_that_varies(tmp_path, cases, expected):
    assert (await findings_in(tmp_path, [f"<testsuites>{cases}</testsuites>"])).passed == expected
