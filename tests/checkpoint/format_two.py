"""Writes `tests/fixtures/format-2.*`: `python -m tests.checkpoint.format_two`.

They hold the threads of format 1's files, threads whose values are stored as blobs, and one that
waits. Once format 2 is released, they stand for databases in the field and are never written again.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from typing import TypedDict

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph
from stepgraph.testing import MockClock
from stepgraph.types import sleep, wait_for_event
from tests import services
from tests.checkpoint import format_one, raw
from tests.checkpoint.driver import config
from tests.checkpoint.format_one import FOLDER

LINES = 12
BEGAN = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class Section:
    lines: list


class Report(TypedDict):
    text: str
    seen: set
    sections: list


def report(count):
    """The state after `count` lines."""
    lines = [Random(number).randbytes(60).hex() for number in range(count)]
    return {"text": "\n".join(lines), "seen": {*lines}, "sections": ["title", Section(lines)]}


def writer(saver):
    def add_line(state):
        return report(len(state.get("seen", ())) + 1)

    return StateGraph(Report).add_node(add_line).add_edge(START, "add_line").compile(saver)


def waiter(saver):
    def wait(state):
        sleep(60)
        return {"sections": [wait_for_event("paid"), sleep(60), wait_for_event("paid")]}

    def pay(state):
        raise ConnectionError

    builder = StateGraph(Report).add_node(wait).add_node(pay, at_most_once=True)
    return builder.add_edge(START, "wait").add_edge(START, "pay").compile(saver, name="waiter")


def write_waits(saver):
    """Leave a timeout and an event in the claim, an event in the inbox, and a start record."""
    graph, thread = waiter(saver), config("waiting")
    with MockClock(BEGAN) as clock:
        with suppress(ConnectionError):
            graph.invoke({}, thread)
        graph.invoke(None, thread)
        for number in (1, 2):
            graph.send_event(thread, "paid", number, id=f"payment {number}")
        clock.advance(60)
        graph.resume_due()


def write(url):
    format_one.write_threads(url)
    for thread_id, serde in ("report", None), ("sealed report", format_one.encryption()):
        with open_saver(url, serde=serde) as saver:
            for _ in range(LINES):
                writer(saver).invoke({}, config(thread_id))
    with open_saver(url) as saver:
        write_waits(saver)


def main():
    (path := FOLDER / "format-2.db").unlink(missing_ok=True)
    write(str(path))
    raw.execute(str(path), "VACUUM")
    with services.Postgres() as server, server.database() as url:
        write(url)
        (FOLDER / "format-2.sql").write_text(format_one.dump_postgres(server, url))
    with services.Redis() as server:
        write(server.url())
        (FOLDER / "format-2.redis.jsonl").write_text(format_one.dump_redis(server.url()))


if __name__ == "__main__":
    from tests.checkpoint.format_two import main  # So that `Section` is stored under this name.

    main()
