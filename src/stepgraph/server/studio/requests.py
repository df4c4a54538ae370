"""What the page sends."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from stepgraph._questions.tool_calls import Verdict
from stepgraph.server import limits
from stepgraph.server.models import Body, Breakpoints, Id, Text
from stepgraph.server.studio.forms.changes import Change

# The library takes any text as a thread's id, so here it is never part of a route's path.
ThreadId = Text


class Settings(Body):
    """What a run is started with, besides its input.

    Attributes:
        run: The run from which the page took them, if it did.
        before: The nodes to stop before. `after` has those to stop after.
    """

    assistant: Id
    run: Id | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)
    before: Breakpoints = Field(default_factory=list)
    after: Breakpoints = Field(default_factory=list)


class Launch(Body):
    """What every request that starts a run has.

    Attributes:
        step: Whether to stop before every step, whatever the breakpoints.
        tab: Stands for the browser tab, which can so tell its own answers from those of others.
    """

    settings: Settings
    step: bool = False
    tab: Id | None = None


class NewTurn(Launch):
    """New input. With no `thread`, one is made. A chat's `message` is added to the input.

    Attributes:
        checkpoint: The end of the branch to add to, if that is not the newest.
    """

    thread: ThreadId | None = None
    checkpoint: Id | None = None
    input: Any = None
    message: str | None = None


class Continuation(Launch):
    """Goes on after a breakpoint, a failure or Cancel, if the thread is still at `checkpoint`."""

    thread: ThreadId
    checkpoint: Id


class Review(BaseModel):
    """A decision about one tool call. An edit has the `change` to its arguments."""

    verdict: Verdict
    change: Change = Change()
    message: str | None = None


class Answer(Launch):
    """The answer to one question: a ready `choice` by its index, `reviews`, or else `value`.

    Attributes:
        version: That of the question as it was shown. If it has changed, the answer is refused.
    """

    thread: ThreadId
    question: Id
    version: Id | None = None
    choice: NonNegativeInt | None = None
    reviews: list[Review] | None = None
    value: Any = None


class Fork(Launch):
    """A new branch from a checkpoint.

    Attributes:
        change: An edit of the state or, at an input's checkpoint, of the input.
        as_node: The node to go on after. By default, those that led to the checkpoint.
        expected: The nodes that the page said would run. Without it, the branch is only saved.
    """

    thread: ThreadId
    checkpoint: Id
    change: Change | None = None
    as_node: Text | None = None
    expected: list[str] | None = None


class RunStop(Body):
    """The run to cancel."""

    thread: ThreadId
    run: Id


class GraphRead(Body):
    """The graph of an assistant, made with these settings, or else that of a thread."""

    settings: Settings
    thread: ThreadId | None = None


class Search(Body):
    """A page of a search. `cursor` is the `next` of the page before."""

    text: Text = ""
    cursor: Annotated[int, Field(ge=0, le=10**9)] = 0


class ThreadsSearch(Search):
    """`inbox` stands for the threads that wait for someone or something, oldest first."""

    status: Literal["idle", "busy", "interrupted", "error", "inbox"] | None = None


class ItemsSearch(Search):
    """A search of the store's items below a namespace."""

    prefix: list[Text] = Field(default_factory=list)


class PreviewsRead(Body):
    """The threads to describe."""

    ids: Annotated[list[ThreadId], Field(max_length=limits.PAGE_SIZE)]
