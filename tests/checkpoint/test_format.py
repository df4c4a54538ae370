"""Databases that format 1 wrote stay readable, and a newer format is refused by name."""

import shutil

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.errors import FormatVersionError
from stepgraph.store import open_store
from stepgraph.types import Command
from tests.checkpoint import format_one, raw
from tests.checkpoint.conftest import url_of
from tests.checkpoint.driver import config
from tests.checkpoint.format_one import FOLDER, ITEMS, ORDER, TURNS, chat, refund, said, say


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def url(request):
    url = url_of(request.param, request)
    if request.param == "sqlite":
        shutil.copy(FOLDER / "format-1.db", url)
    elif request.param == "postgres":
        raw.execute(url, (FOLDER / "format-1.sql").read_text())
    else:
        format_one.load_redis(url, (FOLDER / "format-1.redis.jsonl").read_text())
    return url


def texts(values):
    return [message.content for message in values["messages"]]


def conversation(turns):
    return [said(who, turn) for turn in range(turns) for who in ("question", "reply")]


def test_format_1_opens_whole_and_goes_on(url):
    with open_saver(url) as saver:
        assert saver.verify() == []
        assert [(each.thread_id, each.status) for each in saver.list_threads()] == [
            *(("encrypted", "finished"), ("paused", "paused")),
            *(("fork", "finished"), ("chat", "finished")),
        ]
        graph = chat(saver)
        history = [texts(state.values) for state in graph.get_state_history(config("chat"))]
        lengths = [2 * turn + stage for turn in range(TURNS) for stage in range(3)]
        assert history[::-1] == [conversation(TURNS)[:length] for length in lengths]
        assert saver.get_thread("chat").metadata["user"] == "ada"
        saver.delete_for_runs([f"{TURNS - 1}"])
        assert texts(say(graph, config("chat"), TURNS - 1)) == conversation(TURNS)

        ends = [state for state in graph.get_state_history(config("fork")) if not state.next]
        assert [texts(state.values) for state in ends] == [
            [*conversation(1), said("other question", 1), said("reply", 1)],
            *(conversation(2), conversation(1)),
        ]

        graph = refund(saver, ran := [])
        [question] = graph.get_state(config("paused")).interrupts
        assert graph.invoke(Command(resume={question.id: "yes"}), config("paused")) == {
            "messages": [],
            "order": ORDER,
            "files": {name: said(name, 0) for name in "ab"},
            "answer": ("yes", ORDER.price),
        }
        assert (question.value, ran) == ("refund?", [])
    with open_saver(url, serde=format_one.encryption()) as saver:
        assert texts(say(chat(saver), config("encrypted"), 1)) == conversation(2)
    if not url.startswith("redis"):
        with open_store(url) as store:
            assert {item.key: item.value for item in store.search(("users", "ada"))} == ITEMS


def test_a_newer_format_is_refused_and_left_alone(url):
    if url.startswith("redis"):
        with raw.redis_client(url) as client:
            client.hset("stepgraph:formats", "checkpoints", 2)
    else:
        raw.execute(url, "UPDATE stepgraph_formats SET version = 2")
    before = raw.everything(url)
    with open_saver(url) as saver:
        for use in (
            saver.list_threads,
            lambda: saver.delete_thread("chat"),
            lambda: say(chat(saver), config("chat"), 0),
        ):
            with pytest.raises(FormatVersionError, match=r"checkpoints format 2.*up to 1"):
                use()
    assert raw.everything(url) == before
