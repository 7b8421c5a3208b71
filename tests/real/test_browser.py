"""The page in real Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import harness
from harness.report.sentences import headline
from support.ledgers_by_hand import trial
from support.pages import MARKUP, PLACES, as_shown, hostile_table, hostile_trial, talk, viewing

pytestmark = pytest.mark.real

LEDGERS = sorted(path.parent for path in Path(__file__).parents[2].glob("ledgers/*/trial.jsonl"))
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
OPEN_ALL = "document.querySelectorAll('details').forEach(one => one.open = true)"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "Chromium is missing: run scripts/setup-real"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def demo_page(demo, tmp_path_factory):
    return written(demo, tmp_path_factory.mktemp("demo-page"))


@contextmanager
def opened(browser, address, **settings):
    """Fails on anything in the console, and on a request to anywhere but `address` or below it."""
    complaints = []
    with browser.new_context(**{"viewport": DESK} | settings) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.on("request", lambda request: request.url.startswith(address) or complaints.append(request.url))
        page.goto(address)
        yield page
    assert complaints == []


def written(folder, tmp_path):
    harness.write_page(folder, tmp_path / "page.html")
    return (tmp_path / "page.html").as_uri()


def assert_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def assert_whole(browser, folder, address):
    report = harness.load_report(folder)
    with opened(browser, address) as page:
        assert page.locator("h1").text_content() == headline(report, report.comparisons[0])
        expect(page.locator(".gauge svg").first).to_be_in_viewport()
        assert page.locator(".cell .grade:not(.not-run, .unfinished)").count() == len(report.runs)
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(one => one.id)")
        assert len(ids) == len(set(ids))
        page.evaluate(OPEN_ALL)
        assert_fits_a_phone(page)


def test_the_demos_page_is_whole_with_no_error_and_no_request(browser, demo, demo_page):
    assert_whole(browser, demo, demo_page)


@pytest.mark.parametrize("folder", LEDGERS, ids=lambda folder: folder.name)
def test_a_committed_ledgers_page_is_whole_with_no_error_and_no_request(browser, folder, tmp_path):
    assert_whole(browser, folder, written(folder, tmp_path))


def test_a_lost_pairs_task_briefs_and_tests_stand_side_by_side_and_stack_on_a_phone(browser, tmp_path):
    with opened(browser, written(Path(__file__).parents[1] / "analysis/natural", tmp_path)) as page:
        page.evaluate(OPEN_ALL)
        columns = page.locator(".lost:has(mark)").first.locator(".columns > div").all()

        assert len(columns) == 3 and len({column.bounding_box()["y"] for column in columns}) == 1
        assert_fits_a_phone(page)
        assert len({column.bounding_box()["x"] for column in columns}) == 1


def test_a_transcript_opens_by_keyboard_without_javascript(browser, demo_page):
    with opened(browser, demo_page, java_script_enabled=False) as page:
        for key in ("Tab", "Enter", "Tab", "Tab", "Enter", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)  # the link to the pairs; their first group, first pair, task and agent

        expect(page.locator(".pair[open] .timeline")).to_have_count(2)
        expect(page.locator(".pair[open] .agent-log[open] .reply").first).to_be_visible()


def test_dark_is_dark_on_screen_and_print_is_on_white_with_the_methods_open(browser, demo_page):
    paper = "getComputedStyle(document.documentElement).backgroundColor.match(/\\d+/g).map(Number)"
    with opened(browser, demo_page, color_scheme="dark") as page:
        assert max(page.evaluate(paper)) < 40
        page.emulate_media(media="print")
        assert page.evaluate(paper) == [255, 255, 255]
        assert "Exact sign test" in page.locator("#details").inner_text()


def test_hostile_text_stays_text_in_the_file_and_in_view(browser, tmp_path):
    folder = hostile_trial(tmp_path / "out")
    with viewing(folder) as served:
        for address in (written(folder, tmp_path), served):
            with opened(browser, address) as page:
                page.locator(".pair > summary").click()
                expect(page.locator(".patch")).to_be_visible()
                page.evaluate(OPEN_ALL)
                text = page.locator("main").inner_text()
                assert [place for place in PLACES.split() if as_shown(place) not in text] == []
                assert page.locator("main :is(img, script, style)").count() == 0
                assert_fits_a_phone(page)


def test_hostile_cells_of_a_table_stay_text(browser, tmp_path):
    with opened(browser, written(hostile_table(tmp_path / "table"), tmp_path)) as page:
        text = page.locator("main").inner_text().lower()
        for place in ("task", "arm", "outcome", "name", "credit"):
            assert f"{place}:{MARKUP}" in text
        assert page.locator("img, script").count() == 0 and MARKUP in page.title()


def test_the_policy_would_stop_markup_that_got_through(browser, tmp_path):
    file = tmp_path / "page.html"
    harness.write_page(LEDGERS[0], file)
    file.write_text(file.read_text().replace("<main", "<script>document.title = 'ran'</script><main"))

    with (
        pytest.raises(AssertionError, match="Content Security Policy"),
        opened(browser, file.as_uri()) as page,
    ):
        title = page.title()
    assert title != "ran"


def test_view_follows_a_trial_without_losing_the_readers_place(browser, tmp_path):
    with trial(out := tmp_path / "out", 60) as made:
        made.pairs([(True, True)] * 10, start=10)
        made.run("t9", "solo", False, talk("solo", 30))
        with viewing(out) as address, opened(browser, address) as page:
            pair = page.locator(".pair", has_text="t9")
            pair.locator("> summary").click()
            pair.locator(".agent-log > summary").click()
            step = pair.locator(".tool summary").nth(20)
            step.click()
            top = step.bounding_box()["y"]

            made.run("t9", "team", False, talk("team", 3))  # so the pair moves to another group
            made.pairs([(True, False)] * 35, start=20)  # and these come in above it
            expect(page.locator(".pair")).to_have_count(46)
            expect(pair.locator(".timeline")).to_have_count(2)

            assert step.bounding_box()["y"] == pytest.approx(top, abs=2)
            expect(step).to_be_focused()
            expect(pair.locator(".output").nth(20)).to_be_visible()
