import harness
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import make_trial, write


def test_an_agent_reaches_no_hidden_test_gold_patch_key_host_file_or_server(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-dummy-key")
    task, private = tmp_path / "tasks/t1", write(tmp_path, {"private": "mine"}) / "private"
    tries = {
        "own": "cat answer.txt",
        "hidden": f"cat check.sh || cat {task}/hidden/check.sh",
        "gold": f"cat {task}/gold.patch",
        "ledger": f"ls {tmp_path}/out/protocol.json",
        "key": "cat /proc/*/environ | grep -a 'sk-dummy-ke[y]'",
        "read": f"cat {private}",
        "write": f"echo theirs >{private} || touch /usr/x || touch ../x",
        "server": 'echo >"/dev/tcp/127.0.0.1/$PORT"',
    }
    script = "; ".join(f'({command}) >/dev/null 2>&1; echo "{name}:$?"' for name, command in tries.items())
    with Simulator(by_role(solo=[bash(script)], supervisor=[bash("true")])) as server:
        trial = make_trial(tmp_path, server.url, model='api_key_env = "MY_KEY"')
        port = server.url.rpartition(":")[2].partition("/")[0]
        write(task, {"task.toml": f'test = "sh check.sh"\nvariables = {{ PORT = "{port}" }}\n'})
        harness.run_trial(trial, out := tmp_path / "out")

    recorded = "".join(file.read_text() for file in out.glob("runs/*.jsonl"))
    assert [name for name in tries if f"{name}:0" in recorded] == ["own"]
    assert "server:1" in recorded and private.read_text() == "mine"
