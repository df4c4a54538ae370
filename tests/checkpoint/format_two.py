"""Writes `tests/fixtures/format-2.*`: `python -m tests.checkpoint.format_two`.

They hold the threads of format 1's files, and threads whose values are stored as blobs. Once format
2 is released, they stand for databases in the field and are never written again.
"""

from dataclasses import dataclass
from random import Random
from typing import TypedDict

from stepgraph.checkpoint import open_saver
from stepgraph.graph import START, StateGraph
from tests import services
from tests.checkpoint import format_one, raw
from tests.checkpoint.driver import config
from tests.checkpoint.format_one import FOLDER

LINES = 12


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


def write(url):
    format_one.write_threads(url)
    for thread_id, serde in ("report", None), ("sealed report", format_one.encryption()):
        with open_saver(url, serde=serde) as saver:
            for _ in range(LINES):
                writer(saver).invoke({}, config(thread_id))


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
