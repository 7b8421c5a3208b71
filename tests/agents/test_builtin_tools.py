"""What the built-in tools show is true, and what they show can be edited."""

import re

from harness.arms.solo import Solo
from harness.testing import Reply, bash, try_arm

NEW = {"tools_version": 2}


def use(calls, files=None, **budget):
    """Make these calls in one reply. Return their outputs and the run's result."""
    result = try_arm(Solo(), {"solo": [Reply(calls=calls)]}, files=files, model=NEW, budget=budget)
    return result.requests[1].results, result


def view(path, **arguments):
    return "view_file", {"path": path, **arguments}


def edit(path, old, new):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


def test_following_the_notices_shows_the_whole_file_exactly():
    lines = [f"{number} {'wörd ' * 12}" for number in range(400)]
    lines[250] = "é€x" * 9000
    seen = {}

    def reader(request):
        if request.step == 0:
            return Reply(calls=[view("a")])
        [output] = request.results
        assert len(output.encode()) < 16_300
        for number, text in re.findall(r"^(\d+)\t(.*)$", output, re.M):
            seen[int(number)] = seen.get(int(number), "") + text
        if "is cut here" not in output:
            assert seen[max(seen)] == lines[max(seen) - 1]
        place = {name: int(value) for name, value in re.findall(r"(start_\w+) = (\d+)", output)}
        return Reply(calls=[view("a", **place)]) if place else Reply("Done.")

    try_arm(Solo(), reader, files={"a": "\n".join(lines)}, model=NEW)
    assert list(seen.values()) == lines


def test_a_view_outside_the_file_says_so_and_shows_its_last_lines():
    calls = [view("a", start_line=100), view("empty"), view("a", start_line=3, end_line=2), view("binary")]
    (past, empty, backwards, binary), _ = use(calls, {"a": "x\ny\nz\n", "empty": "", "binary": "a\0"})
    assert past == "[there is no line 100: the file ends at line 3, as follows]\n1\tx\n2\ty\n3\tz"
    assert (empty, "comes before" in backwards, "NUL" in binary) == ("[the file is empty]", True, True)


def test_whatever_is_shown_works_as_old_text_and_the_other_bytes_stay():
    def editor(request):
        if request.step == 0:
            make = r"printf 'crlf\r\nform\ffeed\rcr\ncaf\351 old \\xe8\r\nend' > a"
            return Reply(calls=[*bash(make).calls, view("a")])
        if request.step == 1:
            shown = "\n".join(re.findall(r"^\d+\t(.*)$", request.results[1], re.M))
            return Reply(calls=[edit("a", shown, shown.replace("old", "new")), *bash("cat -v a").calls])
        return Reply("Done.")

    _, viewed, edited = try_arm(Solo(), editor, model=NEW).requests
    assert viewed.results[1].startswith(
        "1\tcrlf\n2\tform\ffeed\rcr\n3\tcaf\\xe9 old \\xe8\n4\tend\n[bytes that"
    )
    assert edited.results[1] == "crlf^M\nform^Lfeed^Mcr\ncafM-i new \\xe8^M\nend"


def test_an_edit_shows_its_region_or_else_where_to_look():
    code = "".join(f"def f{number}():\n    return {number}\n" for number in range(50))
    long = f"{'a' * 52_000}needle{'b' * 9000}\n"
    calls = [
        edit("code", "    return 20\n", "    return -20\n"),
        edit("code", "def f30():\n\treturn 30", ""),
        edit("code", "def f40( ):", ""),
        edit("code", "@@@@", ""),
        edit("like", "\na\n", ""),
        edit("crlf", "\ntwo", "\n2\n3"),
        edit("long", "needle", "thread"),
    ]
    files = {"code": code, "like": "a\r\na\r\na\r\n", "crlf": "one\r\ntwo\r\n", "long": long}
    (done, spaces, typo, absent, twice, _, within), result = use(calls, files)

    assert "41\tdef f20():\n42\t    return -20\n43\tdef f21():" in done and "f10" not in done
    assert "61\tdef f30():\n62\t    return 30" in spaces and "81\tdef f40():" in typo
    assert "does not occur" in absent and "nearest" not in absent
    assert "occurs 2 times in like, at lines 1, 2" in twice
    assert "athreadb" in within and "from column" in within and "is cut here" in within
    assert result.files["crlf"] == "one\r\n2\r\n3\r\n"
    assert result.files["code"] == code.replace("return 20", "return -20")


def test_bash_states_its_limit_and_grants_a_longer_one():
    calls = [
        ("bash", {"command": "sleep 600"}),
        ("bash", {"command": "sleep 0.3; echo ok", "timeout_seconds": 1e9}),
    ]
    (ended, granted), result = use(calls, command_seconds=0.1)
    assert "ended after 0.1 s" in result.requests[0].body["tools"][0]["function"]["description"]
    assert ("set timeout_seconds" in ended, granted) == (True, "ok\n")


def test_the_first_version_keeps_its_schemas():
    tools = [tool["function"] for tool in try_arm(Solo(), {}).requests[0].body["tools"]]
    assert [list(tool["parameters"]["properties"]) for tool in tools[:2]] == [
        ["command"],
        ["path", "start_line", "end_line"],
    ]
    assert tools[0]["description"].endswith("Not for interactive programs.")
