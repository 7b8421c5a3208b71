"""A folder of reports, as Maven Surefire 3.2.5 wrote them. Only their <properties> were taken out."""

from pathlib import Path

from harness.config.protocol import Calibration
from support.grading import grades_of, project, put

RECORDED = Path(__file__).with_name("surefire")
# This stands in for Maven: it writes the recorded reports of the code that it finds, and none if that is broken.
BUILD = """\
grep -q broken Calc.java && exit 1
grep -q 'a + b' Calc.java && state=fixed || state=broken
mkdir -p target/surefire-reports && cp recorded/$state/* target/surefire-reports
"""


async def test_the_folder_is_read_with_its_reruns_and_without_an_earlier_runs_reports(tmp_path):
    files = {
        f"hidden/recorded/{path.relative_to(RECORDED)}": path.read_text() for path in RECORDED.glob("*/*")
    }
    files |= {"hidden/build.sh": BUILD, "repo/Calc.java": "int add(int a, int b) { return a - b; }\n"}
    task = project(tmp_path, files, test="sh build.sh; cp -r target/surefire-reports {junit}")
    listed = Calibration(
        status="calibrated", targets=["AddTest::works"], kept=["FlakyTest::works"], id_version=2
    )
    passes = "".join(f'<testcase classname="{name}" name="works"/>' for name in ("AddTest", "FlakyTest"))
    stale = put("target/surefire-reports/TEST-All.xml", f"<testsuite>{passes}</testsuite>")
    scripts = "sed -i 's/a - b/a + b/' Calc.java", "true", f"{stale}; echo broken >>Calc.java"

    right, wrong, broken = await grades_of(task, *scripts, calibration=listed)

    assert (right.resolved, wrong.failed, broken.resolved) == (True, ["AddTest::works"], False)
    assert "expected: <3> but was: <-1>" in wrong.messages["AddTest::works"]
