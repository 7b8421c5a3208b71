"""What a mined prompt lists for JavaScript and TypeScript, whose tests Node runs."""

import json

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


def package(**keys):
    return json.dumps({"name": "@x/core", "type": "module", **keys})


@pytest.mark.parametrize("scripts", [{}, {"lint": "true"}], ids=["as written", "rewritten by grading"])
def test_entry_points_and_default_exports_are_listed_but_none_that_only_the_fix_uses(tmp_path, scripts):
    after = {
        "package.json": package(
            exports={"./slug": "./src/slug.js", "./unused": "./src/glue.js", "./parts/*": "./src/*.js"},
            imports={"#glue": "./src/glue.js", "#limits": "./src/most.js"},
            bin={"slugify": "./src/slug.js", "spare": "./src/slug.js"},
            scripts=scripts,
        ),
        "src/slug.js": 'import glue from "#glue";\nexport default function slug(a) { return a.join(glue); }\n',
        "src/glue.js": 'export default "-";\n',
        "src/most.js": "export const MOST = 2;\nexport default MOST;\n",
        "test/check.js": """
import assert from "node:assert";
import fs from "node:fs";
import slug from "@x/core/slug";
import { MOST } from "#limits";
assert.equal(slug(["a", MOST]), "a-2");
assert(JSON.parse(fs.readFileSync("package.json")).bin.slugify);
""",
    }

    _, prompt = mine_one(
        tmp_path, {"package.json": package(), "test/check.js": ""}, after, "node test/check.js"
    )

    assert listed_in(prompt) == {
        "Import paths in `exports` of package.json": {"@x/core/slug"},
        "Import paths in `imports` of package.json": {"#limits"},
        "Commands in `bin` of package.json": {"slugify"},
        "Modules with a default export": {"@x/core/slug"},
        "Names in src/most.js": {"MOST"},
    }


def test_a_default_export_is_listed_by_its_file_in_each_form_that_the_tests_import(tmp_path):
    after = {
        "one.mjs": "export const old = 0;\nexport default () => 1;\n",
        "two.mjs": "const second = 2;\nexport { second as default };\n",
        "three.cjs": "module.exports = () => 3;\n",
        "test/check.mjs": """
import assert from "node:assert";
import a from "../one.mjs";
import c from "../three.cjs";
const { default: b } = await import("../two.mjs");
assert.equal(a() + b + c(), 6);
""",
    }

    _, prompt = mine_one(tmp_path, dict.fromkeys(after, ""), after, "node test/check.mjs")

    assert listed_in(prompt) == {
        "Modules with a default export": {"one.mjs", "two.mjs"},
        "Modules whose `module.exports` is a function or a class": {"three.cjs"},
    }
