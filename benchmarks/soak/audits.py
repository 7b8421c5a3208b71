"""What must hold after a kill. The ledger is read as plain JSON, and compared with what the server saw."""

import json
from collections import Counter, defaultdict

from agents import MARK
from endpoint import NUMBER


def whole_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def attempts_in(out):
    """Return the run and the lines of each attempt that wrote any, the oldest first."""
    files = map(whole_lines, sorted(out.glob("runs/*.jsonl")))
    return [("{task}/{arm}/{repeat}".format(**lines[0]), lines) for lines in files if lines]


def finished_runs(attempts):
    """Return the last attempt of each finished run. No run may begin twice, or go on after its end."""
    begun, finished = set(), {}
    for run, lines in attempts:
        assert run not in finished, f"{run} was finished and started again"
        assert (run in begun) == ("resumed" in lines[0]), f"{run} restarted: {lines[0].get('restart_reason')}"
        begun.add(run)
        if lines[-1]["event"] == "run_ended":
            finished[run] = lines
    return finished


def audit_tokens(attempts, served):
    """Check that the ledger and the server agree on each call, and return their totals."""
    known, unknown, most = Counter(), Counter(), 0
    for run, lines in attempts:
        usages = {line["call"]: line.get("usage") for line in lines if line["event"] == "call_ended"}
        for call in (line for line in lines if line["event"] == "call_started"):
            caller = ("", "") if call["role"] == "(probe)" else (run, call["agent"])
            if (usage := usages.get(call["call"])) is None:
                unknown[caller] += 1
                most += call["max_tokens"]
            elif usage["input"]:
                known[caller, usage["input"] + usage["output"]] += 1
    counted = Counter(((call.run, call.agent), call.input + call.output) for call in served)
    assert known <= counted, f"calls that the server never served: {known - counted}"
    unexplained = Counter(caller for caller, _ in (counted - known).elements())
    assert unexplained <= unknown, f"served calls without a record: {unexplained - unknown}"
    low, true = (sum(tokens for _, tokens in calls.elements()) for calls in (known, counted))
    assert low <= true <= low + most, f"{true} tokens were served, outside {low} to {low + most}"
    calls = {"served calls": len(served), "unknown calls": unknown.total()}
    return calls | {"known tokens": low, "served tokens": true, "bound": low + most}


def recorded_replies(attempts):
    """Return the server's number for each reply that the ledger holds."""
    lines = (line for _, lines in attempts for line in lines)
    return {int(NUMBER.match(line["reply"]["text"])[1]) for line in lines if "reply" in line}


def audit_payments(calls, recorded):
    """Check that no request came again after its reply was recorded."""
    answered = set()
    for number, call in enumerate(calls):
        request = call.caller, json.dumps(call.history)
        assert request not in answered, f"{call.caller} sent a request whose reply was recorded"
        if number in recorded:
            answered.add(request)


def audit_histories(calls, recorded):
    """Check that each history is the one before it and its reply, or a compaction. Return the compactions."""
    last_answered, summaries, compactions = {}, {}, 0
    for number, call in enumerate(calls):
        if call.is_for_a_summary:
            if number in recorded:
                summaries[call.caller] = number
            continue
        if call.caller in summaries:
            _audit_compacted(call, summaries[call.caller], calls)
        elif before := last_answered.get(call.caller):
            expected = [*before.history, *before.items]
            found = call.history[: len(expected)]
            assert found == expected, f"{call.caller} sent {found[-2:]}, not {expected[-2:]}"
        if number in recorded:
            last_answered[call.caller] = call
            compactions += summaries.pop(call.caller, None) is not None
    return compactions


def _audit_compacted(call, summary, calls):
    """A compacted history holds the summary, and each reply that it keeps is as served."""
    assert f"reply-{summary}." in json.dumps(call.history), f"{call.caller} lost its summary"
    for item in call.history:
        if item.get("role") == "assistant":
            served = calls[int(NUMBER.search(json.dumps(item))[1])].items
            assert item in served or item == _unsigned(served[0]), f"{call.caller} altered a reply: {item}"


def _unsigned(message):
    """Claude's signatures cover the history before them, so a compaction must leave its thinking out."""
    content = message.get("content")
    if not isinstance(content, list):
        return None
    return message | {"content": [block for block in content if block["type"] != "thinking"]}


def audit_checkouts(calls):
    """Check that each command found the files as the one before left them. Return how many followed a resume."""
    digests, resumed = defaultdict(set), set()
    for call in calls:
        for result in call.request.results:
            for step, before, after in MARK.findall(result):
                digests[call.caller, int(step)].add((before, after))
                if "The run was interrupted" in result:
                    resumed.add((call.caller, int(step)))
    checked = set()
    for (caller, step), seen in digests.items():
        assert len(seen) == 1, f"{caller} saw two results of step {step}"
        [(before, _)] = seen
        for _, after in digests.get((caller, step - 1), ()):
            assert before == after, f"{caller} found other files at step {step} than it had left"
            checked.add((caller, step))
    return sum(run.startswith("random/") for (run, _), _ in resumed & checked)
