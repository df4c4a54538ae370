"""One program, run on either library. As a script it serves calls on the real LangGraph."""

import operator
import pickle
import sys
import traceback
from contextlib import ExitStack
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from threading import Event
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from pydantic import BaseModel


class Address(BaseModel):
    city: str


class Customer(BaseModel):
    address: Address


def extend(entries, batches):
    return [*entries, *(entry for batch in batches for entry in batch)]


def embed(texts):
    return [[float("tea" in text), 1.0] for text in texts]


class Program:
    """Graphs on one database. Each method returns plain data, to compare across libraries."""

    def __init__(self, package, location, key=None, vectors=False):
        self.module = lambda name: import_module(f"{package}.{name}")
        self.types, self.ran, self.opened = self.module("types"), [], ExitStack()
        self._package = package
        self._kind = "postgres" if "://" in location else "sqlite"
        self._location, self._vectors, self._store = location, vectors, None
        saver = getattr(self.module(f"checkpoint.{self._kind}"), f"{self._kind.title()}Saver")
        self.saver = self.opened.enter_context(saver.from_conn_string(location))
        if key:
            encrypted = self.module("checkpoint.serde.encrypted").EncryptedSerializer
            self.saver.serde = encrypted.from_pycryptodome_aes(key=key)
        self.saver.setup()

    def close(self):
        self.opened.close()

    @property
    def store(self):
        if self._store is None:
            kind = getattr(self.module(f"store.{self._kind}"), f"{self._kind.title()}Store")
            index = {"dims": 2, "embed": embed} if self._vectors else None
            self._store = self.opened.enter_context(
                kind.from_conn_string(self._location, index=index)
            )
            self._store.setup()
        return self._store

    def origins(self):
        parts = {"graph": self.graph("chat"), "saver": self.saver, "serde": self.saver.serde}
        return {name: type(part).__module__.partition(".")[0] for name, part in parts.items()}

    def node(self, name, update=lambda state: {}):
        def run(state):
            result = update(state)
            self.ran.append(name)
            return result

        return name, run

    def graph(self, name):
        if name[0] == "versioned":
            return self._versioned(*name[1:])
        if name == "functions":
            return self._functions()
        library = self.module("graph")
        graph = getattr(self, f"_{name}")(library, library.START).compile(checkpointer=self.saver)
        runs_ahead = name == "branches" and self._package == "stepgraph"
        return graph.with_run_ahead() if runs_ahead else graph

    def _approval(self, library, start):
        """Pauses twice in one node, two subgraphs down, beside a task that has finished."""

        class State(TypedDict, total=False):
            customer: Customer
            answers: list
            checked: bool
            note: Any

        def ask(state):
            answers = [self.types.interrupt("refund?"), self.types.interrupt("sure?")]
            return {"answers": [state["customer"].address.city, *answers]}

        inner = library.StateGraph(State).add_node(*self.node("ask", ask)).add_edge(start, "ask")
        inner.add_node(*self.node("check", lambda _: {"checked": True})).add_edge(start, "check")
        middle = library.StateGraph(State).add_edge(start, "look")
        middle.add_sequence([self.node("look"), ("inner", inner.compile())])
        customer = Customer(address=Address(city="Oslo"))
        steps = [self.node("load", lambda _: {"customer": customer}), ("middle", middle.compile())]
        outer = library.StateGraph(State).add_sequence([*steps, self.node("pay")])
        return outer.add_edge(start, "load")

    def _remembering(self, library, start):
        """Pauses in a subgraph that keeps its state from one call to the next."""

        class Inner(TypedDict, total=False):
            notes: Annotated[list, operator.add]
            answers: list

        def ask(state):
            return {"notes": [self.types.interrupt("note?")]}

        steps = [self.node("look"), self.node("ask", ask)]
        steps.append(self.node("tell", lambda state: {"answers": state["notes"]}))
        inner = library.StateGraph(Inner).add_sequence(steps).add_edge(start, "look")
        outer = library.StateGraph(TypedDict("Outer", {"answers": list}))
        return outer.add_node("inner", inner.compile(checkpointer=True)).add_edge(start, "inner")

    def _logging(self, library, start):
        """Pauses in a subgraph that, on stepgraph, keeps a log of its writes for the parent."""

        class State(TypedDict, total=False):
            answers: Annotated[list, operator.add]

        steps = [self.node("look", lambda _: {"answers": ["looked"]})]
        steps.append(self.node("ask", lambda _: {"answers": [self.types.interrupt("well?")]}))
        inner = library.StateGraph(State).add_sequence(steps).add_edge(start, "look").compile()
        options = {"returns": "writes"} if self._package == "stepgraph" else {}
        return (
            library.StateGraph(State).add_node("inner", inner, **options).add_edge(start, "inner")
        )

    def _sent(self, library, start):
        """Sends three tasks to a subgraph, two of which pause."""

        class State(TypedDict, total=False):
            number: int
            answers: Annotated[list, operator.add]

        def ask(state):
            return {"answers": [state["number"] and self.types.interrupt(state["number"])]}

        inner = library.StateGraph(State).add_sequence([self.node("look"), self.node("ask", ask)])
        inner = inner.add_edge(start, "look").compile()
        outer = library.StateGraph(State)
        outer.add_node("inner", lambda state: {"answers": inner.invoke(state)["answers"]})
        sends = [self.types.Send("inner", {"number": number}) for number in range(3)]
        return outer.add_conditional_edges(start, lambda _: sends)

    def _branches(self, library, start):
        """Pauses in a node and a subgraph, beside a branch that on stepgraph has run ahead."""

        class State(TypedDict, total=False):
            answers: Annotated[list, operator.add]

        class Inner(TypedDict, total=False):
            said: str

        is_ahead = Event()

        def step(name, then=lambda: None):
            return self.node(name, lambda _: then() or {"answers": [name]})

        def ask(state):
            assert self._package != "stepgraph" or is_ahead.wait(30)
            return {"answers": [self.types.interrupt("one?")]}

        inner = library.StateGraph(Inner).add_edge(start, "look")
        tell = self.node("tell", lambda _: {"said": self.types.interrupt("two?")})
        inner = inner.add_sequence([self.node("look"), tell]).compile()
        outer = library.StateGraph(State).add_edge(start, "a1").add_edge(start, "b1")
        outer.add_sequence([step("a1"), step("a2"), step("a3", is_ahead.set)])
        outer.add_sequence([step("b1"), self.node("ask", ask)]).add_edge("b1", "inner")
        outer.add_node("inner", lambda _: {"answers": [inner.invoke({})["said"]]})
        return outer.add_node(*step("join")).add_edge(["a3", "ask", "inner"], "join")

    def _versioned(self, version, memory):
        """Pauses twice in a subgraph, whose node has another name in version 2."""
        library, name = self.module("graph"), f"inner{version}"

        class State(TypedDict, total=False):
            answers: list
            upgrades: int

        def ask(state):
            return {"answers": [self.types.interrupt("one?"), self.types.interrupt("two?")]}

        def upgrade(state):
            return state | {"upgrades": state.get("upgrades", 0) + 1}

        inner = library.StateGraph(TypedDict("Inner", {"answers": list}))
        inner.add_sequence([self.node("look"), self.node("ask", ask)]).set_entry_point("look")
        outer = library.StateGraph(State).add_node(name, inner.compile(checkpointer=memory))
        options = {}
        if version == 2 and self._package == "stepgraph":
            migration = library.Migration(upgrade, {"inner1": name})
            options = {"version": 2, "migrations": {2: migration}}
        return outer.set_entry_point(name).compile(checkpointer=self.saver, **options)

    def _functions(self):
        """An entrypoint that pauses between two tasks, and remembers its last result."""
        func = self.module("func")
        draft = func.task(name="draft")(self.node("draft", lambda text: text.upper())[1])
        send = func.task(name="send")(self.node("send", lambda text: text + "!")[1])

        @func.entrypoint(checkpointer=self.saver)
        def workflow(request, *, previous=None):
            text = draft(request["text"]).result() + self.types.interrupt("add?")
            return {"answers": [*(previous or {}).get("answers", []), send(text).result()]}

        return workflow

    def _chat(self, library, start):
        class State(TypedDict, total=False):
            messages: Annotated[list, library.add_messages]
            parts: Annotated[list, operator.add]
            value: Any

        def reply(state):
            count = len(state["messages"])
            if state["messages"][-1].content == "fail":
                raise ValueError("asked to fail")
            return {"messages": [AIMessage(f"reply {count}", id=f"reply {count}")]}

        builder = library.StateGraph(State).add_node(*self.node("reply", reply))
        builder.add_node("part", lambda number: {"parts": [number]}).add_edge(start, "reply")
        return builder.add_conditional_edges(
            "reply", lambda _: [self.types.Send("part", number) for number in (1, 2)]
        )

    def _delta(self, library, start):
        channel = self.module("channels").DeltaChannel(extend, snapshot_frequency=5)

        class State(TypedDict, total=False):
            log: Annotated[list, channel]
            reset: bool

        def work(state):
            return {"log": self.types.Overwrite(["reset"]) if state.get("reset") else ["work"]}

        builder = library.StateGraph(State).add_sequence(
            [self.node("work", work), self.node("rest")]
        )
        builder.add_node("beside", lambda _: {"log": ["beside"]}).add_edge(start, "beside")
        return builder.add_edge(start, "work")

    def run(self, graph, thread, input=None, resume=None, at=None, **options):
        """Return the output, the questions left open and the nodes that finished."""
        self.ran = []
        command = input if resume is None else self.types.Command(resume=resume)
        output = self.graph(graph).invoke(command, config(thread, at), **options)
        questions = {each.id: each.value for each in output.pop("__interrupt__", ())}
        return output, questions, sorted(self.ran)

    def say(self, thread, text, **options):
        """Take a turn of the chat, and return the text of every message."""
        message = {"role": "user", "content": text, "id": text}
        output, _, _ = self.run("chat", thread, {"messages": [message]}, **options)
        return [message.content for message in output["messages"]]

    def edit(self, graph, thread, values):
        self.graph(graph).update_state(config(thread), values)

    def history(self, graph, thread):
        return [
            {
                "id": state.config["configurable"]["checkpoint_id"],
                "parent": (state.parent_config or config(""))["configurable"].get("checkpoint_id"),
                "values": state.values,
                "next": state.next,
                "time": state.created_at,
                "step": state.metadata["step"],
                "tasks": [task.id for task in state.tasks],
            }
            for state in self.graph(graph).get_state_history(config(thread))
        ]

    def questions(self, graph, thread):
        state = self.graph(graph).get_state(config(thread))
        return {each.id: each.value for each in state.interrupts}

    def values(self, graph, thread):
        return self.graph(graph).get_state(config(thread)).values

    def put(self, namespace, key, value, **options):
        self.store.put(namespace, key, value, **options)

    def items(self, query=None):
        found = self.store.search((), query=query, limit=1000, refresh_ttl=False)
        items = [(i.namespace, i.key, i.value, i.created_at.replace(tzinfo=None)) for i in found]
        return items if query else sorted(items)


def config(thread, checkpoint_id=None):
    at = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
    return {"configurable": {"thread_id": thread, **at}, "metadata": {"user": "ada"}}


def logs(program):
    return [state["values"].get("log") for state in program.history("delta", "t")]


def keep_only_their_savers():
    """Answer `import langgraph` with stepgraph, but for the SQLite and Postgres savers."""
    from stepgraph import compat

    folders = [*find_spec("langgraph.checkpoint").submodule_search_locations]
    del sys.modules["langgraph"]
    compat.install()
    for kind in ("sqlite", "postgres"):
        spec = PathFinder.find_spec(f"langgraph.checkpoint.{kind}", folders)
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def serve():
    while True:
        try:
            settings, method, args, options = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        program = None
        try:
            program = Program("langgraph", **settings)
            reply = getattr(program, method)(*args, **options), None
        except Exception:
            reply = None, traceback.format_exc()
        if program is not None:
            program.close()
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
