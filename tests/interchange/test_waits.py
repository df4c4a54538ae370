"""An export says what LangGraph cannot keep of waits, events and at-most-once work."""

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.interchange import export_threads, import_threads
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.types import Command, Interrupt, interrupt
from tests.checkpoint import format_two
from tests.graph.kit import THREAD, only


def test_what_is_lost_is_named(tmp_path):
    format_two.write_waits(saver := InMemorySaver())
    report = export_threads(saver, str(tmp_path / "theirs.db"))
    assert (report.moved, report.failed) == (1, {})
    assert sorted(each.reason for each in report.losses) == [
        "LangGraph does not know that it has started, and may run it again unasked",
        "LangGraph has no inbox for them",
        "a timeout becomes the answer None",
        "a wait becomes a plain interrupt, which no deadline or event ends",
    ]


def test_a_wait_arrives_as_a_question(tmp_path):
    builder = only(lambda state: {"value": interrupt("Refund?", timeout=60, default="no")})
    [wait] = builder.compile(saver := InMemorySaver()).invoke({}, THREAD)["__interrupt__"]
    export_threads(saver, theirs := str(tmp_path / "theirs.db"))
    with open_saver(":memory:") as back:
        import_threads(back, theirs)
        graph = builder.compile(back)
        assert graph.get_state(THREAD).interrupts == (Interrupt("Refund?", wait.id),)
        assert graph.invoke(Command(resume="yes"), THREAD)["value"] == "yes"
