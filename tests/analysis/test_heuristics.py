"""The expected values are model-labelled."""

import pytest

from harness.analysis.mechanism.heuristics import claims_success, identifiers_in, is_test


@pytest.mark.parametrize(
    ("prompt", "names"),
    [
        ("In `jobs/retry.py`, add `again(action, n)`. It returns `None`.", "jobs retry again action"),
        ("Make parse_line and HttpClient call close() in cli.py.", "parse_line HttpClient close cli"),
        ("It fails:\n```\nno such key in load_all\n```\nSee https://example.com/some_page", "load_all"),
        ("Make the _page_ load faster, for 1_000 users.", ""),
        ("Rename `größe`.", "größe"),
    ],
)
def test_identifiers_are_the_names_that_are_quoted_or_look_like_code(prompt, names):
    assert identifiers_in(prompt) == set(names.split())


@pytest.mark.parametrize(
    "answer",
    [
        "Done.",
        "All 12 tests pass.",
        "12 passed, 0 failed",
        "I fixed the failing test.",
        "Implemented it: an empty list no longer raises an error.",
    ],
)
def test_an_answer_that_says_the_work_is_done_claims_success(answer):
    assert claims_success(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Here is what I found.",
        "I made the change, but tests fail.",
        "Done, though 2 tests are still failing.",
        "10 passed, 10 failed",
        "The tests don\N{RIGHT SINGLE QUOTATION MARK}t pass.",
        "This is not yet fixed.",
        "I finished part one and couldn't do part two.",
        "Part one is done.\nFAILED",
    ],
)
def test_an_answer_that_admits_a_failure_or_says_nothing_does_not(answer):
    assert not claims_success(answer)


def test_tests_are_told_by_the_names_that_languages_give_them():
    tests = ["test_a.py", "pkg/tests/a.py", "a_test.go", "ui/a.spec.ts", "src/CartTest.java", "app/tests.py"]
    others = ["contest.py", "latest/a.py", "tests/conftest.py", "tests/unit/__init__.py", "testing.py"]

    assert list(filter(is_test, tests + others)) == tests
