"""A minimal agent loop, as a baseline. It has no log, budget, retry, time-out or sandbox.

usage: python bare_loop.py URL RUNS AT_ONCE [--stream]
"""

import asyncio
import json
import sys

import aiohttp

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": PARAMETERS}}]
STREAM = {"stream": True, "stream_options": {"include_usage": True}} if "--stream" in sys.argv else {}


async def read_reply(response: aiohttp.ClientResponse) -> dict:
    if not STREAM:
        return (await response.json())["choices"][0]["message"]
    deltas = []
    async for line in response.content:
        if line.startswith(b"data: {"):
            deltas += [choice["delta"] for choice in json.loads(line[6:])["choices"]]
    text = "".join(delta.get("content", "") for delta in deltas)
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    return {"role": "assistant", "content": text, "tool_calls": calls}


async def run(session: aiohttp.ClientSession, url: str, slots: asyncio.Semaphore) -> None:
    messages = [{"role": "user", "content": "Count."}]
    request = {"model": "scripted", "messages": messages, "tools": TOOLS} | STREAM
    async with slots:
        while True:
            async with session.post(f"{url}/chat/completions", json=request) as response:
                messages.append(reply := await read_reply(response))
            if not reply.get("tool_calls"):
                return
            for call in reply["tool_calls"]:
                command = json.loads(call["function"]["arguments"])["command"]
                process = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.PIPE)
                output, _ = await process.communicate()
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output.decode()})


async def main(url: str, runs: int, at_once: int) -> None:
    slots = asyncio.Semaphore(at_once)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(run(session, url, slots) for _ in range(runs)))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
