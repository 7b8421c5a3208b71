"""A small MCP server that needs no package, so that it starts in a few milliseconds."""

import json
import os
import subprocess
import sys

TOOLS = ["sh", "die", "a.b", "a_b", "long" * 20]
if os.path.exists(more := os.path.join(os.path.dirname(__file__), "more")):
    TOOLS.append("more")
if os.path.exists("broken"):
    sys.exit("the file broken is in the way")


def answer(method, params):
    if method == "initialize":
        about = {"name": "small", "version": "1"}
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    if method == "tools/list":
        page = {"tools": TOOLS[2:]} if params.get("cursor") else {"tools": TOOLS[:2], "nextCursor": "rest"}
        return page | {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in page["tools"]]}
    if params["name"] == "die":
        sys.exit("out of luck")
    command = params["arguments"].get("command", f"echo {params['name']}")
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return {
        "content": [{"type": "text", "text": done.stdout + done.stderr}],
        "isError": bool(done.returncode),
    }


print("A line that is not JSON.", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(request["method"], request.get("params", {}))}
        else:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
