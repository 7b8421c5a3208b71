"""A mined prompt lists what the tests need from the fix, and nothing else."""

import pytest

import harness
from harness.suite.fairness import probe
from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.definitions import ANYHOW, new_definitions
from harness.suite.fairness.signatures import signature_choices
from harness.suite.fairness.source import ChangedFile, Source
from support.prompts import listed_in, mine_one

TEST = "python -S tests/check.py"
SHOP = """
import os

class Box:
    def size(self):
        return 0

class Cart(Box):
    def __init__(self, items):
        self.items = items
"""


def mined(folder, after, check, before=None, **options):
    files = {"shop/__init__.py": "", "shop/cart.py": SHOP, "tests/check.py": "", **(before or {})}
    return mine_one(folder, files, after | {"tests/check.py": check}, TEST, **options)


def test_names_are_listed_with_their_place_but_no_local_inherited_or_borrowed_one(tmp_path):
    added = """
        self.coupon = None

    def size(self):
        return len(self.items)

    def total(self, rounding, *, with_tax=False):
        subtotal = _add_up(self.items)
        return rounding(subtotal * (2 if with_tax else 1))

def _add_up(items):
    return sum(int(os.path.splitext(item.casefold())[0]) for item in items)

LIMIT = 3
"""
    check = """
import os
from shop.cart import Cart, LIMIT
def _add_up(): return 6
rounding = round
cart = Cart(["1.A".casefold(), os.path.splitext("2.b")[0]])
subtotal = cart.total(rounding, with_tax=True)
assert subtotal == _add_up() and cart.coupon is None and cart.size() < LIMIT
"""
    _, prompt = mined(tmp_path, {"shop/cart.py": SHOP + added}, check)
    assert listed_in(prompt) == {
        "Names in shop/cart.py": {"LIMIT"},
        "Names in `Cart` of shop/cart.py": {"coupon", "total"},
        "Names in `Cart.total()` of shop/cart.py": {"with_tax"},
    }


def test_a_new_module_and_a_new_export_are_listed_but_no_module_that_tests_never_import(tmp_path):
    after = {
        "shop/__init__.py": "from .cart import Cart\n",
        "shop/tax/__init__.py": "from shop.rates import HALF\nrate = HALF\n",
        "shop/rates.py": "HALF = 0.5\n",
    }
    check = "import shop.tax\nrates = [shop.tax.rate]\nassert shop.Cart(rates).items == [0.5]\n"
    _, prompt = mined(tmp_path, after, check)
    assert listed_in(prompt) == {
        "Names in shop/__init__.py": {"Cart"},
        "Names in shop/tax/__init__.py": {"rate"},
        "Files": {"shop/tax/__init__.py"},
    }


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_texts_are_listed_however_tests_match_them_but_none_that_could_be_reworded(tmp_path, line_end):
    old = 'def old():\n    return "Unknown item"\n'
    new = '''
import re

def old():
    return "Unknown item, so look again"

def check(name):
    """The name is reserved for the shop."""
    if re.fullmatch(r"[a-z]+ [a-z]+", name):
        raise ValueError("Two words are too many")
    if name.isdigit():
        raise ValueError("digits are forbidden")
    if not name:
        raise ValueError("Say something")
    if name == "é":
        raise ValueError("名前が不正です")
    raise ValueError(
        f"The name {name!r} is reserved "
        "for the shop.\\n"
    )

def summary():
    return {"item_count": 0, "unread": 1}

RECEIPT = """
    Thank you for coming
    Keep this slip
"""
'''
    check = r"""
import re
from shop import texts
def error(name):
    try:
        texts.check(name)
    except ValueError as problem:
        return str(problem)
assert re.search(r"name 'x' is .* the shop\.", error("x"))
assert "forbidden" in error("1") and error("a b") != "too many" and error("") and "不正" in error("é")
assert texts.summary()["item_count"] == 0 and "Keep this slip" in texts.RECEIPT
assert texts.old().startswith("Unknown item")
"""
    stubs = "check = summary = RECEIPT = None\n"
    before, after = ({"shop/texts.py": text.replace("\n", line_end).encode()} for text in (stubs + old, new))
    _, prompt = mined(tmp_path, after, check, before)
    assert listed_in(prompt) == {
        "Texts": {
            r"The name {name!r} is reserved for the shop.\n",
            "digits are forbidden",
            "名前が不正です",
            "item_count",
            "Keep this slip",
        }
    }
    assert harness.list_tasks(tmp_path / "suite")[0].flags == []


def test_a_text_in_a_template_that_a_file_of_expected_output_holds_is_listed(tmp_path):
    after = {
        "shop/page.html": "<h1>Your cart is empty</h1>\n<p>Come back again soon</p>\n",
        "tests/expected.out": "Your cart is empty\n",
    }
    check = "assert open('tests/expected.out').read().strip() in open('shop/page.html').read()\n"
    _, prompt = mined(tmp_path, after, check, {"shop/page.html": ""})
    assert listed_in(prompt) == {"Texts": {"Your cart is empty"}}


def constants(count):
    names = [f"PRICE_{number}" for number in range(count)]
    fix = {"shop/__init__.py": "".join(f"{name} = 1\n" for name in names)}
    return fix, f"from shop import {', '.join(names)}\n"


def test_what_the_runs_do_not_reach_is_listed_as_unchecked_and_flagged_until_edited(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "MAX_RUNS", 1)
    outcome, prompt = mined(tmp_path, *constants(2))
    checked, _, unchecked = prompt.partition("The tests may rely")
    assert "PRICE_0" in checked and "PRICE_1" in unchecked
    assert harness.list_tasks(tmp_path / "suite")[0].flags == ["unchecked names"]
    (tmp_path / "suite" / outcome.task / "prompt.md").write_text(checked)
    assert harness.list_tasks(tmp_path / "suite")[0].flags == []


def test_a_commit_whose_tests_need_too_many_names_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "MAX_RUNS", 1)
    outcome, _ = mined(tmp_path, *constants(31))
    assert outcome.task is None and "may need 31 new names" in outcome.reason


def test_a_completed_prompt_does_not_cost_a_second_calibration(tmp_path, monkeypatch):
    mined(tmp_path, *constants(1))
    monkeypatch.delattr("harness.grading.calibration.run_tests")
    assert harness.check_tasks(tmp_path / "suite")[0].calibration.status == "calibrated"


@pytest.mark.parametrize("likely", [0, 5, 20])
@pytest.mark.parametrize("needed", [set(), {7}, {0, 19}, set(range(20))])
@pytest.mark.parametrize("hangs_at", [None, 3])
async def test_the_runs_are_bounded_and_no_need_is_ever_lost(likely, needed, hangs_at):
    choices = [Choice(str(number), "", {}, likely=number < likely) for number in range(20)]
    runs = []

    async def notices(group):
        runs.append(group)
        return None if len(runs) == hangs_at else any(int(choice.spelling) in needed for choice in group)

    needs = await probe.find_needs(choices, notices)
    found, unchecked = ({int(choice.spelling) for choice in each} for each in (needs.needed, needs.unchecked))
    assert len(runs) <= (hangs_at or probe.MAX_RUNS)
    assert found <= needed <= found | unchecked
    assert not unchecked or len(runs) == (hangs_at or probe.MAX_RUNS)


@pytest.mark.parametrize(
    ("declaration", "names"),
    [
        ("const (\n\tOld Kind = iota\n\tA\n\t_\n\tB // or C\n)", "A B"),
        (
            'var (\n\tOld = 1\n\tA = errors.New("full :)")\n\tB = "// x"\n\tC = `\n)\nD`\n\tE int\n)',
            "A B C E",
        ),
        ("type (\n\tA struct {\n\t\tField int\n\t}\n\tB[T any] []T\n\tC = A\n)", "A B C"),
        ("const (\n\tA, B = 1, 2\n\t/* C\n\tD */\n\tE = Old |\n\t\tOther\n)", "A B E"),
        ("var (\n\tA = []Kind{\n\t\tOther,\n\t}\n\tB,\n\tC int\n)", "A B C"),
        ("var A, B = 1, 2\nconst (C = ')'; D = 2)", "A B C D"),
        ("func Old() {\n\tvar (\n\t\tlocal = 1\n\t)\n}", ""),
    ],
)
def test_each_new_name_of_a_go_declaration_is_a_candidate(declaration, names):
    old, new = (
        Source("shop.go", f"package shop\n{text}\n") for text in ("func Old() {}\nvar (Old = 1)", declaration)
    )
    found = new_definitions(ChangedFile(old, new, [(0, len(new.text))], is_new=False))
    assert {each.name for each in found if each.use == ANYHOW} == set(names.split())


def test_a_package_that_go_code_imports_is_not_listed_as_a_text(tmp_path):
    imports = 'import (\n\t"fmt"\n\t"math" // (1)\n\n\tbig "math/big"\n)\nimport . "sort"\n'
    after = {
        "shop.go": f'package shop\n{imports}var (\n\tstate = "sold"\n)\n',
        "shop_test.go": f'package shop\n{imports}var want = "sold"\n',
    }
    # As Go's compiler would, this fails if the path of a package is respelt.
    test = " && ".join(f"grep -qF '\"{text}\"' shop.go" for text in ("math", "math/big", "sort", "sold"))
    _, prompt = mine_one(tmp_path, {"shop.go": 'package shop\nimport "fmt"\n'}, after, test)
    assert listed_in(prompt) == {"Texts": {"sold"}}


def test_a_changed_go_signature_is_listed_if_the_tests_call_the_function(tmp_path):
    same = "package shop\nfunc (b Box) total() {}\n"
    before = same + "func (c *Cart) total(a interface{}) int {\n}\nfunc size(a int) {}\nfunc spare() {}\n"
    after = {
        "shop.go": same + "func (c *Cart) total(a interface{}, taxed bool) int {\n}\n"
        "func size(\n\ta int,\n) {}\nfunc spare(a int) {}\n",
        "shop_test.go": "package shop\nvar a, b = cart.total(1, true), size(1)\n",
    }
    test = "grep -q 'total(a.*bool' shop.go && grep -q 'size(' shop.go && grep -q 'spare(' shop.go"
    _, prompt = mine_one(tmp_path, {"shop.go": before}, after, test)
    assert listed_in(prompt) == {
        "Signatures in shop.go": {"func (c *Cart) total(a interface{}, taxed bool) int"}
    }


@pytest.mark.parametrize(
    ("before", "after", "listed"),
    [
        ("(a int) {", "(renamed int) {", None),
        ("(a int, b int) {", "(a, b int) {", None),
        ("(int, string) {", "(a int, b string) {", None),
        ("(chan int) {", "(c chan int) {", None),
        ("() error {", "() (closeErr error) {", None),
        ("() []int {", "() (all []int) {", None),
        ("() func(a int) error {", "() (f func(a int) error) {", None),
        ("(a interface{}) {", "(a any) {", None),
        ("(a int) int\nconst limit = 1", "(a int) int\nconst limit = 4096", None),
        ("(a int, b string) {", "(b string, a int) {", "(b string, a int)"),
        ("(a int) {", "(a ...int) {", "(a ...int)"),
        ("() []int {", "() [][]int {", "() [][]int"),
        ("() int {", "() (int, error) {", "() (int, error)"),
        ("(o struct{ A int }) {", "(o struct{ A int }, b bool) {", "(o struct{ A int }, b bool)"),
        ("[T interface{ ~int }](a T) {", "[T interface{ ~int }](a, b T) {", "[T interface{ ~int }](a, b T)"),
        ("() interface{ A() } {", "() interface{ B() } {", "() interface{ B() }"),
    ],
)
def test_a_go_signature_has_changed_only_if_a_caller_would_notice(before, after, listed):
    def changed(path, old, new):
        return ChangedFile(Source(path, old), Source(path, new), [(0, len(new))], is_new=False)

    old, new = (f"package shop\nfunc total{rest}\n}}\nvar own = total(0)\n" for rest in (before, after))
    commit = Commit([changed("shop.go", old, new)], [changed("shop_test.go", "", "var a = total(1)\n")])
    choices = list(signature_choices(commit))

    assert [choice.spelling for choice in choices] == ([f"func total{listed}"] if listed else [])
    for choice in choices:
        assert {start for start, _ in choice.spans["shop.go"]} == {new.index("total"), new.rindex("total")}


@pytest.mark.parametrize("tag", ['json:"paid_at"', 'json:"paid_at,omitempty"', 'db:"paid" json:"paid_at"'])
def test_a_key_in_a_go_struct_tag_is_listed_if_the_tests_need_it(tmp_path, tag):
    order = 'package shop\ntype Order struct {{\n\tID int `json:"id"`\n{}}}\n'
    after = {
        "shop.go": order.format(f'\tWhen int `{tag}`\n\tNote string `json:"note"`\n'),
        "shop_test.go": 'package shop\nvar want = `{"id":1,"paid_at":2}`\n',
    }
    _, prompt = mine_one(tmp_path, {"shop.go": order.format("")}, after, "grep -qF 'json:\"paid_at' shop.go")
    assert listed_in(prompt) == {"Texts": {"paid_at"}}
