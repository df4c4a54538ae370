"""From a case's graph to a compiled graph of either library."""

import asyncio
import operator
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

from stepgraph._task import current_task
from tests.differential.cases import END, SEND

MODULES = ("graph", "types", "config", "runtime", "channels", "func", "checkpoint.memory")


class Planned(Exception):
    """The failure of a node that the case has fail."""


class Flaky(Exception):
    """The failure of a retried node's first attempt."""


def recent(old, new):
    """Bounded, since a subgraph hands its whole log back to its parent."""
    return (old + new)[-8:]


@cache
def library(name):
    """Return the public names of `stepgraph` or `langgraph`, and a state schema made with them."""
    modules = [import_module(f"{name}.{module}") for module in MODULES]
    names = {key: getattr(each, key) for each in modules for key in vars(each) if key[0] != "_"}
    lib = SimpleNamespace(**names)

    class State(TypedDict, total=False):
        log: Annotated[list, recent]
        total: Annotated[int, operator.add]
        last: str
        note: Annotated[str, lib.EphemeralValue(str, guard=False)]
        topic: Annotated[list, lib.Topic(object)]

    lib.State, lib.is_ours = State, name == "stepgraph"
    return lib


def digest(*parts):
    return zlib.crc32(repr(parts).encode())


def update(lib, keys, word):
    values = {"log": [word], "total": len(word), "last": word, "note": word, "topic": word}
    written = {key: values[key] for key in keys if key in values}
    return {**written, "log": lib.Overwrite([word])} if "reset" in keys else written


def destinations(lib, targets, names, word):
    """Turn targets into names and `Send`s, leaving out the nodes that shrinking has removed."""
    return [
        lib.Send(target[1:], {"log": [f"{word}{SEND}{position}"]}) if SEND in target else target
        for position, target in enumerate(targets)
        if target.lstrip(SEND) in (*names, END)
    ]


@dataclass
class Visit:
    """One run of a node's or a task's function. `place` is known only in stepgraph."""

    name: str
    input: str
    started: float
    place: tuple = ()
    has_siblings: bool = False
    ended: float | None = None
    ending: str | None = None


@dataclass
class World:
    """What the nodes of one graph know of the script, and tell of themselves."""

    clock: object = time.perf_counter
    position: int = 0
    visits: list = field(default_factory=list)


def _lineage():
    task = current_task("A generated node")
    while task is not None:
        yield task
        task = task.caller or task.run.parent


class Builder:
    def __init__(self, lib, world, is_async):
        self.lib, self.world, self.is_async = lib, world, is_async

    def compile(self, graph, checkpointer, outer=(), prefix=""):
        names = [node.name for node in graph.nodes]
        builder = self.lib.StateGraph(self.lib.State)

        def known(targets):
            return [name for name in targets if name in names]

        for node in graph.nodes[:: -1 if graph.added_backwards else 1]:
            policy = self.lib.RetryPolicy(initial_interval=0, jitter=False, retry_on=Flaky)
            builder.add_node(
                node.name,
                self.action(node, names, outer, prefix + node.name),
                defer=node.defer,
                retry_policy=policy if node.retried else None,
            )
        mapped = [node.name for node in graph.nodes if node.has_path_map]
        leaving = [(node.name, node.edges, node.routes) for node in graph.nodes]
        for source, edges, routes in [
            ("__start__", (names[0], *graph.starts), graph.routes),
            *leaving,
        ]:
            for target in known(edges):
                builder.add_edge(source, target)
            if routes:
                ends = known(sorted({each.lstrip(SEND) for route in routes for each in route}))
                path_map = [*ends, END] if source in mapped else None
                builder.add_conditional_edges(source, self.router(source, routes, names), path_map)
        for sources, target in graph.joins:
            if known(sources) and target in names:
                builder.add_edge(known(sources), target)
        return builder.compile(
            checkpointer, interrupt_before=known(graph.before), interrupt_after=known(graph.after)
        )

    def choose(self, source, choices, names, state):
        number = digest(source, sorted(state.items()))
        word = f"{source}{number % 97}"
        chosen = destinations(self.lib, choices[number % len(choices)], names, word)
        return chosen[0] if len(chosen) == 1 else chosen

    def router(self, source, routes, names):
        def route(state):
            return self.choose(source, routes, names, state)

        async def aroute(state):
            return route(state)

        return aroute if self.is_async else route

    def action(self, node, names, outer, label):
        child = node.graph and self.compile(node.graph, node.graph.checkpointer, names, label)
        if child and not node.wraps:
            return child
        job = self.job(label) if node.tasks else None

        def run(state, child):
            with self.visit(label, state):
                word = self.begin(node, label, state)
                heard = [each.result() for each in [job(word, n) for n in range(node.tasks)]]
                if child:
                    heard.append(child.invoke({"log": [word]}))
                return self.finish(node, names, outer, state, word, heard)

        async def arun(state, child):
            with self.visit(label, state):
                await self.pause(label, state)
                word = self.begin(node, label, state)
                heard = [await each for each in [job(word, n) for n in range(node.tasks)]]
                if child:
                    heard.append(await child.ainvoke({"log": [word]}))
                return self.finish(node, names, outer, state, word, heard)

        # Both libraries read a node's code to find its subgraph, which is quick if it is short.
        def short(state):
            return run(state, child)

        async def ashort(state):
            return await arun(state, child)

        return ashort if self.is_async else short

    def job(self, label):
        def work(word, number):
            with self.visit(f"{label} task", {word: number}):
                return f"{word}.{number}"

        async def awork(word, number):
            with self.visit(f"{label} task", {word: number}):
                await self.pause(word, {word: number})
                return f"{word}.{number}"

        return self.lib.task(awork if self.is_async else work, name="work")

    def pause(self, label, state):
        return asyncio.sleep(1 + digest(label, sorted(state.items())) % 65536 / 1024)

    @contextmanager
    def visit(self, name, state):
        visit = Visit(name, repr(sorted(state.items())), self.world.clock())
        if self.lib.is_ours:
            tasks = list(_lineage())[::-1]
            visit.place = tuple((task.step, task.node.name, task.path) for task in tasks)
            visit.has_siblings = not all(task.is_alone for task in tasks)
        self.world.visits.append(visit)
        try:
            yield
            visit.ending = "returned"
        except BaseException as error:
            visit.ending = type(error).__name__
            raise
        finally:
            visit.ended = self.world.clock()

    def begin(self, node, label, state):
        if node.says:
            metadata = self.lib.get_config()["metadata"]
            keys = ("step", "node", "triggers", "path", "checkpoint_ns")
            self.lib.get_stream_writer()({key: metadata[f"langgraph_{key}"] for key in keys})
        return f"{label}{digest(sorted(state.items())) % 97}"

    def finish(self, node, names, outer, state, word, heard):
        lib = self.lib
        heard += [lib.interrupt(f"{word}?{number}") for number in range(node.asks)]
        if self.world.position < node.fails:
            raise Planned(word)
        if node.retried and lib.get_runtime().execution_info.node_attempt == 1:
            raise Flaky(word)
        heard = [sorted(each.items()) if isinstance(each, dict) else each for each in heard]
        written = update(lib, node.writes, f"{word}:{digest(heard) % 97}" if heard else word)
        if node.hands_off and outer:
            goto = self.choose(word, node.gotos or ((),), outer, state)
            return lib.Command(graph=lib.Command.PARENT, update=written, goto=goto)
        if node.gotos:
            return lib.Command(update=written, goto=self.choose(word, node.gotos, names, state))
        return written
