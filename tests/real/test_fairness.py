"""What a mined prompt lists for JavaScript and TypeScript, whose tests Node runs."""

import pytest

from support.prompts import listed_in, mine_one

pytestmark = pytest.mark.real

OLD = "export function keep(items) {\n  return items;\n}\n"
NEW = """
import { basename } from "node:path";

export function keep(items) {
  return items;
}

export function filterAll(items, predicate, { strict = false } = {}) {
  const result = items.filter((item) => predicate(basename(item)));
  if (typeof items === "string") throw new TypeError("Give a list");
  if (strict && !result.length) {
    throw new Error(`Nothing in ${items.length} items ` + "is wanted");
  }
  return { kept: result };
}
"""
CHECK = """
import assert from "node:assert";
import { basename } from "node:path";
import { filterAll } from "../src/built.mjs";
const predicate = (key) => key !== basename("bar");
const result = filterAll(["foo", "bar"], predicate);
assert.deepEqual(result.kept, ["foo"]);
assert.equal(result.kept.length, 1);
assert.throws(() => filterAll(["bar"], predicate, { strict: true }), /in 1 items is wanted/);
assert.throws(() => filterAll("string", predicate), TypeError);
"""


@pytest.mark.parametrize("suffix", ["mjs", "ts"])
def test_exports_options_and_messages_are_listed_but_no_parameter_or_local(tmp_path, suffix):
    # The TypeScript is run as JavaScript, which any version of Node can do, so its types are taken out first.
    typed = (
        NEW.replace("(items, predicate,", "(items: string[], predicate: Function,") if suffix == "ts" else NEW
    )
    source = f"src/list.{suffix}"
    test = f"sed 's/: string..//; s/: Function//' {source} >src/built.mjs && node test/check.mjs"
    before = {source: OLD, "test/check.mjs": ""}
    after = {source: typed, "test/check.mjs": CHECK}

    _, prompt = mine_one(tmp_path, before, after, test)

    assert listed_in(prompt) == {
        f"Names in {source}": {"filterAll", "kept", "strict"},
        "Texts": {"Nothing in ${items.length} items is wanted"},
    }
