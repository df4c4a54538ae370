"""Making a script's calls on one library, and noting all that a caller can see."""

import asyncio
import warnings
from dataclasses import dataclass, field
from string import ascii_letters

from langchain_core.messages import HumanMessage

from tests.differential.build import Builder, World
from tests.differential.cases import THREAD
from tests.differential.clock import VirtualLoop
from tests.differential.states import destinations, library, update


@dataclass
class Turn:
    """What one call did.

    Attributes:
        kind: The call's kind, with `proceed` decided.
        target: The snapshot that the call was aimed at.
        answered: The questions that an answer names by id.
        before: The thread before the call, with its subgraphs.
        state: The thread afterwards, with its subgraphs.
    """

    kind: str
    target: object
    config: dict
    before: object
    answered: list = field(default_factory=list)
    result: object = None
    error: Exception | None = None
    chunks: list = field(default_factory=list)
    visits: list = field(default_factory=list)
    streams: list = field(default_factory=list)
    handled: list = field(default_factory=list)
    hits: list = field(default_factory=list)
    state: object = None

    @property
    def is_past(self):
        """Whether the call named a root checkpoint other than the latest."""
        named = self.config["configurable"]
        root = named.get("checkpoint_map", {}).get("", named.get("checkpoint_id"))
        return root is not None and root != self.before.config["configurable"]["checkpoint_id"]

    @property
    def is_inside(self):
        return bool(self.config["configurable"].get("checkpoint_ns"))


class Player:
    """One thread of one case's graph on one library."""

    has_opened = False

    def __init__(self, name, case, saver=None):
        self.lib, self.case, self.world = library(name), case, World()
        self.loop = None
        if case.driver != "sync":
            self.loop = VirtualLoop() if case.driver == "async" else asyncio.new_event_loop()
            self.world.clock = self.loop.time
        self.saver = saver or (self.lib.InMemorySaver() if case.saves else None)
        builder = Builder(self.lib, self.world, case)
        self.graph = builder.compile(case.graph, self.saver)
        self.state = self.method("get_state", THREAD) if case.saves else None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.loop:
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
            self.loop.run_until_complete(self.loop.shutdown_default_executor())
            self.loop.close()

    def method(self, name, *args, **kwargs):
        if not self.loop:
            return getattr(self.graph, name)(*args, **kwargs)
        return self.loop.run_until_complete(getattr(self.graph, f"a{name}")(*args, **kwargs))

    def collect(self, items, name, *args, **kwargs):
        """Add to `items` what a method yields, up to any error."""

        async def read():
            async for item in getattr(self.graph, f"a{name}")(*args, **kwargs):
                items.append(item)

        if self.loop:
            self.loop.run_until_complete(read())
        else:
            items.extend(getattr(self.graph, name)(*args, **kwargs))
        return items

    def wind_down(self):
        """Wait for whatever a call that raised has left running."""
        if self.loop and (left := asyncio.all_tasks(self.loop)):
            self.loop.run_until_complete(asyncio.wait(left))

    def history(self, config=THREAD):
        return self.collect([], "get_state_history", config)

    def aim(self, call):
        """Return the snapshot that a call is aimed at, and its config."""
        target, config = self.state, THREAD
        if call.back and (history := self.history()):
            target = history[min(call.back, len(history)) - 1]
            config = target.config
        if call.inside and target:
            inner = next((task.state for task in target.tasks if task.state), None)
            inner = getattr(inner, "config", inner)
            place = inner and {**THREAD["configurable"], **only_namespace(inner)}
            if place and (history := self.history({"configurable": place})):
                target = history[min(call.back // 2, len(history) - 1)]
                config = target.config
        return target, config

    def play(self, call, like=None):
        """Make a call. Given the other library's turn, decide what to send as that did."""
        target, config = self.aim(call)
        kind = like.kind if like else call.kind
        if kind == "proceed":
            kind = "answer" if questions(target) else "none" if is_waiting(target) else "input"
        if kind == "input" and config["configurable"].get("checkpoint_ns"):
            target, config = self.state, THREAD  # only the root takes input
        turn = Turn(kind, target, config, self.state)
        if like:
            turn.answered = like.answered
        elif len(asked := questions(target)) > 1 or call.by_id:
            turn.answered = [each.value for each in asked[: call.by_id or None]]
        self.world.visits, self.world.streams = turn.visits, turn.streams
        self.world.handled, self.world.hits = turn.handled, turn.hits
        self.world.is_editing = kind == "edit"
        try:
            with warnings.catch_warnings(action="ignore"):
                self.make(call, turn)
        except Exception as error:
            turn.error = error
        self.wind_down()
        self.world.position += 1
        if self.case.saves:
            try:
                turn.state = self.state = self.method("get_state", THREAD, subgraphs=True)
            except Exception as error:
                turn.state = error
        return turn

    def make(self, call, turn):
        word = f"#{self.world.position}"
        if turn.kind == "edit":
            values = update(self.lib, call.writes, word) or None
            turn.result = self.method("update_state", turn.config, values, call.as_node)
            return
        input = self.input(call, turn, word)
        config = {**turn.config, "recursion_limit": self.case.limit}
        options = {"version": call.version, "durability": call.durability if self.saver else None}
        if not call.modes:
            turn.result = self.method("invoke", input, config, **options)
            return
        options["stream_mode"] = call.modes[0] if len(call.modes) == 1 else list(call.modes)
        self.collect(turn.chunks, "stream", input, config, subgraphs=call.subgraphs, **options)

    def new_turn(self, word):
        if self.case.graph.schema == "plain":
            return {"log": [word]}
        # These ids include the names of nodes, so a node's `named` message replaces an old one.
        ids = ascii_letters[: 0 if self.has_opened else self.case.opening]
        self.has_opened = True
        opening = [HumanMessage(f"Old {id}", id=id) for id in ids]
        return {"log": [word], "messages": [*opening, ("user", word)]}

    def input(self, call, turn, word):
        lib = self.lib
        if turn.kind == "input":
            return self.new_turn(word)
        if turn.kind == "command":
            goto = destinations(lib, call.goto, self.graph.nodes, word)
            return lib.Command(update=update(lib, call.writes, word) or None, goto=goto)
        if turn.kind == "none":
            return None
        asked = [each for each in questions(turn.target) if each.value in turn.answered]
        bare = word + "".join(turn.answered)  # LangGraph may not list the question
        return lib.Command(resume={each.id: word + each.value for each in asked} or bare)


def only_namespace(config):
    return {"checkpoint_ns": config["configurable"]["checkpoint_ns"]}


def is_waiting(snapshot):
    return bool(snapshot and snapshot.tasks)


def questions(snapshot):
    """Return the questions of a snapshot's unfinished tasks."""
    tasks = snapshot.tasks if snapshot else ()
    return sorted((each for task in tasks for each in task.interrupts), key=lambda each: each.value)
