"""An export holds each value exactly, or says what became of it."""

from collections import deque
from datetime import date, datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from stepgraph.checkpoint.interchange import Loss, export_threads
from tests.interchange.program import Address, Customer
from tests.serde.samples import Box, Level, Point, Ticket, account, samples
from tests.serde.test_substitutes import Logged, Payday

HELLO = {"messages": [{"role": "user", "content": "hello"}]}


@pytest.fixture
def through_langgraph(langgraph, stepgraph, tmp_path):
    """Export a value, and return what LangGraph reads and the losses. It can also go on."""

    def export(value, name="t"):
        ours, target = stepgraph(str(tmp_path / "ours.db")), str(tmp_path / "theirs.db")
        ours.run("chat", name, {**HELLO, "value": value})
        report = export_threads(ours.saver, target, thread_ids=[name])
        assert (report.moved, report.failed) == (1, {})
        read = langgraph(target).values("chat", name)["value"]
        if not any("cannot store it again" in loss.reason for loss in report.losses):
            assert langgraph(target).say(name, "again")[2] == "again"
        return read, [loss for loss in report.losses if loss.place.startswith("value")]

    return export


def test_what_the_format_can_hold_is_exact(through_langgraph):
    value = [
        *(datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1), deque([1], 3)),
        *(Box(Customer(address=Address(city="Oslo"))), Point(1, 2), Level.HIGH, {(1, 2): {3}}),
    ]
    read, losses = through_langgraph(value)
    assert (repr(read), losses) == (repr(value), [])


def test_what_it_cannot_hold_is_named(through_langgraph):
    value = {
        "pair": (1, 2),
        "third": [Fraction(1, 3)],
        "stage": Ticket.Stage.OPEN,
        "who": account(),
    }
    read, losses = through_langgraph(value)
    assert (read["pair"], read["third"], read["stage"]) == ([1, 2], ["1/3"], "open")
    assert losses[:4] == [
        Loss("t", "value['pair']", "tuple becomes list"),
        Loss("t", "value['third'][0]", "Fraction becomes str"),
        Loss("t", "value['stage']", "Ticket.Stage becomes str"),
        Loss("t", "value['who']", "Account loses its private attributes"),
    ]


def test_no_sample_changes_without_being_named(through_langgraph):
    for name, value in samples().items():
        if name not in ("engine values", "store items"):  # They come back as LangGraph's classes.
            read, losses = through_langgraph(value, name)
            assert losses or repr(read) == repr(value), name


def test_pandas_objects_become_plain_data(through_langgraph):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"n": pd.array([1, None]), "at": pd.to_datetime(["2025-03-01", None])})
    read, losses = through_langgraph([frame, pd.Series({"a": 1.5})])
    rows = [[1, datetime(2025, 3, 1)], [None, None]]
    assert read == [{"index": [0, 1], "columns": ["n", "at"], "data": rows}, {"a": 1.5}]
    assert losses[0] == Loss("t", "value[0]", "DataFrame becomes dict")


def test_a_value_that_was_saved_by_its_data_is_exported(through_langgraph):
    (logged, day), losses = through_langgraph([Logged(1), Payday(2025, 3)])
    assert (logged, logged.logger.name, day) == (Logged(1), "orders", date(2025, 3, 28))
    assert [loss.reason for loss in losses] == ["Payday becomes date"]
