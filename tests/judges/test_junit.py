import junitparser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.grading.run_tests import run_tests
from harness.judges import junit
from support.workbench import task_in, work_area_for

RESULTS = {
    "passed": [],
    "failed": [junitparser.Failure],
    "error": [junitparser.Error],
    "skipped": [junitparser.Skipped],
}
MEANING = {"passed": True, "failed": False, "error": False, "skipped": None}


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text('a <>&"[]é:', min_size=1), st.sampled_from(list(RESULTS)), min_size=1))
def test_reports_that_junitparser_writes_are_read_back(cases):
    suite = junitparser.TestSuite("suite")
    for name, result in cases.items():
        case = junitparser.TestCase(name, classname="module")
        case.result, case.system_out = [kind() for kind in RESULTS[result]], "<failure/>"
        suite.add_testcase(case)
    assert junit.outcomes(suite.tostring()) == {
        f"module::{name}": MEANING[result] for name, result in cases.items()
    }


def test_an_id_that_occurs_twice_must_pass_twice_and_a_test_that_was_not_run_is_no_pass():
    report = b"""<testsuites><testcase name="a"><failure/></testcase><testsuite><testsuite>
        <testcase name="a"/><testcase name="b"/><testcase name="b"><skipped/></testcase>
        <testcase name="c" status="notrun"/><testcase name="d"/><error/></testsuite></testsuite></testsuites>"""
    assert junit.outcomes(report) == {
        "a": False,
        "a #2": False,
        "b": None,
        "b #2": None,
        "c": None,
        "d": True,
    }


def test_a_test_does_not_stand_in_for_an_absent_one_of_the_same_name():
    both, one = (junit.outcomes(b"<all>%b</all>" % (b'<testcase name="works"/>' * n)) for n in (2, 1))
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
