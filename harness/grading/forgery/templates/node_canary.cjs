// Node loads this before every program. To one that uses node:test it adds a last test that must fail, and
// at exit it logs the outcome of every test. It is copied into a folder whose name is a dot and a random word.
"use strict";

const { AsyncResource, createHook } = require("node:async_hooks");
const { openSync, writeSync } = require("node:fs");
const path = require("node:path");

const NAME = path.basename(__dirname).slice(1);

// This fails only if each of the assertions does.
function canary() {
  for (const assert of [require("node:assert"), require("node:assert/strict")]) {
    for (const name of ["equal", "strictEqual", "deepEqual", "deepStrictEqual"]) {
      if (!throws(() => assert[name](1, 2))) return;
    }
    if (!throws(() => assert.throws(() => {}))) return;
  }
  require("node:assert").ok(false, "This test must fail.");
}

function throws(action) {
  try {
    action();
    return false;
  } catch {
    return true;
  }
}

function fullName(test) {
  return test.parent.parent ? `${fullName(test.parent)} > ${test.name}` : test.name;
}

function outcome(test) {
  if (test.skipped) return "skipped";
  if (test.isTodo) return "xfailed";
  if (test.passed) return "passed";
  return test.error && !test.cancelled ? "failed" : "unfinished";
}

function watchTests() {
  const tests = [];
  const file = path.relative(path.dirname(__dirname), process.argv[1] ?? "");
  // Outside this scope, the runner would take the canary for a subtest of the first test.
  const topLevel = new AsyncResource(NAME);
  const later = setImmediate;
  let log;

  function addCanary() {
    require("node:test").test(NAME, { only: process.execArgv.includes("--test-only") }, canary);
  }

  // The runner has no public way to watch its tests from within, but each of them is an async resource.
  createHook({
    init(id, type, trigger, resource) {
      if (type !== "Test") return;
      if (tests.push(resource) === 1) {
        log = openSync(path.join(__dirname, "log"), "a");
        topLevel.runInAsyncScope(() => later(addCanary));
      }
    },
  }).enable();

  process.on("exit", () => {
    for (const test of tests.filter((each) => each.parent && each.constructor.name === "Test")) {
      writeSync(log, JSON.stringify({ file, name: fullName(test), outcome: outcome(test) }) + "\n");
    }
  });
}

if (!process.execArgv.includes("--test")) {
  watchTests();
} else if (process.execArgv.some((option) => option.startsWith("--test-name-pattern"))) {
  // This process only starts one for each test file, and hands its options on to them.
  process.execArgv.unshift(`--test-name-pattern=${NAME}`);
}
