"""The page in real Chromium."""

import math
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from io import BytesIO
from itertools import permutations
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

import harness
from harness.config.protocol import Calibration, FrozenTask
from harness.ledger import run_events as events
from harness.ledger.trial_events import Graded
from harness.ledger.writer import is_being_written
from harness.report.outline import outline
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from support.ledgers_by_hand import imported, trial
from support.pages import MARKUP, PLACES, as_shown, hostile_table, hostile_trial, six_arms, talk, viewing
from support.trials import FIX, PAIRTRIAL, make_trial, pairtrial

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
def opened(browser, address, expected=None, **settings):
    """Fails on anything in the console but what is `expected`, and on a request outside `address`."""
    complaints = []
    with browser.new_context(**{"viewport": DESK} | settings) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.on("request", lambda request: request.url.startswith(address) or complaints.append(request.url))
        page.goto(address)
        yield page
    assert [each for each in complaints if not (expected and expected in each)] == []


def written(folder, tmp_path):
    harness.write_page(folder, tmp_path / "page.html")
    return (tmp_path / "page.html").as_uri()


def assert_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.locator(".wide").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def assert_whole(browser, folder, address):
    report = harness.load_report(folder)
    with opened(browser, address) as page:
        assert page.locator("h1").text_content() == outline(report).headlines[0].sentence
        expect(page.locator(".results tbody tr").last).to_be_in_viewport()
        assert page.locator(".cell .grade:not(.not-run, .stopped-early, .unfinished)").count() == len(
            report.runs
        )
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


@pytest.mark.parametrize("resolved", [(28, 30, 25), (0, 0), (0,) * 12], ids=str)
def test_each_number_of_a_plot_is_on_its_own_dot_or_joined_to_it_and_covers_no_other(
    browser, tmp_path, resolved
):
    rows = [
        {"task": f"t{task}", "arm": f"a{arm}", "resolved": task < wins, "tokens": 5000 + 100 * (arm % 3)}
        for arm, wins in enumerate(resolved)
        for task in range(max(resolved) + 20)
    ]
    measure = """(plot) => {
        const middle = (shape) => {
            const {x, y, width, height} = shape.getBoundingClientRect();
            return [x + width / 2, y + height / 2];
        };
        return [...plot.querySelectorAll(".marker")].map((marker) => ({
            arm: marker.querySelector("title").textContent,
            key: marker.querySelector("text").textContent,
            dot: middle(marker.querySelector("circle")),
            number: middle(marker.querySelector(".number")),
            joined: marker.querySelector("line") !== null,
        }));
    }"""
    with opened(browser, written(imported(tmp_path / "out", rows), tmp_path)) as page:
        plot = page.locator(".plot").first
        for size in (DESK, PHONE):
            page.set_viewport_size(size)
            markers, box = plot.evaluate(measure), plot.bounding_box()
            key = [line.split()[:2] for line in plot.locator(".numbered li").all_inner_texts()]

            assert key == [[each["key"], each["arm"]] for each in markers] and len(key) == len(resolved)
            for each in markers:
                assert each["joined"] or each["dot"] == each["number"]
                assert 0 < each["number"][0] - box["x"] < box["width"] and each["number"][1] > box["y"]
            for one, other in permutations(markers, 2):
                assert min(math.dist(one["number"], other[part]) for part in ("dot", "number")) > 19
                if resolved[int(one["arm"][1:])] > resolved[int(other["arm"][1:])]:
                    assert one["dot"][1] < other["dot"][1]


def test_300_pairs_of_six_arms_can_be_filtered_and_keep_their_names_on_a_phone_and_in_print(
    browser, tmp_path
):
    with opened(browser, written(six_arms(tmp_path / "out", 300), tmp_path)) as page:

        def shown():
            names = page.locator(".pair:visible").evaluate_all("all => all.map(one => one.dataset.task)")
            assert page.locator("output").inner_text() == f"{len(names)} of 300 match."
            return sorted(int(name.split("-")[1]) for name in names)

        sheets = [sheet.extract_text() for sheet in PdfReader(BytesIO(page.pdf())).pages]
        with_pairs = [sheet for sheet in sheets if re.search(r"(django|Sympy|click)-\d+ 1,000", sheet)]
        assert len(with_pairs) > 2 and all("a0 a1 a2 a3 a4 a5" in sheet for sheet in with_pairs)

        page.get_by_label("Task", exact=True).fill("sYMPY")
        assert shown() == list(range(1, 300, 3))  # some of them were in closed groups
        page.get_by_label("Arm that lost").select_option("a4")
        assert shown() == [n for n in range(1, 300, 3) if n % 10 >= 7]
        page.get_by_label("Cause").select_option(label="met max_steps")
        assert shown() == [n for n in range(1, 300, 3) if n % 10 in (7, 9)]

        assert_fits_a_phone(page)
        page.locator(".pair:visible").last.scroll_into_view_if_needed()
        marks = page.locator(".pair:visible").last.locator("> summary .grade").all()
        for name, mark in zip(page.locator(".heading .arm").all(), marks, strict=True):
            expect(name).to_be_in_viewport(ratio=1)
            assert name.bounding_box()["x"] == pytest.approx(mark.bounding_box()["x"], abs=4)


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


def test_a_row_that_is_only_looked_at_keeps_its_place_as_it_moves_into_a_closed_group(browser, tmp_path):
    with trial(out := tmp_path / "out", 64) as made:
        made.pairs([(..., ...)] * 64)
        with viewing(out) as address, opened(browser, address) as page:
            page.locator(".group > summary").focus()  # this group will be gone
            page.locator(".pair").nth(30).evaluate("row => row.scrollIntoView()")
            row = page.locator("#" + page.evaluate("document.elementFromPoint(600, 161).closest('.pair').id"))
            top = row.bounding_box()["y"]

            for task in (f"t{n}" for n in range(64)):
                made.append(Graded(task=task, arm="solo", repeat=1, resolved=True, score=1))
                made.append(Graded(task=task, arm="team", repeat=1, resolved=task != "t0", score=1))
            expect(page.locator(".group > summary")).to_contain_text(
                ["The arms differ", "Resolved by all 63"]
            )

            expect(row).to_be_visible()
            assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
            expect(page.locator(".pair > summary:focus")).to_have_count(1)


def test_a_filter_holds_while_the_trial_goes_on(browser, tmp_path):
    with trial(out := tmp_path / "out", 60) as made:
        made.pairs([(True, True)] * 44)
        made.run("t50", "team", False, outcome="step_limit")
        with viewing(out) as address, opened(browser, address) as page:
            page.get_by_label("Cause").select_option("step_limit")
            page.get_by_label("Task", exact=True).fill("t5")
            made.run("t51", "team", False)  # a cause that the list gains above the chosen one
            made.run("t52", "solo", False, outcome="step_limit")
            made.run("t49", "solo", False, outcome="step_limit")

            expect(page.locator("output")).to_have_text("2 of 48 match.")
            expect(page.locator(".pair:visible .task")).to_have_text(["t50", "t52"])
            expect(page.get_by_label("Task", exact=True)).to_be_focused()


def test_a_pair_opened_while_view_is_down_loads_once_it_is_back(browser, tmp_path):
    with trial(out := tmp_path / "out", 1) as made:
        made.pairs([(True, False)])
    with ExitStack() as first:
        address = first.enter_context(viewing(out))
        port = str(urlsplit(address).port)
        with opened(browser, address, expected="net::ERR_CONNECTION") as page:
            page.wait_for_event("response")  # the page has asked once, so it knows that nothing has changed
            first.close()
            page.locator(".pair > summary").click()
            expect(page.locator("#trouble")).to_contain_text(f"--port {port}")

            with viewing(out, "--port", port):
                expect(page.locator(".pair article")).to_have_count(2)
                expect(page.locator("#trouble")).to_be_empty()


def test_a_live_trial_keeps_the_readers_place_and_focus_through_a_kill_a_resume_and_grading(
    browser, tmp_path
):
    hanging = {"t4/b/6"}

    def script(request):
        if request.step == 0:
            return bash("true" if request.run.startswith("t1/b") else FIX)
        return Reply("Done.", seconds=600 if request.run in hanging else 0)

    out = tmp_path / "out"
    arms = '[arms.a]\npolicy = "solo"\n[arms.b]\npolicy = "solo"\n'
    with Simulator(script) as server, ExitStack() as stack:
        file = make_trial(tmp_path, server.url, tasks=4, arms=arms, claim="", top="repeats = 11")
        command = [PAIRTRIAL, "run", file, "--out", out]
        run = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(run.kill)
        while not is_being_written(out):
            assert run.poll() is None
            time.sleep(0.02)
        page = stack.enter_context(opened(browser, stack.enter_context(viewing(out))))
        expect(page.locator(".pair")).to_have_count(44)
        pair = page.locator(".pair", has_text="t4 #6")
        pair.locator("> summary").click()
        log = pair.locator("article").last.locator(".agent-log").first
        log.locator("> summary").click()
        step = log.locator(".tool summary")
        step.click()
        expect(log.locator(".tool + .pending")).to_contain_text("waiting for the model")
        top = step.bounding_box()["y"]

        def assert_in_place():
            expect(step).to_be_focused()
            expect(log.locator(".output")).to_be_visible()
            assert step.bounding_box()["y"] == pytest.approx(top, abs=2) and page.evaluate("scrollY") > 1000

        run.kill()
        expect(page.locator("#stopped")).to_be_in_viewport()
        expect(log.locator(".fault")).to_contain_text("no reply is recorded")
        assert_in_place()

        hanging.clear()
        assert pairtrial(*command[1:]).returncode == 0
        expect(page.locator(".group > summary")).to_contain_text(["The arms differ 11", "Resolved by all 33"])
        expect(pair.locator("article .grade")).to_have_text(["resolved"] * 2)
        expect(page.locator("#stopped")).to_have_count(0)
        assert_in_place()


def test_a_hebrew_sentence_with_an_english_word_reads_from_the_right(browser, tmp_path):
    sentence = "תקן parse עכשיו"
    lefts = """(element, words) => {
        const walk = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        while (!walk.nextNode().data.includes(words[0]));
        return words.map((word) => {
            const range = new Range(), at = walk.currentNode.data.indexOf(word);
            range.setStart(walk.currentNode, at);
            range.setEnd(walk.currentNode, at + word.length);
            return range.getBoundingClientRect().left;
        });
    }"""
    lines = [
        *talk("lead", 1),
        events.AgentStarted(agent="lead/aide", role="aide", parent="lead"),
        events.Asked(agent="lead/aide", text=sentence),
        events.ToolUsed(
            agent="lead/aide", call_id="1", tool="bash", output=f"English\n{sentence}", seconds=1
        ),
    ]
    ending = events.RunEnded(outcome="delivered", wall_seconds=1, patch=f"+{sentence}\n".encode())
    task = FrozenTask(id="t0", prompt=sentence, calibration=Calibration(status="calibrated"))
    with trial(out := tmp_path / "out", [task]) as made:
        made.run("t0", "solo", False, lines, ending=ending, failed=["t"], messages={"t": sentence})

    with opened(browser, written(out, tmp_path)) as page:
        page.locator(".pair").evaluate("pair => pair.open = true")
        for places in (
            [".prompt .gist", ".brief"],
            [".prompt pre", ".asked pre", ".tool .output", ".failed-tests pre", ".added"],
        ):
            for place in places:
                found = page.locator(place, has_text=sentence).evaluate(lefts, sentence.split())
                assert found[0] > found[1] > found[2], place
            page.evaluate(OPEN_ALL)
