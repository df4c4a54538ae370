"""One run of a `RemoteGraph`, without its IO: the request to send, and what its events mean."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final, cast

from langchain_core.runnables import RunnableConfig

from stepgraph._clock import now
from stepgraph._json import checkpoint_of
from stepgraph._namespace import numbered
from stepgraph._task import task_of
from stepgraph.channels.base import MISSING
from stepgraph.constants import CONF, INTERRUPT, NS_SEP
from stepgraph.engine.context import NodeContext
from stepgraph.engine.questions import find_answer, note_answer
from stepgraph.errors import GraphInterrupt
from stepgraph.observers.chunks import ChunkObserver
from stepgraph.observers.stream import Event, Stream, namespace_of
from stepgraph.pregel._remote_json import interrupts_in, sendable_command, sendable_config
from stepgraph.types import Command, Interrupt, StateSnapshot, Wait
from stepgraph.types.values import interrupt_id

if TYPE_CHECKING:
    from langgraph_sdk.schema import StreamPart


# In the metadata of the remote checkpoints. By it, a task that runs again finds its own work.
_CALLER: Final = "remote_caller"
_LOOK_AGAIN: Final = timedelta(seconds=1)

logger: Final = logging.getLogger("stepgraph.remote")


class RemoteException(Exception):
    """The remote run failed. The argument has its `error` (a class name) and `message`."""

    __module__ = "stepgraph.pregel.remote"


class RemoteCall:
    """Send `request`, give each event to `chunks`, and call `finish`.

    Attributes:
        request: The arguments of the SDK's `runs.stream`.
        may_have_begun: Whether `continue_from` must first be given the remote thread's state.
    """

    def __init__(
        self,
        input: Any,
        config: RunnableConfig,
        mode: str | Sequence[str] | None,
        subgraphs: bool,
        version: str,
        options: dict[str, Any],
    ) -> None:
        self._task = task = cast("NodeContext | None", task_of(config))
        self._is_bare, self._subgraphs = mode is None or isinstance(mode, str), subgraphs
        self._is_v2 = version == "v2"
        modes = [mode] if isinstance(mode, str) else mode or ["updates"]
        self._modes = [each.removesuffix("-tuple") for each in modes]
        self._asked: dict[str, Interrupt] = {}
        self._is_paused = False
        observer = cast("ChunkObserver | None", task and task.run.observer)
        self._readers: Sequence[Stream] = (
            [each.stream for each in observer.for_subgraphs] if observer else ()
        )
        self._ns = namespace_of(task.attempt.task.ns) if task else ()

        wanted = [*self._modes, *(m for each in self._readers for m in sorted(each.modes))]
        wanted += ["updates"] if task else []  # They carry the interrupts.
        thread_id, sent = config[CONF].get("thread_id"), sendable_config(config)
        self.request: dict[str, Any] = {
            "thread_id": None if thread_id is None else str(thread_id),
            "config": sent,
            "stream_mode": [f"{m}-tuple" if m == "messages" else m for m in dict.fromkeys(wanted)],
            "stream_subgraphs": subgraphs or bool(self._readers),
            "if_not_exists": "create",
        }
        self._give(input)
        if task is not None:
            self._mark = numbered(task.attempt.task.ns, task.attempt.count("remote"))
            sent.setdefault("metadata", {})[_CALLER] = self._mark
        elif config[CONF].get("checkpoint_id"):
            self.request["checkpoint"] = checkpoint_of(config)
        self.request |= options
        self.may_have_begun = task is not None and task.attempt.is_resumed and thread_id is not None

    def _give(self, input: Any) -> None:
        command = sendable_command(input) if isinstance(input, Command) else None
        self.request |= {"input": input if command is None else None, "command": command}

    def continue_from(self, state: StateSnapshot) -> None:
        """Go on with this call's earlier work, if the thread has any, in place of starting anew."""
        task = self._task
        if task is None or (state.metadata or {}).get(_CALLER) != self._mark:
            return
        answers, pending = {}, []
        for question in state.interrupts:
            answer = find_answer(task.run, task.attempt, question.id)
            if answer is MISSING:
                pending.append(question)
            elif isinstance(answer, Wait):
                pending.append(_until_woken(task, answer))
            else:
                answers[question.id] = answer
                note_answer(task.run, task.attempt, question.id, MISSING)
        if pending and not answers:
            raise GraphInterrupt(tuple(pending))
        self._give(Command(resume=answers) if answers else None)

    def chunks(self, part: StreamPart) -> Iterator[Any]:
        """Yield what the caller gets for an event, and pass it to the streams around the node."""
        mode, *inner = part.event.split(NS_SEP)
        ns = (*self._ns, *inner)
        data: Any = tuple(part.data) if mode == "messages" else part.data
        if mode == "error":
            raise RemoteException(data)
        if mode == "gap":
            logger.warning("Some events of a remote run were lost: %s", data)
        pauses = mode in ("values", "updates") and isinstance(data, dict) and INTERRUPT in data
        asked = interrupts_in(data[INTERRUPT]) if pauses else ()
        values = data
        if pauses and mode == "values":
            values = {key: value for key, value in data.items() if key != INTERRUPT}
        if pauses and self._task is not None:
            self._is_paused = self._is_paused or not inner
            self._asked.update({each.id: each for each in asked if not inner})
            held: Event = (ns, mode, values, asked)
            if mode == "updates":
                held = (ns, mode, {INTERRUPT: asked}, ())
            for reader in self._readers:
                if mode in reader.modes:
                    reader.held.append(held)
            return
        for reader in self._readers:
            if mode in reader.modes:
                reader.put(ns, mode, data)
        if mode not in self._modes or (inner and not self._subgraphs):
            return
        if self._is_v2:
            questions = asked if mode == "values" else ()
            yield {"type": mode, "ns": ns, "data": values, "interrupts": questions}
        elif self._subgraphs:
            yield (ns, data) if self._is_bare else (ns, mode, data)
        else:
            yield data if self._is_bare else part._replace(data=data)

    def finish(self) -> None:
        """Pause the calling node if the remote run paused."""
        task = self._task
        if task is None or not self._is_paused:
            return
        # LangGraph's server gives a node's next question the id of its last.
        for id in self._asked.keys() & dict(task.attempt.answers).keys():
            if task.run.root.answers is not None:
                task.run.root.answers.withdraw(id)
        raise GraphInterrupt(tuple(self._asked.values()))


def _until_woken(task: NodeContext, wait: Wait) -> Wait:
    """Return a short sleep in place of a remote wait that is due, but that has not ended there.

    Its own server ends it, and would refuse the timeout as a late answer. Each sleep needs a new
    id, since the claim keeps those that have ended.
    """
    assert task.run.root.answers is not None
    own_id = interrupt_id(wait.id, len(task.run.root.answers.ended))
    text = "Waiting for the remote thread to wake."
    return Wait(value=text, id=own_id, kind="sleep", due=now() + _LOOK_AGAIN)
