"""The graphs behind `tests/fixtures/format-1.*`, which `main` wrote.

Those files stand for databases in the field, so they are never written again. A new format gets
files of its own.
"""

import json
import operator
import subprocess
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from langchain_core.messages import AIMessage, HumanMessage

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.store import open_store
from stepgraph.types import Send, interrupt
from tests import services
from tests.checkpoint import raw
from tests.checkpoint.driver import config

FOLDER = Path(__file__).parent.parent / "fixtures"
TURNS = 12


@dataclass
class Order:
    price: Decimal
    lines: tuple


ITEMS = {"plain": {"likes": "tea"}, "exact": {"born": date(1815, 12, 10)}}
ORDER = Order(Decimal("19.90"), (("tea", 2),))


class State(MessagesState, total=False):
    order: Order
    files: Annotated[dict, operator.or_]
    answer: Any


def said(who, turn):
    return f"{who} {turn}: " + "some words " * 10


def chat(saver):
    def reply(state):
        turn = len(state["messages"]) // 2
        return {"messages": [AIMessage(said("reply", turn), id=f"reply {turn}")]}

    return StateGraph(State).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)


def say(graph, thread, turn, who="question"):
    return graph.invoke({"messages": [HumanMessage(said(who, turn), id=f"{who} {turn}")]}, thread)


def refund(saver, ran):
    """Writes two files at once, and then pauses in a subgraph."""

    def write(file):
        ran.append("write")
        return {"files": {file["name"]: file["text"]}}

    def check(state):
        ran.append("check")
        return {"order": ORDER}

    def ask(state):
        return {"answer": (interrupt("refund?"), state["order"].price)}

    def files(state):
        return [Send("write", {"name": name, "text": said(name, 0)}) for name in "ab"]

    review = StateGraph(State).add_sequence([check, ask]).add_edge(START, "check").compile()
    builder = StateGraph(State).add_node(write).add_node("review", review)
    builder.add_conditional_edges(START, files).add_edge("write", "review")
    return builder.compile(checkpointer=saver)


def encryption():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"sixteen byte key")


def write_threads(url):
    with open_saver(url) as saver:
        graph = chat(saver)
        for turn in range(TURNS):
            say(graph, config("chat") | {"metadata": {"user": "ada", "run_id": f"{turn}"}}, turn)
        say(graph, config("fork"), 0)
        after_one = graph.get_state(config("fork")).config
        say(graph, config("fork"), 1)
        say(graph, after_one, 1, "other question")
        refund(saver, []).invoke({"messages": []}, config("paused"))
    with open_saver(url, serde=encryption()) as saver:
        say(chat(saver), config("encrypted"), 0)


def write(url):
    write_threads(url)
    if not url.startswith("redis"):
        with open_store(url) as store:
            for key, value in ITEMS.items():
                store.put(("users", "ada"), key, value)


def dump_postgres(server, url, *options):
    options = ["--inserts", "--no-owner", "--no-privileges", "--no-comments", *options]
    text = subprocess.check_output([server.program.with_name("pg_dump"), *options, url], text=True)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog")
    return "".join(f"{line}\n" for line in text.split("\n") if line and not line.startswith(noise))


def dump_redis(url):
    """Return the commands that make every key, each argument in base64."""
    commands = []
    for key, (kind, members) in raw.redis_contents(url).items():
        for member, value in sorted(members.items()):
            verb, *arguments = {
                b"hash": ["HSET", key, member, value],
                b"zset": ["ZADD", key, str(value).encode(), member],
                b"set": ["SADD", key, member],
                b"list": ["RPUSH", key, value],
            }[kind]
            commands.append(json.dumps([verb, *(b64encode(a).decode() for a in arguments)]))
    return "\n".join(commands) + "\n"


def load_redis(url, text):
    with raw.redis_client(url) as client:
        for verb, *arguments in map(json.loads, text.splitlines()):
            client.execute_command(verb, *map(b64decode, arguments))


def main():
    write(path := str(FOLDER / "format-1.db"))
    raw.execute(path, "VACUUM")
    with services.Postgres() as server, server.database() as url:
        write(url)
        (FOLDER / "format-1.sql").write_text(dump_postgres(server, url))
    with services.Redis() as server:
        write(server.url())
        (FOLDER / "format-1.redis.jsonl").write_text(dump_redis(server.url()))
