"""A coder, and with --review a reviewer who may send the work back twice.

All that it knows of Pairtrial is two variables and the header that names each role.
"""

import os
import subprocess
import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

TASK = Path(os.environ["PAIRTRIAL_PROMPT_FILE"]).read_text()
REVIEWS = 2 if "--review" in sys.argv else 0


class State(MessagesState):
    reviews: int


def model(role: str) -> ChatOpenAI:
    return ChatOpenAI(
        model=os.environ["PAIRTRIAL_MODEL"],
        use_responses_api=True,
        default_headers={"X-Pairtrial-Role": role},
    )


def bash(command: str) -> str:
    """Run a shell command in the repository."""
    done = subprocess.run(["timeout", "120", "bash", "-c", command], capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")[-16_000:]


coder, reviewer = model("coder").bind_tools([bash]), model("reviewer")


def code(state: State) -> dict:
    return {"messages": [coder.invoke(state["messages"])]}


def review(state: State) -> dict:
    diff = bash("git add --all && git diff --cached")
    verdict = reviewer.invoke(
        f"{TASK}\n\nSay APPROVE if this does the task, or else what is wrong.\n\n{diff}"
    ).text
    return {"messages": [] if "APPROVE" in verdict else [("user", verdict)], "reviews": state["reviews"] + 1}


def after_code(state: State) -> str:
    if state["messages"][-1].tool_calls:
        return "tools"
    return "review" if state["reviews"] < REVIEWS else END


graph = StateGraph(State).add_node(code).add_node(review).add_node("tools", ToolNode([bash]))
graph.add_edge(START, "code").add_edge("tools", "code").add_conditional_edges("code", after_code)
graph.add_conditional_edges("review", lambda state: "code" if state["messages"][-1].type == "human" else END)
graph.compile().invoke({"messages": [("user", TASK)], "reviews": 0}, {"recursion_limit": 500})
