"""Drives a journal as the engine does, so that storage can be tested without a graph."""

from time import monotonic, sleep
from uuid import uuid4

from stepgraph.checkpoint.base.id import new_checkpoint_id
from stepgraph.checkpoint.journal import Commit, TaskRecord
from stepgraph.checkpoint.opening import open_journal

EMPTY = object()


def config(thread_id="t", checkpoint_id=None, namespace=""):
    place = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def values_of(saver, *place):
    return saver.get_tuple(config(*place)).checkpoint["channel_values"]


def wait_until(condition):
    deadline = monotonic() + 30
    while not condition():
        assert monotonic() < deadline
        sleep(0.003)


class Run:
    """A loaded journal and the live state that goes with it."""

    def __init__(self, saver, thread_id="t", checkpoint_id=None, *, journal=None, **metadata):
        self.journal = journal or open_journal(saver, thread_id, "", config(thread_id))
        self.metadata = metadata
        self.loaded = self.journal.load(checkpoint_id)
        checkpoint = self.loaded.checkpoint if self.loaded else {}
        self.id = checkpoint.get("id")
        self.values = checkpoint.get("channel_values", {})
        self.versions = checkpoint.get("channel_versions", {})
        self.seen = checkpoint.get("versions_seen", {})
        self.number = self.loaded.metadata["step"] if self.loaded else -2

    def child(self, namespace):
        return Run(None, journal=self.journal.child(namespace), parents={"": self.id})

    def task(self, *writes, id=None, node="node", path="", duration=0.5):
        record = TaskRecord(id or str(uuid4()), node, path or node, writes, duration)
        self.journal.add_task(self.id, record)

    def add(self, node="node", **changes):
        self.number += 1
        values = {k: v for k, v in (self.values | changes).items() if v is not EMPTY}
        versions = self.versions | dict.fromkeys(changes, self.number + 2)
        seen = self.seen | {node: {f"branch:to:{node}": self.number + 1}}
        metadata = {"source": "loop", "step": self.number, "parents": {}, **self.metadata}
        fresh = new_checkpoint_id(self.number, self.id)
        self.journal.add_checkpoint(
            Commit(fresh, self.id, metadata, values, versions, seen, changes, [node], [*changes])
        )
        self.id, self.values, self.versions, self.seen = fresh, values, versions, seen
        return fresh

    def step(self, node="node", **changes):
        self.add(node, **changes)
        self.journal.flush()
        return self.id

    def end(self, status="finished"):
        self.journal.set_status(status)
        self.journal.flush()
