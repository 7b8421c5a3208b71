"""The reader of diffs, checked against what git itself says of the same patches."""

import os
import subprocess

import pytest

from harness.checkout.patch import parse_patch
from support.histories import commit, git
from support.trials import write

NAMES = ["plain", "a b", "x b/y", 'q"\\', "new\nline", "tab\t", "é", "\udce9"]
CHANGES = {
    "edit": (b"same\nold\n", b"same\nnew\nmore\n"),
    "crlf": (b"same\r\nold\r\n", b"same\r\nnew\rline\r\n"),
    "latin-1": (b"caf\xe9\n", b"th\xe9\n"),
    "no last newline": (b"old", b"new"),
    "looks like a header": (b"-- a/x\n", b"++ b/x\n@@ -1 +1 @@\ndiff --git a/x b/x\n"),
    "two hunks": (b"a\n" + b"-\n" * 20 + b"b\n", b"c\n" + b"-\n" * 20 + b"d\n"),
    "binary": (b"\0old", b"\0new"),
    "added": (None, b"new\n"),
    "added empty": (None, b""),
    "deleted": (b"old\n", None),
    "deleted binary": (b"\0old", None),
}


def output_of(folder, *argv, stdin=b""):
    return subprocess.run(argv, cwd=folder, input=stdin, capture_output=True).stdout


def assert_read_as_git_does(folder, patch):
    expected = []
    for row in output_of(folder, "git", "apply", "--numstat", "-z", stdin=patch).split(b"\0")[:-1]:
        added, removed, path = row.split(b"\t", 2)
        expected.append((os.fsdecode(path), int(added.replace(b"-", b"0")), int(removed.replace(b"-", b"0"))))
    assert expected
    assert [(file.path, len(file.added), len(file.removed)) for file in parse_patch(patch)] == expected


def patch_between(repo, before, after, *flags):
    commit(repo, "Before", before | {"untouched": ""})
    for name in before:
        (repo / name).unlink()
    commit(repo, "After", after)
    return output_of(repo, "git", "diff-tree", "-r", "-p", "--binary", *flags, "HEAD~", "HEAD")


@pytest.mark.parametrize("change", CHANGES)
def test_paths_and_line_counts_are_gits_and_no_byte_is_lost(tmp_path, change):
    old, new = CHANGES[change]
    before = {} if old is None else dict.fromkeys(NAMES, old)
    after = {} if new is None else dict.fromkeys(NAMES, new)
    patch = patch_between(tmp_path, before, after)
    assert_read_as_git_does(tmp_path, patch)
    files = parse_patch(patch)
    assert {file.deleted for file in files} == {new is None}
    assert b"".join(file.header + b"".join(hunk.raw for hunk in file.hunks) for file in files) == patch


def test_a_renamed_file_has_its_new_path(tmp_path):
    patch = patch_between(tmp_path, {"old": "text\n"}, {"dir/é new": "text\n"}, "-M")
    assert b"rename to" in patch
    assert_read_as_git_does(tmp_path, patch)


def test_lines_lose_their_sign_and_keep_their_carriage_return(tmp_path):
    (file,) = parse_patch(patch_between(tmp_path, {"f": b"same\r\nold\r\n"}, {"f": b"same\r\ncaf\xe9"}))
    assert file.context == ["same\r"]
    assert file.removed == ["old\r"]
    assert file.added == ["caf\ufffd"]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_plain_diff_with_timestamps_is_read(tmp_path, line_end):
    write(tmp_path / "a", {"one": "-- comment\n", "dir/two": "old\n"})
    write(tmp_path / "b", {"one": "++ more\n", "dir/two": "new\n"})
    patch = output_of(tmp_path, "diff", "-ru", "a", "b").replace(b"\n", line_end)
    assert_read_as_git_does(tmp_path, patch)


def test_the_message_and_signature_of_a_mailed_patch_are_not_changes(tmp_path):
    commit(tmp_path, "Before", {"f": "old\n"})
    commit(tmp_path, "After\n\n- a list\n+ of points", {"f": "new\n"})
    assert_read_as_git_does(tmp_path, git(tmp_path, "format-patch", "-1", "--stdout").encode())


def test_a_patch_cut_short_anywhere_is_read_without_an_error(tmp_path):
    patch = patch_between(tmp_path, {"é": "old\n"}, {"é": "new\n"})
    for length in range(len(patch)):
        assert len(parse_patch(patch[:length])) <= 1
