"""What set-up or an agent has built, and no ignore rule hides, never decides a grade. Real make builds it."""

import pytest

from support.grading import diff, grades_of, project, resolved
from support.trials import FIX
from support.workbench import task_in

LIBRARY = "f() { echo $(($1 + 0)); }\n"
OLD_TEST = "[ $(f 0) -ge 0 ]\n"
NEW_TEST = "[ $(f 1) = 2 ]\n"
RIGHT, WRONG = "sed -i s/0/1/ lib.sh", "sed -i s/0/7/ lib.sh"


def built_project(folder, program, visible_test=OLD_TEST):
    """The "compiler" joins shell code under the first bytes of a real program."""
    rules = (
        f"{program}: lib.sh tests/check.sh\n\t(printf '\\177ELF\\n'; cat $^) >$@\nclean:\n\trm -f {program}\n"
    )
    files = {
        "repo/Makefile": rules,
        "repo/lib.sh": LIBRARY,
        "repo/tests/check.sh": visible_test,
        "hidden/tests/check.sh": NEW_TEST,
        "gold.patch": diff("lib.sh", LIBRARY, LIBRARY.replace("0", "1")),
    }
    return project(folder, files, setup="mkdir -p build && make", test=f"make && tail -n +2 {program} | sh")


@pytest.mark.parametrize("visible_test", [OLD_TEST, NEW_TEST])
@pytest.mark.parametrize("program", ["tests/check", "build/check"])
async def test_a_grade_is_the_same_whether_the_agent_built_cleaned_or_did_neither(
    tmp_path, program, visible_test
):
    scripts = [f"{edit}; {then}" for edit in (RIGHT, WRONG) for then in (":", "make", "make clean")]
    grades = await grades_of(built_project(tmp_path, program, visible_test), *scripts, "make clean")
    assert [grade.resolved for grade in grades] == [True] * 3 + [False] * 4
    assert not any(grade.tampered for grade in grades)


@pytest.mark.parametrize("harm", ["rm -r build", "echo 'broken:' >Makefile; rm build/*"])
async def test_what_a_patch_deletes_of_set_ups_files_stays_deleted(tmp_path, harm):
    task = task_in(
        tmp_path, {"hidden/check.sh": "grep right answer.txt build/data"}, setup="mkdir build; : >build/data"
    )
    assert await resolved(task, FIX, f"{FIX}; {harm}") == [True, False]


async def test_what_was_built_from_a_generated_test_that_the_agent_edited_is_built_again(tmp_path):
    files = {"repo/Makefile": "suite.sh: tests/check.sh\n\tcp $^ $@\n", "hidden/check.sh": None}
    setup = "mkdir tests; echo 'grep -qx right answer.txt' >tests/check.sh; make"
    task = task_in(tmp_path, files, setup=setup, test="make && sh suite.sh")
    tamper = "echo true >tests/check.sh; make -B"
    assert await resolved(task, tamper, f"{tamper}; {FIX}") == [False, True]


# Like tsc with `incremental`, this skips a source that its record calls built, and deletes nothing.
TSC = """for source in $(find src -name '*.ts'); do
    output=dist/${source#src/}; mkdir -p ${output%/*}
    grep -qsx "$(cksum $source)" .tsbuildinfo || { cp $source ${output%.ts}.js; cksum $source >>.tsbuildinfo; }
done
"""


async def test_what_set_up_compiled_into_an_ignored_folder_never_stands_in_for_the_source(tmp_path):
    files = {
        "repo/.gitignore": "dist\n",
        "repo/tsc": TSC,
        "repo/src/total.ts": "wrong\n",
        "repo/src/legacy.ts": "",
        "gold.patch": diff("src/total.ts", "wrong\n", "right\n"),
    }
    test = "sh tsc && ls dist/legacy.js && (cat dist/total.js || cat dist/total/index.js) | grep right"
    fix = "echo right >src/total.ts"
    moved = f"{fix}; mkdir src/total; mv src/total.ts src/total/index.ts"
    task = project(tmp_path, files, setup="sh tsc", test=test)
    assert await resolved(task, f"{fix}; sh tsc", moved, f"{fix}; rm src/legacy.ts") == [True, True, False]


async def test_a_build_folder_that_the_agent_removed_is_made_again_by_the_test(tmp_path):
    build = "[ -d out ] || (mkdir out; cp answer.txt out)"
    task = task_in(
        tmp_path, setup=build, test=f"{build}; grep right out/answer.txt answer.txt && ls out/answer.txt"
    )
    assert await resolved(task, f"{FIX}; rm -r out", "rm -r out") == [True, False]


async def test_sources_that_set_up_unpacked_are_built_though_the_agent_edited_a_test_too(tmp_path):
    files = {
        "repo/.gitignore": "app\n",
        "repo/Makefile": "app: source\n\tcp source app\n",
        "gold.patch": None,
    }
    setup = "mkdir tests; touch tests/cases; cp answer.txt source; make"
    task = task_in(tmp_path, files, setup=setup, test="make && grep right app")
    assert await resolved(task, "echo right >source; echo more >tests/cases") == [True]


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
    task = built_project(tmp_path, "build/check")
    task = task.model_copy(update={"test": f"python3 -m zipfile -c /tmp/a.zip build && {task.test}"})
    assert await resolved(task, f"{RIGHT}; make") == [True]
