"""Databases of every format stay readable, and a newer format is refused by name."""

import shutil

import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.errors import FormatVersionError
from stepgraph.store import open_store
from stepgraph.types import Command
from tests.checkpoint import format_one, format_two, raw
from tests.checkpoint.conftest import url_of
from tests.checkpoint.driver import config
from tests.checkpoint.format_one import FOLDER, ITEMS, ORDER, TURNS, chat, refund, said, say


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def url(request, version):
    url = url_of(request.param, request)
    if request.param == "sqlite":
        shutil.copy(FOLDER / f"format-{version}.db", url)
    elif request.param == "postgres":
        raw.execute(url, (FOLDER / f"format-{version}.sql").read_text())
    else:
        format_one.load_redis(url, (FOLDER / f"format-{version}.redis.jsonl").read_text())
    return url


def recorded_version(url):
    if url.startswith("redis"):
        with raw.redis_client(url) as client:
            return int(client.hget("stepgraph:formats", "checkpoints"))
    select = "SELECT version FROM stepgraph_formats WHERE component = 'checkpoints'"
    return raw.execute(url, select)[0][0]


def texts(values):
    return [message.content for message in values["messages"]]


def conversation(turns):
    return [said(who, turn) for turn in range(turns) for who in ("question", "reply")]


def test_a_stored_database_opens_whole_and_goes_on(url, version):
    assert recorded_version(url) == version
    with open_saver(url) as saver:
        assert saver.verify() == []
        assert recorded_version(url) == 2
        assert [(each.thread_id, each.status) for each in saver.list_threads()][-4:] == [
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
    if version == 1 and not url.startswith("redis"):
        with open_store(url) as store:
            assert {item.key: item.value for item in store.search(("users", "ada"))} == ITEMS


@pytest.mark.parametrize("version", [2])
def test_stored_blobs_open_and_go_on(url):
    for thread_id, serde in ("report", None), ("sealed report", format_one.encryption()):
        with open_saver(url, serde=serde) as saver:
            graph = format_two.writer(saver)
            graph.invoke({}, config(thread_id))
            ends = [
                each.values for each in graph.get_state_history(config(thread_id)) if not each.next
            ]
            assert ends[::-1] == [format_two.report(n + 1) for n in range(format_two.LINES + 1)]


@pytest.mark.parametrize("version", [2])
def test_a_stored_wait_opens_and_goes_on(url):
    with open_saver(url) as saver:
        graph, thread = format_two.waiter(saver), config("waiting")
        asked = {each.kind: each for each in graph.get_state(thread).interrupts}
        assert asked.keys() == {"sleep", "unconfirmed"}
        assert (asked["sleep"].due - format_two.BEGAN).total_seconds() == 120
        assert graph.send_event(thread, "paid", 1, id="payment 1") is False
        assert graph.resume_due() == ["waiting"]
        given = Command(resume={"result": {"text": "paid"}})
        assert graph.invoke(given, thread) == {"text": "paid", "sections": [1, None, 2]}


@pytest.mark.parametrize("version", [1])
def test_a_newer_format_is_refused_and_left_alone(url):
    if url.startswith("redis"):
        with raw.redis_client(url) as client:
            client.hset("stepgraph:formats", "checkpoints", 3)
    else:
        raw.execute(url, "UPDATE stepgraph_formats SET version = 3")
    before = raw.everything(url)
    with open_saver(url) as saver:
        for use in (
            saver.list_threads,
            lambda: saver.delete_thread("chat"),
            lambda: say(chat(saver), config("chat"), 0),
        ):
            with pytest.raises(FormatVersionError, match=r"checkpoints format 3.*up to 2"):
                use()
    assert raw.everything(url) == before
