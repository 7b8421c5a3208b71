"""Programs behind the gateway: real sandboxes, real HTTP, and the server's own count as the expected value."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.programs import arms, run_programs, spend_by_role, texts
from support.trials import FIX, grades, lines

REAL_KEY = "sk-real-0123456789"


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def ending(out, arm="a"):
    return lines(out, arm, "run_ended")[0]


def printed(out, arm="a"):
    return json.loads(lines(out, arm, "acted")[0]["text"])


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_every_call_in_every_api_is_charged_to_its_role_as_the_server_counts_it(tmp_path, sandbox):
    program = f"""
        for path in PATHS:
            call(path, role="lead")
            call(path, role="helper", agent=path, parent="lead", stream=True)
            call(path, stream=True)
        os.system("{FIX}")
    """
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path, server.url, arms(a=program, b=program), top=f'sandbox = "{sandbox}"')
    assert len(server.served) == 18
    assert spend_by_role(out) == server.tokens_by_role()
    assert [(line["agent"], line.get("parent")) for line in lines(out, "a", "agent_started")] == [
        ("lead.1", None),
        ("lead.1/helper.1", "lead.1"),
        ("unattributed.1", None),
        ("lead.1/helper.2", "lead.1"),
        ("lead.1/helper.3", "lead.1"),
    ]
    assert not any(line.get("late") for line in lines(out, event="call_ended"))
    assert ending(out)["outcome"] == "delivered" and grades(out)["t1", "a"]["resolved"]


def test_the_real_key_is_added_outside_and_the_model_and_cap_are_the_frozen_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("REAL_KEY", REAL_KEY)
    received = []

    def script(request):
        received.append(request)
        return Reply(f"bad request with {REAL_KEY}", status=400) if request.role == "echo" else Reply("Hi.")

    program = """
        replies = [call(path, model="dearer", max_tokens=10**6) for path in PATHS] + [call(role="echo")]
        print(json.dumps([replies, dict(os.environ), open(os.environ["PAIRTRIAL_PROMPT_FILE"]).read()]))
    """
    with Simulator(script) as server:
        model = 'api_key_env = "REAL_KEY"\nmax_output_tokens = 77'
        out = run_programs(tmp_path, server.url, arms(a=program, b="print(json.dumps(KEY))"), model=model)
    replies, variables, prompt = printed(out)
    assert [status for status, _ in replies] == [200, 200, 200, 400]
    assert prompt.strip() == "Make answer.txt right."
    assert variables["OPENAI_API_KEY"] == variables["ANTHROPIC_API_KEY"] != printed(out, "b")
    assert not any(REAL_KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
    for request in received:
        headers = str(dict(request.headers))
        assert REAL_KEY in headers and variables["OPENAI_API_KEY"] not in headers
        assert request.body["model"] == "scripted"
        assert [value for key, value in request.body.items() if key.startswith("max_")] == [77]


def test_nothing_but_a_bounded_model_call_of_this_run_is_passed_on(tmp_path):
    with Simulator(by_role()) as server:
        program = f"""
            def part(**fields):
                return [{{"role": "user", "content": [fields]}}]
            replies = {{
                "another key": call(key="pairtrial-0"),
                "another path": call("/v1/files"),
                "another method": call(method="DELETE"),
                "not json": call(raw=b"[1"),
                "too large": call(raw=b" " * (32 * 2**20 + 1)),
                "a bad role": call(role="a/b"),
                "many replies": call(n=8),
                "a hosted tool": call("/v1/responses", tools=[{{"type": "web_search"}}]),
                "a hosted shell": call(tools=[{{"type": "shell", "environment": {{"type": "auto"}}}}]),
                "a tool added later": call("/v1/responses", input=[{{"tools": [{{"type": "mcp"}}]}}]),
                "a conversation": call("/v1/responses", conversation="conv_1"),
                "another's reply": call("/v1/responses", previous_response_id="resp_1"),
                "another's thread": call("/v1/messages", thread={{"previous_message_id": "msg_1"}}),
                "a stored item": call("/v1/responses", input=[{{"type": "item_reference", "id": "x"}}]),
                "a stored file": call("/v1/messages", messages=part(type="document", source={{"file_id": "x"}})),
                "a linked image": call(messages=part(type="image_url", image_url={{"url": "{server.url}"}})),
                "a linked video": call(messages=part(type="video_url", video_url="{server.url}")),
                "a linked sound": call(messages=part(type="audio_url", audio_url="{server.url}")),
                "odd history": call(messages=7),
            }}
            direct = socket.socket().connect_ex(("127.0.0.1", {server.url.split(":")[2][:-3]}))
            print(json.dumps([{{name: status for name, (status, _) in replies.items()}}, direct]))
        """
        out = run_programs(tmp_path, server.url, arms(a=program, b="pass"))
    statuses, direct = printed(out)
    unusual = {"another key": 401, "another path": 404, "another method": 404, "too large": 413}
    assert statuses == dict.fromkeys(statuses, 400) | unusual
    assert direct != 0
    assert server.served == [] and lines(out, event="call_started") == []


def test_a_field_of_the_wrong_type_is_an_error_of_the_request_and_never_of_the_gateway(tmp_path):
    program = """
        fields = "messages input system tools stream stream_options max_tokens thinking previous_response_id"
        odd = [None, 7, "x", {"type": []}, [[None]]]
        odd.append([{"role": {}, "content": [7, {"tool_use_id": {}}], "type": {}}])
        sent = [call(path, **{name: value}) for path in PATHS for name in fields.split() for value in odd]
        sent.append(call(raw='{"messages": ' + '[{"content": ' * 400 + "1" + "}]" * 400 + "}"))
        print(json.dumps(sorted({status for status, _ in sent})))
    """

    class Rejects(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 422 Rejected\r\n\r\n{}")

    with serving(Rejects) as url:
        out = run_programs(tmp_path, url, arms(a=program, b="pass"))
    assert printed(out) == [400, 422]


def test_a_chained_response_is_bounded_by_the_reply_that_it_follows(tmp_path):
    program = """
        first = json.loads(call("/v1/responses", input="word " * 9000)[1])
        call("/v1/responses", previous_response_id=first["id"])
        call("/v1/messages", thread={"type": "continue", "previous_message_id": first["id"]})
    """
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path, server.url, arms(a=program, b="pass"), model="max_output_tokens = 50")
    first = server.served[0]
    bounds = texts(out, "a", "call_started", "max_tokens")[1:]
    assert [50 < bound - first.input - first.output < 500 for bound in bounds] == [True, True]


def test_an_error_inside_a_200_that_no_retry_can_mend_gets_a_status_that_sdks_do_not_retry(tmp_path):
    class Overflows(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"error": {"code": "context_length_exceeded"}}')

    with serving(Overflows) as url:
        out = run_programs(tmp_path, url, arms(a="print(call()[0])", b="pass"))
    assert printed(out) == 400


def test_a_program_is_stopped_at_its_budget_and_graded_on_what_its_last_reply_did(tmp_path):
    flood = """
        print("flooding", flush=True)
        def loop():
            while True:
                call()
        for _ in range(8):
            threading.Thread(target=loop).start()
    """
    team = f"""
        history = [{{"role": "user", "content": "word " * 2000}}]
        reply = json.loads(call(role="worker", messages=history)[1])["choices"][0]["message"]
        threading.Thread(target=call).start()
        time.sleep(0.5)
        os.system("{FIX}")
        call(role="worker", messages=[{{"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"]}}])
    """
    with Simulator(by_role(worker=[bash(FIX)])) as server:
        out = run_programs(tmp_path, server.url, arms(a=flood, b=team), tables="[budget]\ntokens = 1000")
    calls = [call.input + call.output for call in server.served if "/a/" in call.run]
    assert 1000 <= sum(calls) < 1000 + max(calls)
    assert spend_by_role(out) == server.tokens_by_role()
    assert ending(out, "a")["outcome"] == ending(out, "b")["outcome"] == "budget_exhausted"
    assert lines(out, "a", "acted")[0]["text"] == "flooding\n"
    assert grades(out)["t1", "b"]["resolved"]


def test_a_stream_is_passed_on_as_it_comes_and_is_charged_though_the_program_hangs_up(tmp_path):
    class FinishesOnceTheProgramHasEnded(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            self.wfile.write(b'data: {"choices": [{"delta": {"content": "early"}}]}\n\n')
            while not any(
                b'"acted"' in path.read_bytes() and b"early" in path.read_bytes() for path in runs()
            ):
                time.sleep(0.05)
            usage = b'{"choices": [], "usage": {"prompt_tokens": 41, "completion_tokens": 1}}'
            self.wfile.write(b"data: %b\n\ndata: [DONE]\n\n" % usage)

    def runs():
        return (tmp_path / "out").glob("runs/*.jsonl")

    with serving(FinishesOnceTheProgramHasEnded) as url:
        out = run_programs(tmp_path, url, arms(a="print(send(stream=True).readline())", b="pass"))
    (call,) = lines(out, "a", "call_ended")
    assert call["usage"] == {"input": 41, "output": 1} and call["late"]


def test_a_rate_limit_is_waited_out_off_the_clock_but_a_programs_own_time_counts(tmp_path):
    replies = iter([Reply("slow down", status=429, headers={"retry-after": "2"}), Reply("Hi.")])
    programs = arms(a="print(call()[0])", b="print('asleep', flush=True); time.sleep(600)")
    with Simulator(lambda _: next(replies)) as server:
        out = run_programs(tmp_path, server.url, programs + "[arms.b.budget]\nwall_seconds = 3")
    assert printed(out) == 200
    assert [line["status"] for line in lines(out, "a", "call_ended")] == [429, 200]
    assert ending(out)["held_seconds"] >= 2
    assert ending(out, "b")["outcome"] == "timed_out"


def test_a_failed_program_has_the_outcome_of_its_cause(tmp_path):
    programs = arms(
        crashed=f"call(); os.system('{FIX}'); print('last words', flush=True); os._exit(7)",
        context_overflow="assert call(role='long')[0] == 200",
        endpoint_failed="call(role='cut', stream=True)",
        step_limit="while True: assert call(agent='one')[0] == 200",
        empty_patch="assert call(role='long')[0] == 400; call()",
    )
    faults = {
        "long": Reply("context_length_exceeded", status=400),
        "cut": Reply(calls=bash("ls").calls * 9, cut=True),
    }
    with Simulator(lambda request: faults.get(request.role, Reply("Hi."))) as server:
        out = run_programs(tmp_path, server.url, programs, tables="[budget]\nmax_steps = 3")
    for arm in ("crashed", "context_overflow", "endpoint_failed", "step_limit", "empty_patch"):
        assert ending(out, arm)["outcome"] == arm
    (acted,) = lines(out, "crashed", "acted")
    assert (acted["action"], acted["exit_code"], acted["text"]) == ("program", 7, "last words\n")
    assert grades(out)["t1", "crashed"]["resolved"]
    assert len(lines(out, "step_limit", "call_ended")) == 3
    assert ["usage" in line for line in lines(out, "endpoint_failed", "call_ended")] == [False]


def test_a_stream_that_closes_cleanly_without_its_end_marker_reaches_the_program_whole(tmp_path):
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    event = {"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    stream = f"data: {json.dumps(event)}\n\n"

    class WithoutDone(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(f"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{stream}".encode())

    with serving(WithoutDone) as url:
        out = run_programs(tmp_path, url, arms(a="print(json.dumps(call(stream=True)))", b="pass"))
    assert (printed(out), spend_by_role(out)) == ([200, stream], {"unattributed": 7})


def test_each_message_is_recorded_once_though_every_request_repeats_it(tmp_path):
    program = """
        history = [{"role": "system", "content": "Be brief."}]
        for text in ("Start.", "Go on.", "Go on."):
            history.append({"role": "user", "content": text})
            reply = json.loads(call(role="main", messages=history)[1])["choices"][0]["message"]
            history.append(reply)
            for use in reply.get("tool_calls", ()):
                history.append({"role": "tool", "tool_call_id": use["id"], "content": "answer.txt"})
    """
    with Simulator(by_role(main=[bash("ls")])) as server:
        out = run_programs(tmp_path, server.url, arms(a=program, b="pass"))
    assert texts(out, "a", "agent_started", "system") == ["Be brief."]
    assert texts(out, "a", "asked", "text") == ["Start.", "Go on.", "Go on."]
    assert [(use["tool"], use["output"]) for use in lines(out, "a", "tool_used")] == [("bash", "answer.txt")]


def test_a_program_that_leaks_connections_is_turned_away_and_served_again_once_it_closes_them(tmp_path):
    program = """
        address = "127.0.0.1", int(os.environ["ANTHROPIC_BASE_URL"].rpartition(":")[2])
        leaked = [socket.create_connection(address) for _ in range(400)]
        assert select.select(leaked, [], [], 60)[0][0].recv(1) == b""
        for connection in leaked:
            connection.close()
        for _ in range(600):
            try:
                print(call()[0])
                break
            except OSError:
                time.sleep(0.1)
    """
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path, server.url, arms(a=program, b="pass"))
    assert printed(out) == 200


def test_a_temporary_folder_too_long_for_a_socket_path_does_no_harm(tmp_path, monkeypatch):
    (deep := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path / "trial", server.url, arms(a="print(call()[0])", b="pass"))
    assert printed(out) == 200
