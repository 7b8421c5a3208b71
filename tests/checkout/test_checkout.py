import os
import random
import shutil
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.checkout import checkout as checkout_module
from harness.checkout import scan
from harness.checkout.checkout import check_out
from harness.checkout.copying import copy_folder
from harness.checkout.merging import merge, merge_by_file, take
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected, StartingFiles
from harness.config.task import Task
from harness.grading.restore import restore
from support.trials import write
from support.workbench import as_plain_user, contents, sh, starting_files_of

ODD = [" ", "a b ", "-rf", 'q"\\', "new\nline", "tab\t", "é", "\udce9", "*", ":(top)x", "git~1", ".git.", "A"]
NAMES = st.sampled_from(["a", "b", "c", "x.log", "conftest.py", ".gitignore", ".gitattributes", *ODD])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
TEXTS = [
    b"",
    b"a\r\nb\r\n",
    b"a\nb\r\nc",
    b"caf\xe9\n",
    b"\0\1\xff",
    b"*\n",
    b"* text eol=crlf ident\n",
    b"$Id$ \n",
]
CONTENT = st.sampled_from(TEXTS) | st.binary(max_size=40)
START = {
    ".gitignore": "*.log\n",
    ".gitattributes": "* text=auto\n",
    "a/b": "one\r\ntwo\r\n",
    "a/c/a": b"\0binary",
    "b": "no last newline",
    "conftest.py": "original",
}
GIT = ["git add -A", "git add -A; git commit -qm work", "rm -rf .git", "git config core.autocrlf true"]
STEPS = st.one_of(
    st.tuples(st.just("write"), PATHS, CONTENT),
    st.tuples(st.just("link"), PATHS, st.sampled_from(["a", "../b", "/nowhere", "\udce9 x"])),
    st.tuples(st.sampled_from(["remove", "chmod", "rename"]), st.integers(0, 30), PATHS),
    st.tuples(st.just("nest"), PATHS, st.none()),
    st.tuples(st.just("git"), st.sampled_from(GIT), st.none()),
)


def cleared(root, path):
    """Make way for a path, whatever is there."""
    for place in [*reversed(Path(path).parents[:-1]), Path(path)]:
        if (root / place).is_symlink() or (root / place).is_file():
            (root / place).unlink()
    shutil.rmtree(root / path, ignore_errors=True)
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    return root / path


def carry_out(root, kind, what, how):
    """Carry out one generated step in a checkout, as an agent might."""
    if kind == "write":
        cleared(root, what).write_bytes(how)
    elif kind == "link":
        cleared(root, what).symlink_to(how)
    elif kind == "nest":
        sh(write(cleared(root, what), {"inner": "x"}), "git init -q; git add .; git commit -qm nested")
    elif kind == "git":
        sh(root, f"export GIT_DIR=.git; ({what}) || true")
    elif present := sorted(path for path in root.rglob("*") if ".git" not in path.relative_to(root).parts):
        chosen = present[what % len(present)]
        if kind == "chmod" and not chosen.is_symlink() and chosen.is_file():
            chosen.chmod(chosen.stat().st_mode ^ 0o111)
        elif kind == "remove":
            cleared(root, chosen.relative_to(root))
        elif kind == "rename":
            chosen.rename(root.parent / "moving")
            (root.parent / "moving").rename(cleared(root, how))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return starting_files_of(tmp_path_factory.mktemp("start"), START)


@settings(
    max_examples=int(os.environ.get("PAIRTRIAL_EXAMPLES", 80)), derandomize=True, deadline=None, database=None
)
@given(steps=st.lists(STEPS, min_size=1, max_size=8), in_fork=st.booleans())
def test_the_graded_tree_is_the_agents_but_for_git_ignored_and_restored_paths(start, steps, in_fork):
    main, graded = check_out(start), check_out(start)
    agents = main.fork() if in_fork else main
    for step in steps:
        carry_out(agents.path, *step)
    assert not in_fork or merge(main, [agents]) == []

    graded.apply(main.patch().content)
    task = Task(id="t", prompt="p", test="true", protected=["conftest.py"])
    restore(task, graded, graded.changed())

    left_out = {"x.log", "conftest.py"}
    expected = {
        path: what for path, what in contents(agents.path).items() if left_out.isdisjoint(path.split("/"))
    }
    assert contents(graded.path) == expected | {"conftest.py": ("file", b"original")}


RULES = [
    "*",
    "!*/",
    "a",
    "!a",
    "a/",
    "/b",
    "a/*",
    "a/**",
    "!a/b",
    "**/c",
    "*.o",
    "!x.o",
    "b/c/",
    "!.gitignore",
]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(
        st.sampled_from(["", "a/", "a/b/"]), st.lists(st.sampled_from(RULES), min_size=1, max_size=4)
    )
)
def test_new_files_are_ignored_exactly_as_git_itself_would(rules):
    new = {
        f"{folder}{name}": "x"
        for folder in ("", "a/", "a/b/", "b/c/", "d/a/")
        for name in ("x.o", "y.o", "c")
    }
    with tempfile.TemporaryDirectory() as home:
        files = {f"{folder}.gitignore": "\n".join(lines) for folder, lines in rules.items()}
        checkout = check_out(starting_files_of(Path(home), files, tracked=files))
        write(checkout.path, new)
        assert checkout.changed() == sorted(sh(checkout.path, "git ls-files -o --exclude-standard").split())


def test_ignore_rules_hold_beyond_what_was_a_link_at_the_start(tmp_path):
    write(tmp_path / "files", {".gitignore": "*.o\n", "real/x": ""}).joinpath("link").symlink_to("real")
    checkout = check_out(StartingFiles(tmp_path / "files", tmp_path))
    sh(checkout.path, "rm link; mkdir link; touch link/a.o link/b real/z.o")
    assert checkout.changed() == ["link", "link/b"]


def test_a_tracked_file_counts_even_where_an_ignore_rule_matches_it(tmp_path):
    files = {".gitignore": "vendor/\n", "vendor/kept": "1", "vendor/built": "1"}
    checkout = check_out(starting_files_of(tmp_path, files, tracked=["vendor/kept"]))
    sh(checkout.path, "echo 2 | tee vendor/kept vendor/built vendor/new")
    assert checkout.patch().paths == ["vendor/kept"]


def test_an_ignored_folder_is_never_entered(tmp_path, monkeypatch):
    checkout = check_out(starting_files_of(tmp_path, {".gitignore": "node_modules/\n"}))
    write(checkout.path, {"node_modules/deep/x": "", "src/y": ""})
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda place: entered.append(str(place)) or scandir(place))
    assert checkout.changed() == ["src/y"]
    assert not [place for place in entered if "node_modules" in place]


def test_no_process_is_started_for_a_checkout_that_has_not_changed(tmp_path, monkeypatch):
    checkout = check_out(starting_files_of(tmp_path, START))
    sh(checkout.path, "touch b; git commit -q --allow-empty -m nothing")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert checkout.patch() == checkout_module.Patch(b"", [])


def test_an_edit_that_keeps_the_size_and_puts_the_time_back_is_seen(tmp_path):
    checkout = check_out(starting_files_of(tmp_path, {"f": "aaa"}))
    for text in ("bbb", "ccc"):
        sh(checkout.path, f"touch -r f ../time; sleep 0.02; printf {text} >f; touch -r ../time f")
        assert f"+{text}".encode() in checkout.patch().content


def test_nothing_that_an_agent_puts_in_its_repository_runs_on_the_host(tmp_path):
    main, ran = check_out(starting_files_of(tmp_path, {"f": "1\n"})), tmp_path / "ran"
    keys = (
        "core.fsmonitor",
        "filter.x.clean",
        "filter.x.smudge",
        "diff.external",
        "diff.x.textconv",
        "merge.x.driver",
    )
    sh(main.path, "".join(f"git config {key} 'touch {ran}'; " for key in keys) + "echo 2 >f")
    write(main.path, {".gitattributes": "* filter=x diff=x merge=x\n"})
    fork = main.fork()
    sh(fork.path, "echo 3 >f")
    assert merge(main, [fork]) == [] and b"+3" in main.patch().content
    assert not ran.exists()
    sh(main.path, "git status")
    assert ran.exists(), "git in that checkout does obey it"


def test_a_link_that_an_agent_left_does_not_redirect_a_merge(tmp_path):
    outside = write(tmp_path / "outside", {"f": "1\n"})
    main = check_out(starting_files_of(tmp_path / "home", {"d/f": "1\n"}))
    fork = main.fork()
    sh(fork.path, "echo 2 >d/f; echo new >d/g")
    sh(main.path, f"rm -r d; ln -s {outside} d")
    assert merge(main, [fork])
    assert contents(outside) == {"f": ("file", b"1\n")}


def test_a_fork_cannot_change_its_parent_or_the_starting_files(tmp_path):
    starting_files = starting_files_of(tmp_path, START)
    main = check_out(starting_files)
    sh(main.path, "echo parent >new")
    before = contents(main.path), contents(starting_files.files)
    fork = main.fork()
    sh(
        fork.path,
        "echo x >>b; echo x >>new; chmod +x a/b; rm -r a/c; git add -A; git commit -qm x; git gc -q",
    )
    assert (contents(main.path), contents(starting_files.files)) == before
    assert sh(main.path, "git rev-list --count HEAD") == "1\n"
    assert fork.patch().paths == ["a/b", "a/c/a", "b", "new"] and main.patch().paths == ["new"]


def test_a_copy_is_whole(tmp_path):
    source = write(tmp_path / "source", {f"{name}/{name}": name.encode(errors="replace") for name in ODD})
    sh(source, "ln -s A link; touch .hidden; chmod +x .hidden; mkdir ../target")
    assert copy_folder(source, tmp_path / "target") == ""
    assert contents(tmp_path / "target") == contents(source)


def test_edits_to_different_lines_of_one_file_merge(tmp_path):
    main = check_out(starting_files_of(tmp_path, {"f": "1\r\n2\r\n3\r\n4\r\n5\r\n"}))
    one, other = main.fork(), main.fork()
    sh(one.path, "sed -i s/1/one/ f; echo same >g")
    sh(other.path, "sed -i s/5/five/ f; echo same >g")
    assert merge(main, [one, other]) == []
    assert contents(main.path) == {"f": ("file", b"one\r\n2\r\n3\r\n4\r\nfive\r\n"), "g": ("file", b"same\n")}


CONFLICTS = pytest.mark.parametrize(
    ("first", "second"),
    [
        ("echo a >f", "echo b >f"),
        ("echo a >config", "echo b >config"),
        ("rm f", "echo b >f"),
        ("echo a >new", "mkdir new; echo b >new/x"),
        ("mkdir new; echo b >new/x", "echo a >new"),
        ("printf '\\0a' >f", "printf '\\0b' >f"),
        ("ln -s a new", "ln -s b new"),
        ("echo a >f", "rm f"),
        ("echo a >f", "rm f; mkdir f; echo b >f/x"),
    ],
)


@CONFLICTS
def test_a_merge_by_file_holds_back_only_a_conflict_of_any_kind_which_can_then_be_taken(
    tmp_path, first, second
):
    main = check_out(starting_files_of(tmp_path, {"f": "1\n"}))
    fork = main.fork()
    sh(main.path, first)
    sh(fork.path, f"{second}; echo fine >also; printf '\\0' >'z z'")
    ours, theirs = contents(main.path), contents(fork.path)

    result = merge_by_file(main, fork)
    fork.remove()
    assert result.merged == ["also", "z z"] and b"fine" not in result.diff
    assert contents(main.path) == ours | {name: theirs[name] for name in result.merged}
    assert take(main, result.unmerged, markers=False) == result.unmerged.paths
    assert contents(main.path) == theirs


def test_taking_a_file_keeps_the_lines_that_do_not_conflict_and_marks_only_text(tmp_path):
    main = check_out(starting_files_of(tmp_path, {"f": "1\n2\n3\n4\n5\n", "gone": "1\n"}))
    fork, other = main.fork(), main.fork()
    for checkout in (main, other):
        sh(checkout.path, "sed -i 's/1/ours/; s/5/five/' f; chmod +x f; echo 2 >gone; printf '\\0a' >binary")
    sh(fork.path, "sed -i s/1/theirs/ f; rm gone; printf '\\0b' >binary")
    unmerged = merge_by_file(main, fork).unmerged

    assert take(main, unmerged, markers=True) == ["f"]
    rest = "2\n3\n4\nfive\n"
    assert (
        sh(main.path, "test -x f && cat f")
        == f"<<<<<<< current\nours\n=======\ntheirs\n>>>>>>> incoming\n{rest}"
    )
    assert take(other, unmerged, markers=False) == ["binary", "f", "gone"]
    assert (other.path / "f").read_text() == f"theirs\n{rest}"


@CONFLICTS
def test_a_conflict_of_any_kind_changes_nothing(tmp_path, first, second):
    main = check_out(starting_files_of(tmp_path, {"f": "1\n"}))
    one, other = main.fork(), main.fork()
    sh(one.path, f"{first}; echo fine >also")
    sh(other.path, second)
    assert merge(main, [one, other])
    assert contents(main.path) == {"f": ("file", b"1\n")}
    assert merge(main, [one]) == [] and contents(main.path) == contents(one.path)


@pytest.mark.parametrize("in_its_place", ["ln -s core lib", "echo moved >lib"])
@pytest.mark.parametrize("leftover", ["a.o", "deep/a.o", "objects/a.o", "__pycache__/a.pyc"])
def test_a_folder_can_be_replaced_whatever_no_patch_holds_in_it(tmp_path, leftover, in_its_place):
    start = starting_files_of(tmp_path, {".gitignore": "*.o", "lib/a.c": "", "lib/deep/b.c": "", "z": "1"})
    main, graded = check_out(start), check_out(start)
    fork = main.fork()
    sh(fork.path, f"mv lib core; {in_its_place}; echo 2 >z")
    for checkout in (main, graded):
        write(checkout.path / "lib", {leftover: ""})

    assert merge(main, [fork]) == []
    graded.apply(main.patch().content)
    assert contents(graded.path) == contents(main.path) == contents(fork.path)


def test_a_patch_that_does_not_fit_clears_nothing_away(tmp_path):
    start = starting_files_of(tmp_path, {".gitignore": "*.o", "lib/a.c": "", "z": "1"})
    agents, other = check_out(start), check_out(start)
    sh(agents.path, "mv lib core; ln -s core lib; echo 2 >z")
    sh(other.path, "touch lib/a.o; echo 3 >z")
    before = contents(other.path)
    with pytest.raises(PatchRejected):
        other.apply(agents.patch().content)
    assert contents(other.path) == before


def test_a_merge_that_cannot_be_written_takes_no_file_away(tmp_path):
    program = f"""
        from harness.checkout.merging import merge
        main = check_out(starting_files_of(Path({str(tmp_path)!r}), {{"a": "1", "locked/b": "1", "z": "1"}}))
        fork = main.fork()
        sh(fork.path, "echo 2 | tee a locked/new z")
        sh(main.path, "chmod a-w locked")
        before = contents(main.path)
        print(merge(main, [fork]), contents(main.path) == before)
    """
    assert as_plain_user(program) == "['a', 'locked/new', 'z'] True"


@pytest.mark.parametrize("way", ["merge", "resume"])
def test_a_stale_build_product_is_still_stale_where_a_patch_has_brought_it(tmp_path, way):
    start = starting_files_of(tmp_path, {"Makefile": "z.o: a.c\n\tcat /bin/sh a.c >z.o\n", "a.c": "old"})
    main = check_out(start, for_agents=True)
    fork = main.fork()
    sh(fork.path, "make; echo fixed >a.c")
    if way == "merge":
        merge(main, [fork])
    else:
        main.move_to(fork.snapshot())
    assert sh(main.path, "make -s; tail -c 6 z.o") == "fixed\n"


def test_what_a_worker_built_is_older_than_what_another_changed_meanwhile(tmp_path):
    start = starting_files_of(tmp_path, {"Makefile": "a.o: a.c\n\tcat /bin/sh a.c >a.o\n", "a.c": "old"})
    main = check_out(start, for_agents=True)
    edits, builds = main.fork(), main.fork()
    sh(edits.path, "echo fixed >a.c")
    sh(builds.path, "make")
    for fork in (edits, builds):
        merge_by_file(main, fork)
    assert sh(main.path, "make -s; tail -c 6 a.o") == "fixed\n"


def test_a_library_that_a_worker_rebuilt_is_newer_than_what_its_supervisor_linked(tmp_path):
    start = starting_files_of(tmp_path, {"Makefile": "app: lib.a\n\tcp lib.a app\n", "lib.a": "!<arch>\nold"})
    main = check_out(start, for_agents=True)
    sh(main.path, "make")
    fork = main.fork()
    sh(fork.path, "echo fixed >>lib.a")
    merge(main, [fork])
    assert sh(main.path, "make -s; tail -c 6 app") == "fixed\n"


@pytest.mark.parametrize("bring_in", [lambda main, fork: merge(main, [fork]), merge_by_file])
def test_a_merge_keeps_a_folder_that_the_worker_emptied_and_not_one_that_it_removed(tmp_path, bring_in):
    main = check_out(starting_files_of(tmp_path, {"build/deep/app": "", "old/a": "", "f": ""}))
    fork = main.fork()
    sh(fork.path, "rm -r build/deep/app old")
    bring_in(main, fork)
    assert sh(main.path, "find * | sort").split() == ["build", "build/deep", "f"]


def test_what_git_cannot_hold_is_left_out_and_the_rest_is_kept(tmp_path):
    main = check_out(starting_files_of(tmp_path, {"f": "1\n"}))
    sh(main.path, "mkfifo pipe .gitattributes; mkdir .GIT; touch .GIT/x; ln -s f .gitmodules; echo 2 >f")
    fork = main.fork()
    sh(fork.path, "echo 3 >f")
    assert merge(main, [fork]) == [] and main.patch().paths == ["f"]


def test_files_that_an_agent_made_unreadable_are_still_in_its_patch_and_are_removed(tmp_path):
    program = f"""
        checkout = check_out(starting_files_of(Path({str(tmp_path)!r}), {{"f": "1"}}))
        sh(checkout.path, "mkdir d; echo 2 | tee f d/g; chmod 0 f d/g d")
        print(checkout.fork().changed(), checkout.patch().paths)
        sh(checkout.path, "chmod 0 d")
        checkout.remove()
        print(checkout.path.exists())
    """
    assert as_plain_user(program) == "[] ['d/g', 'f']\nFalse"


def test_a_file_of_any_size_is_left_out_if_new_and_refused_if_old_without_being_read(tmp_path):
    checkout = check_out(starting_files_of(tmp_path, {"f": ""}))
    sh(checkout.path, "truncate -s 1T core.dump; echo 1 >f")
    assert (checkout.patch().paths, checkout.patch().left_out) == (["f"], {"core.dump": "too_large"})
    sh(checkout.path, "mv core.dump f")
    with pytest.raises(PatchTooLarge, match=r"limit of 67,108,864 bytes at f"):
        checkout.patch()


def test_a_swollen_patch_is_refused_in_bounded_memory(tmp_path, monkeypatch):
    checkout = check_out(starting_files_of(tmp_path, {"data": random.Random(1).randbytes(2**22).hex()}))
    (checkout.path / "data").unlink()
    monkeypatch.setattr(checkout_module, "MAX_PATCH_BYTES", 2**18)
    tracemalloc.start()
    try:
        with pytest.raises(PatchTooLarge, match="limit of 262,144 bytes"):
            checkout.patch()
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_a_large_file_that_was_only_touched_is_no_change(tmp_path, monkeypatch):
    checkout = check_out(starting_files_of(tmp_path, {"large": "x" * 2000}))
    monkeypatch.setattr(checkout_module, "MAX_CHANGED_BYTES", 1000)
    sh(checkout.path, "touch large")
    assert checkout.changed() == []
    sh(checkout.path, "sed -i s/x/y/ large")
    with pytest.raises(PatchTooLarge):
        checkout.changed()


@pytest.mark.parametrize(
    ("script", "first_left_out"),
    [
        ("touch $(seq 30)", "1"),
        ("mkdir new/data; cd new/data; touch $(seq 30)", "new/data/"),
        ("mkdir many; cd many; touch file; mkdir $(seq 600)", "many/"),
        ("mkdir -p $(printf 'folder/%.0s' $(seq 400))", "folder/" * 286),
        ("for n in $(seq 15); do seq 500 >new/$n.dat; done", "new/1.dat"),
        ("seq 3000 >new/a.py; seq 3001 >new/b.py", "new/b.py"),
    ],
    ids=["files", "files in a folder", "folders", "depth", "a swarm's bytes", "two files' bytes"],
)
def test_what_is_past_a_limit_is_left_out_and_the_fix_is_kept(tmp_path, monkeypatch, script, first_left_out):
    checkout = check_out(starting_files_of(tmp_path, {"f": ""}))
    monkeypatch.setattr(checkout_module, "MAX_NEW_FILES", 20)
    monkeypatch.setattr(checkout_module, "MAX_PATCH_BYTES", 30_000)
    monkeypatch.setattr(scan, "MAX_WALKED_ENTRIES", 500)
    sh(checkout.path, f"echo 1 >f; mkdir new; seq 600 | tee fix.py new/fix.py; {script}")
    patch = checkout.patch()
    assert [path for path in patch.paths if path != "new/a.py"] == ["f", "fix.py", "new/fix.py"]
    assert min(patch.left_out.items()) == (first_left_out, "too_large")


@pytest.mark.parametrize(
    "rule",
    ["text eol=crlf", "eol=crlf", "text=auto", "ident", "filter=upper", "working-tree-encoding=UTF-16LE"],
)
def test_the_agents_git_gives_back_the_starting_bytes_whatever_the_attributes_say(tmp_path, rule):
    files = {"lf.txt": b"one $Id$\nto\n", "crlf.txt": b"one\r\ntwo\r\n"}
    attributes = {".gitattributes": f"*.txt {rule} diff=python merge=union\n"}
    checkout = check_out(starting_files_of(tmp_path, files | attributes))
    sh(checkout.path, "git config filter.upper.smudge 'tr a-z A-Z'; rm *.txt; git checkout -- .")
    assert checkout.changed() == []
    assert sh(checkout.path, "git add --renormalize .; git status --short") == ""
    assert sh(checkout.path, "git check-attr diff merge -- lf.txt").split()[2:6:3] == ["python", "union"]
