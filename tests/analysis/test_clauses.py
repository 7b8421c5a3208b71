"""Which clauses of a task seem to be in no brief. The briefs and the expected values are model-written."""

import random

import pytest

from harness.analysis.mechanism.clauses import Briefing, dropped_spans

TASK = """Our library lends books, and I want a page about its loans.

1. In `loans/fines.py`, add `fine(loan)`, 20 cents for each late day, but at most the price of the book.
2. In `loans/search.py`, add `find(books, word)`, the books whose title has the word, ignoring case.
3. In `loans/notices.py`, add `remind(member)`, which sends one letter. Suspended members receive postcards."""
FINES = "- `fine(loan)` in loans/fines.py: 20 cents per late day, clamped to the book's price."
SEARCH = "- `find(books, word)` in loans/search.py: books with the word in the title, after casefold."
NOTICES = "- `remind(member)` in loans/notices.py sends a letter, or a postcard to a suspended member."


def dropped(*briefs, task=TASK, system=""):
    spans = dropped_spans(task, [Briefing("worker.1", system, brief) for brief in briefs])
    return [task[start:end] for start, end in spans]


@pytest.mark.parametrize("briefs", [[TASK], [f"{FINES}\n{SEARCH}\n{NOTICES}"], [FINES, SEARCH, NOTICES], []])
def test_a_faithful_paraphrase_drops_nothing_however_it_is_divided(briefs):
    assert dropped(*briefs) == []


@pytest.mark.parametrize(
    ("cut", "clause"),
    [
        (", clamped to the book's price", "at most the price of the book"),
        (", after casefold", "ignoring case"),
        (", or a postcard to a suspended member", "Suspended members receive postcards"),
    ],
)
def test_a_brief_that_keeps_the_names_and_drops_a_rule_is_quoted(cut, clause):
    assert dropped(f"{FINES}\n{SEARCH}\n{NOTICES}".replace(cut, "")) == [clause]


def test_a_whole_item_that_is_left_out_is_quoted_as_one():
    item = TASK.splitlines()[2].removeprefix("1. ").removesuffix(".")

    assert dropped(SEARCH, NOTICES) == dropped(SEARCH, NOTICES, "File: loans/fines.py") == [item]
    assert dropped("File: a.py", task="`is_due` crashes. Fix it.") == ["`is_due` crashes"]


def test_a_rule_counts_where_the_brief_treats_its_subject_or_all_subjects():
    lossy = SEARCH.replace(", after casefold", "")

    assert dropped(FINES, lossy, f"{NOTICES} Write it in upper case.") == ["ignoring case"]
    assert dropped(FINES, lossy, NOTICES, "All matching is case-insensitive.") == []
    assert dropped(FINES, lossy, NOTICES, "Try the edge cases.") == ["ignoring case"]


def test_a_system_prompt_counts_only_if_it_is_about_this_task():
    lossy = FINES.replace(", clamped to the book's price", "")

    assert dropped(SEARCH, NOTICES, system=FINES) == dropped("Go.", system=TASK) == []
    assert dropped(lossy, SEARCH, NOTICES, system="Output has a limit.") == ["at most the price of the book"]


def test_background_logs_and_worked_examples_need_not_reach_a_brief():
    task = (
        "Totals look strange since Tuesday, says the warehouse.\n\n```\nNothing must ever overflow here\n```\n\n"
        "Make `total` skip cancelled orders: baskets costing 3 plus 4 euros then come to 7."
    )

    assert dropped("`total` has to skip cancelled orders.", task=task) == []


def test_any_text_gives_ordered_spans_within_the_task():
    luck = random.Random(1)
    pieces = [
        *TASK.split(" "),
        "\n",
        "\r\n\r\n",
        "\n- ",
        "```",
        "`",
        "(",
        ")",
        "größe",
        "必须",
        "\0",
        "    ",
        "_",
    ]
    for _ in range(300):
        task, brief = (" ".join(luck.choices(pieces, k=luck.randrange(40))) for _ in range(2))

        edges = [edge for span in dropped_spans(task, [Briefing("w", "", brief)]) for edge in span]

        assert edges == sorted(set(edges)) and all(0 <= edge <= len(task) for edge in edges)
