"""What set-up or an agent has built, and no ignore rule hides, never decides a grade. Real make and cc build it."""

import pytest

from support.grading import diff, grades_of, project, resolved

LIBRARY = "int f(int x) { return x + 0; }\n"
OLD_TEST = "int f(int); int main(void) { return f(0) < 0; }\n"
NEW_TEST = "int f(int); int main(void) { return f(1) != 2; }\n"
RIGHT, WRONG = "sed -i s/0/1/ lib.c", "sed -i s/0/7/ lib.c"


def c_project(folder, program, visible_test=OLD_TEST):
    rules = f"{program}: tests/check.c lib.c\n\tcc -o $@ $^\nclean:\n\trm -f {program}\n"
    files = {
        "repo/Makefile": rules,
        "repo/lib.c": LIBRARY,
        "repo/tests/check.c": visible_test,
        "hidden/tests/check.c": NEW_TEST,
        "gold.patch": diff("lib.c", LIBRARY, LIBRARY.replace("0", "1")),
    }
    return project(folder, files, setup="mkdir -p build && make", test=f"make && {program}")


@pytest.mark.parametrize("visible_test", [OLD_TEST, NEW_TEST])
@pytest.mark.parametrize("program", ["tests/check", "build/check"])
async def test_a_grade_is_the_same_whether_the_agent_built_cleaned_or_did_neither(
    tmp_path, program, visible_test
):
    scripts = [f"{edit}; {then}" for edit in (RIGHT, WRONG) for then in (":", "make", "make clean")]
    grades = await grades_of(c_project(tmp_path, program, visible_test), *scripts, "make clean")
    assert [grade.resolved for grade in grades] == [True] * 3 + [False] * 4
    assert not any(grade.tampered for grade in grades)


async def test_a_committed_generated_file_that_the_agent_left_stale_is_made_again(tmp_path):
    files = {
        "repo/Makefile": "generated: schema\n\tcp schema generated\n",
        "repo/schema": "wrong\n",
        "repo/generated": "wrong\n",
        "gold.patch": diff("schema", "wrong\n", "right\n"),
    }
    task = project(tmp_path, files, test="make && grep -q right generated")
    edits = "echo {} >schema; make -B; echo {} >schema"
    assert await resolved(task, edits.format("half", "right"), edits.format("right", "broken")) == [
        True,
        False,
    ]


async def test_a_file_that_is_dated_for_a_rebuild_can_still_be_put_in_a_zip_file(tmp_path):
    task = c_project(tmp_path, "build/check")
    task = task.model_copy(update={"test": f"python3 -m zipfile -c /tmp/a.zip build && {task.test}"})
    assert await resolved(task, f"{RIGHT}; make") == [True]
