"""From a case's graph to a compiled graph of either library."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, HumanMessage

from stepgraph._task import current_task
from tests.differential import agents, observe
from tests.differential.cases import END, SEND, Graph, Node
from tests.differential.states import destinations, digest, items, update

# The graph that a tool of the kind `agent` calls.
SMALL_AGENT = Graph((Node("w", saying="chat"),), schema="chat")


class Planned(Exception):
    """The failure of a node that the case has fail."""


class Flaky(Exception):
    """The failure of a retried node's first attempt."""


@dataclass
class Visit:
    """One run of a node's or a task's function. `place` is known only in stepgraph."""

    name: str
    input: str
    started: float
    place: tuple = ()
    has_siblings: bool = False
    is_early: bool = False
    task_id: str = ""
    ended: float | None = None
    ending: str | None = None


@dataclass
class World:
    """What the nodes of one graph know of the script, and tell of themselves."""

    clock: object = time.perf_counter
    position: int = 0
    is_editing: bool = False
    visits: list = field(default_factory=list)
    streams: list = field(default_factory=list)  # The chunks of each graph that a node streamed.
    handled: list = field(default_factory=list)  # The errors that handlers were given.
    hits: list = field(default_factory=list)  # The writes that came from the cache.


def _lineage():
    node = current_task("A generated node")
    return node.run.lineage(node.attempt.task)


def _has_siblings(task):
    if task.position.settings.run_ahead:
        return True
    if task.caller is not None or task.index is not None or task.position.state.sends:
        return True
    return len(task.position.state.due()) > 1


def _is_sent(state):
    return state.keys() == {"log"} and len(state["log"]) == 1 and SEND in state["log"][0]


class Builder:
    def __init__(self, lib, world, case):
        self.lib, self.world, self.case, self.is_async = lib, world, case, case.driver == "async"

    def seen(self, state):
        """Return what a node or a router goes by."""
        if not self.case.is_blind:
            return items(state)
        metadata = {} if self.world.is_editing else self.lib.get_config()["metadata"]
        step = metadata.get("langgraph_step")  # LangGraph gives none to the routers of an edit
        return [step, [*state["log"]] if type(state) is dict and _is_sent(state) else None]

    def compile(self, graph, checkpointer, outer=(), prefix=""):
        names = [node.name for node in graph.nodes]
        builder = self.lib.StateGraph(self.lib.schemas[graph.schema])

        def known(targets):
            return [name for name in targets if name in names]

        for node in graph.nodes[:: -1 if graph.added_backwards else 1]:
            label = prefix + node.name
            action = self.action(node, graph, outer, label)
            options = self.policies(node, names, label)
            if graph.run_ahead and node.has_path_map and not node.hands_off:
                gotos = sorted({each.lstrip(SEND) for goto in node.gotos for each in goto})
                options["destinations"] = tuple(known(gotos))
            builder.add_node(node.name, action, **options)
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
            checkpointer,
            cache=None if len(prefix) == 2 else self.cache(),  # one level must not inherit it
            interrupt_before=known(graph.before),
            interrupt_after=known(graph.after),
            **({"run_ahead": True} if graph.run_ahead and self.lib.is_ours else {}),
        )

    def cache(self):
        world = self.world

        class Watched(self.lib.InMemoryCache):
            def get(self, keys):
                found = super().get(keys)
                world.hits += [dict(map(tuple, writes)) for writes in found.values()]
                return found

            async def aget(self, keys):
                return self.get(keys)

        return Watched()

    def policies(self, node, names, label):
        lib, given = self.lib, {"defer": node.defer}
        if node.retried:
            given["retry_policy"] = lib.RetryPolicy(
                initial_interval=0, jitter=False, retry_on=Flaky
            )
        if node.cached:  # All nodes share one function, so the key must tell them apart.
            given["cache_policy"] = lib.CachePolicy(
                key_func=lambda state: repr((label, items(state)))
            )
        if node.timeout and self.is_async:
            given["timeout"] = node.timeout
        if node.handler:
            given["error_handler"] = self.handler(node, names, label)
        return given

    def handler(self, node, names, label):
        def handle(state, error: self.lib.NodeError):
            with self.visit(f"{label} handler", state):
                self.world.handled.append(error.error)
                word = f"{error.node} {observe.handled_name(error.error)}"
                if node.handler == "fails" and self.world.position < 2:
                    raise Planned(word)
                goto = (node.handler_goto,) if node.handler == "goto" else ()
                return self.lib.Command(
                    update={"log": [word]}, goto=destinations(self.lib, goto, names, word)
                )

        async def ahandle(state, error: self.lib.NodeError):
            await self.pause(f"{label} handler", state)
            return handle(state, error)

        return ahandle if self.is_async else handle

    def tool_node(self, node, names, outer, label):
        agent = self.compile(SMALL_AGENT, None, prefix=label)
        later = names[names.index(node.name) + 1 :]

        def result(kind, word, call_id):
            if kind == "fails" and self.world.position < 2:
                raise Planned(word)
            return agents.tool_result(self.lib, kind, word, call_id, later, outer)

        def act(kind, word, call_id):
            with self.visit(f"{label} tool", {word: kind}):
                if kind == "agent":
                    word = agent.invoke({"messages": [HumanMessage(word)]})["messages"][-1].text
                return result(kind, word, call_id)

        async def aact(kind, word, call_id):
            with self.visit(f"{label} tool", {word: kind}):
                await self.pause(label, {word: kind})
                if kind == "agent":
                    reply = await agent.ainvoke({"messages": [HumanMessage(word)]})
                    word = reply["messages"][-1].text
                return result(kind, word, call_id)

        return self.lib.ToolNode([agents.tool(aact if self.is_async else act, self.is_async)])

    def choose(self, source, choices, names, state):
        number = digest(source, self.seen(state))
        word = f"{source}{number % 97}"
        chosen = destinations(self.lib, choices[number % len(choices)], names, word)
        return chosen[0] if len(chosen) == 1 else chosen

    def router(self, source, routes, names):
        def route(state):
            return self.choose(source, routes, names, state)

        async def aroute(state):
            return route(state)

        return aroute if self.is_async else route

    def action(self, node, graph, outer, label):
        names = [each.name for each in graph.nodes]
        if node.runs_tools:
            return self.tool_node(node, names, outer, label)
        child = node.graph and self.compile(node.graph, node.graph.checkpointer, names, label)
        if child and not node.wraps:
            return child
        job = self.job(label) if node.tasks else None
        chats = node.saying in ("chat", "quiet")

        def run(state, child):
            with self.visit(label, state):
                word = self.begin(node, label, state)
                heard = [each.result() for each in [job(word, n) for n in range(node.tasks)]]
                if child and node.streams:
                    heard.append(list(child.stream(**self.inner_call(node, word))))
                elif child:
                    heard.append(child.invoke(**self.inner_call(node, word)))
                reply = agents.MODEL.invoke(word) if chats else None
                return self.finish(node, graph, outer, state, word, heard, reply)

        async def arun(state, child):
            with self.visit(label, state):
                await self.pause(label, state)
                word = self.begin(node, label, state)
                heard = [await each for each in [job(word, n) for n in range(node.tasks)]]
                if child and node.streams:
                    heard.append(
                        [each async for each in child.astream(**self.inner_call(node, word))]
                    )
                elif child:
                    heard.append(await child.ainvoke(**self.inner_call(node, word)))
                reply = await agents.MODEL.ainvoke(word) if chats else None
                return self.finish(node, graph, outer, state, word, heard, reply)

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
        return asyncio.sleep(
            1 + digest(label, self.seen(state), *[0] * self.case.pace) % 65536 / 1024
        )

    @contextmanager
    def visit(self, name, state):
        visit = Visit(name, repr(self.seen(state)), self.world.clock())
        if self.lib.is_ours:
            tasks = list(_lineage())[::-1]
            visit.place = tuple((task.step, task.node.name, task.path) for task in tasks)
            visit.has_siblings = any(map(_has_siblings, tasks))
            visit.task_id = tasks[-1].id
            visit.is_early = tasks[-1].step > current_task("A generated node").run.position.step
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
        return f"{label}{digest(self.seen(state)) % 97}"

    def inner_call(self, node, word):
        """Return the arguments with which a node calls the graph that it wraps."""
        if node.varies:
            word += "'" * self.lib.get_runtime().execution_info.node_attempt
        arguments = {"input": {"log": [word]}}
        if node.graph.schema != "plain":
            arguments["input"]["messages"] = [HumanMessage(word)]
        if node.own_thread:
            arguments["config"] = {"configurable": {"thread_id": word}, "recursion_limit": 8}
        return arguments | ({"stream_mode": node.streams} if node.streams else {})

    def finish(self, node, graph, outer, state, word, heard, reply):
        lib, names = self.lib, [each.name for each in graph.nodes]
        heard += [lib.interrupt(f"{word}?{number}") for number in range(node.asks)]
        if self.world.position < node.fails:
            raise Planned(word)
        if node.retried and lib.get_runtime().execution_info.node_attempt == 1:
            raise Flaky(word)
        inner = next((each for each in heard if isinstance(each, dict)), {})
        heard = [self.summary(each) for each in heard]
        said = f"{word}:{digest(heard) % 97}" if heard else word
        written = update(lib, node.writes, said)
        if graph.schema != "plain" and (added := self.messages(node, said, inner, reply)):
            written["messages"] = added
        if node.hands_off and outer:
            goto = self.choose(word, node.gotos or ((),), outer, state)
            return lib.Command(graph=lib.Command.PARENT, update=written, goto=goto)
        goto = self.choose(word, node.gotos, names, state) if node.gotos else ()
        if node.returns == "list":
            return [*({key: value} for key, value in written.items()), lib.Command(goto=goto)]
        if node.returns == "instance" and graph.schema in ("model", "dataclass"):
            written = lib.schemas[graph.schema](**plain_values(written))
        return lib.Command(update=written, goto=goto) if node.gotos else written

    def summary(self, heard):
        """Return what a task, an answer or a graph gave a node, without what is random."""
        if isinstance(heard, list):  # The chunks of a graph that it streamed.
            self.world.streams.append(heard)
            return len(heard)
        if not isinstance(heard, dict):
            return heard
        if asked := heard.get("__interrupt__"):  # LangGraph lists them as the nodes happen to end
            heard = {**heard, "__interrupt__": sorted(asked, key=lambda each: each.value)}
        return observe.plain(items(heard))

    def messages(self, node, word, inner, reply):
        """Return the messages that a node adds, after those of the graph that it called."""
        own = {
            "reply": lambda: AIMessage(word),
            "named": lambda: AIMessage(word, id=node.name),
            "chat": lambda: reply,
        }
        added = [*inner.get("messages", ()), own[node.saying]()] if node.saying in own else []
        return [*added, agents.calling(node.calls, word)] if node.calls else added


def plain_values(written):
    """Leave out the writes that are not values of their key's type."""
    return {
        key: value
        for key, value in written.items()
        if key != "topic" and not hasattr(value, "value")
    }
