"""Runs today's edges, routers and reducers over what a thread's nodes once returned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from msgspec.structs import replace

from stepgraph.analysis._branch_views import BranchViews
from stepgraph.analysis._diff import Change, Comparison
from stepgraph.analysis._expected import Expected
from stepgraph.analysis._findings import listed
from stepgraph.analysis._recording import Recording, Step, TaskResult
from stepgraph.analysis._values import from_json
from stepgraph.channels.base import MISSING
from stepgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.constants import CONF, START, TASKS, VERSION
from stepgraph.drivers.asynchronous import AsyncDriver
from stepgraph.drivers.blocking import BlockingDriver, complete
from stepgraph.engine.answers import Answers
from stepgraph.engine.execute import follow_routers, perform
from stepgraph.engine.plan import Write
from stepgraph.engine.ports import Driver
from stepgraph.engine.run import Run
from stepgraph.engine.stored import due_in, is_jump, is_state_key, started_by
from stepgraph.engine.task import Attempt, Task, due_tasks
from stepgraph.errors import GraphInterrupt, suggest
from stepgraph.graph.state import CompiledStateGraph
from stepgraph.observers import tracing
from stepgraph.pregel import Pregel, calls, configs


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first step that goes otherwise than it did.

    Attributes:
        checkpoint_id: The recorded checkpoint that the step made.
        kind: Whether it leads to other tasks, leaves another state, or fails.
        changes: From the recorded state to today's, or from the recorded `Send`s to today's.
    """

    step: int
    checkpoint_id: str
    kind: Literal["route", "state", "error"]
    nodes: tuple[str, ...]
    message: str
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True, slots=True)
class Replay:
    """The result of a replay, which is true if no step differs.

    Attributes:
        matched: How many steps ran and came out as recorded.
        skipped: How many were taken on trust: those of another version of the graph, and those
            whose results were not stored.
    """

    divergence: Divergence | None
    matched: int
    skipped: int

    def __bool__(self) -> bool:
        return self.divergence is None


def replay(
    graph: Pregel[Any, Any, Any, Any],
    recording: Recording,
    *,
    live: Collection[str] = (),
    ignore: Collection[str] = (),
    config: RunnableConfig | None = None,
    context: Any = None,
) -> Replay:
    """Take a recording through `graph` up to the first step that differs. Nothing is saved.

    The ids of messages are never compared.

    Args:
        live: The nodes to call, with the recorded answers. No other is called.
        ignore: Keys of the state that may differ, such as a timestamp.
        config: What routers and live nodes get, as they do `context`.
    """
    return complete(_Player(graph, BlockingDriver(), recording, live, ignore).play(config, context))


async def areplay(
    graph: Pregel[Any, Any, Any, Any],
    recording: Recording,
    *,
    live: Collection[str] = (),
    ignore: Collection[str] = (),
    config: RunnableConfig | None = None,
    context: Any = None,
) -> Replay:
    """Async form of `replay`, for async routers and live nodes."""
    return await _Player(graph, AsyncDriver(), recording, live, ignore).play(config, context)


class _Differs(Exception):
    def __init__(
        self, kind: Any, nodes: Iterable[str], message: str, changes: Iterable[Change] = ()
    ) -> None:
        super().__init__(kind, tuple(dict.fromkeys(nodes)), message, tuple(changes))


class _RecordedAnswers(Answers):
    """Answers in the order they were given, since the questions have other ids now."""

    def __init__(self, answers: list[Any]) -> None:
        super().__init__({})
        self._left = iter(answers)

    def find(self, question_id: str, may_inherit: Any) -> Any:
        if question_id not in self.by_id and (answer := next(self._left, MISSING)) is not MISSING:
            self.by_id[question_id] = answer
        return self.by_id.get(question_id, MISSING)


class _Player:
    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        driver: Driver,
        recording: Recording,
        live: Collection[str],
        ignore: Collection[str],
    ) -> None:
        if not isinstance(graph, CompiledStateGraph):
            raise TypeError(f"replay takes a compiled StateGraph, not a {type(graph).__name__}.")
        self._graph = graph.copy({"checkpointer": False, "cache": None})
        self._driver, self._recording = driver, recording
        self._live = _known(live, graph.builder.nodes, "live", "node")
        self._ignored = _known(ignore, graph.builder.channels, "ignore", "key")
        self._expected = Expected()
        self._state: dict[str, Any] = {}
        # The keys whose recorded values the run must take before its next step.
        self._stale: set[str] | None = set()
        self._branches: BranchViews | None = None

    async def play(self, config: RunnableConfig | None, context: Any) -> Replay:
        config = configs.merged({CONF: {"thread_id": self._recording.thread_id}}, config)
        settings = calls.new_run(
            self._graph, self._driver, config, calls.Options(context), ()
        ).settings
        # The saver stays empty, as the run has no recorder. It gives the state its versions.
        run = self._run = Run.alone(replace(settings, saver=InMemorySaver()), self._driver)
        tracing.connect(run, self._graph.name, ())
        run.position.take(None, keeps_versions=False)
        matched = skipped = 0
        previous = None
        for step in self._recording._steps:
            version = self._expected.value(VERSION)
            if (
                previous
                and step.tasks
                and run.settings.plan.version == (1 if version is MISSING else version)
            ):
                try:
                    await self._replay(step, previous)
                except _Differs as found:
                    return Replay(
                        Divergence(step.step, step.checkpoint_id, *found.args), matched, skipped
                    )
                matched += 1
            else:
                self._stale = self._expected.advance(step) | (self._stale or set())
                skipped += step.source == "loop"
                self._branches = None  # After an input or an edit, all see the whole state.
            previous = step
        if not matched:
            raise ValueError(
                f"Thread {self._recording.thread_id!r} has no step to replay. A step must have "
                f"been saved by version {run.settings.plan.version} of the graph, "
                'not with durability="exit", and not pruned since.'
            )
        return Replay(None, matched, skipped)

    async def _replay(self, step: Step, previous: Step) -> None:
        run = self._run
        if self._stale is not None:
            self._catch_up(previous, self._stale)
        assert run.position.state.versions is not None
        run.position.step, run.position.state.versions.changed = step.step, set()
        names = [result.node for result in step.tasks]
        with _failing("A Command's update", ()):
            run.position.state.write(_writes(step.command))
        tasks = due_tasks(run.position)
        results = {r.node if r.send is None else r.send: r for r in step.tasks}
        keys = [task.node.name if task.index is None else task.index for task in tasks]
        if {*keys} != results.keys():
            now = [task.node.name for task in tasks]
            raise _Differs("route", names, f"It ran {_tally(names)}, and now runs {_tally(now)}.")
        await self._perform_all(tasks, [results[key] for key in keys], _writes(step.command))
        names = [task.node.name for task in tasks]
        with _failing("Merging the writes", names):
            run.position.state.advance(tasks)
        self._compare_state(self._expected.advance(step), names)
        rerouted = [
            task.node.name
            for key, task in zip(keys, tasks, strict=True)
            if _jumps(task.writes) != _jumps(_writes(results[key].writes, jumps_only=True))
        ]
        self._compare_routes(rerouted or names)

    def _catch_up(self, step: Step, stale: set[str]) -> None:
        """Give the run the recorded checkpoint, keeping the values that it has right already."""
        run, self._stale = self._run, None
        self._state |= {key: self._expected.value(key) for key in stale}
        channels = {k: v for k, v in self._state.items() if v is not MISSING}
        channels |= self._expected.control()
        checkpoint, stop = empty_checkpoint(), run.position.stop
        checkpoint["channel_values"] = channels
        checkpoint["channel_versions"] = dict.fromkeys(channels, 1)
        run.position.take(CheckpointTuple({}, checkpoint, {"step": step.step - 1}))
        if step.tasks:  # The recursion limit counts from the input.
            run.position.stop = stop

    async def _perform_all(
        self, tasks: Sequence[Task], results: Sequence[TaskResult], command: Sequence[Write]
    ) -> None:
        branches = self._branches = self._branches_for(tasks, command)
        for place, (task, result) in enumerate(zip(tasks, results, strict=True)):
            if branches is not None:
                with _failing(f"Merging the branch of {task.node.name!r}", [task.node.name]):
                    branches.enter(place, task)
            await self._perform(task, result)
            if branches is not None:
                # Recorded values, because later results name messages by their recorded ids.
                values = [write for write in _writes(result.writes) if not is_jump(write[0])]
                branches.leave(place, task, values + [w for w in task.writes if is_jump(w[0])])

    def _branches_for(self, tasks: Sequence[Task], command: Sequence[Write]) -> BranchViews | None:
        """Return the branches that `tasks` are in, if the graph lets those run ahead."""
        if self._branches is not None and not any(is_jump(key) for key, _ in command):
            with _failing("Running ahead", [task.node.name for task in tasks]):
                if self._branches.go_on(tasks, command):
                    return self._branches
        is_split = self._run.settings.run_ahead and len(tasks) > 1
        return BranchViews(self._run.position, tasks) if is_split else None

    async def _perform(self, task: Task, result: TaskResult) -> None:
        name = task.node.name
        if name in self._live:
            self._run.root.answers = _RecordedAnswers(from_json(result.answers))
            await perform(self._run, task)
            with _failing(f"Node {name!r}", [name]):
                if task.error is not None:
                    raise task.error
            return
        task.writes = _own_writes(task, result)
        if not result.handled:
            attempt = Attempt(task, writes=[*task.writes, *task.node.edges])
            self._run.root.answers = _RecordedAnswers(from_json(result.answers))
            with _failing(f"A router after {name!r}", [name]):
                await follow_routers(self._run, attempt)
            task.writes, task.previews = attempt.writes, attempt.previews

    def _compare_state(self, recorded_keys: set[str], nodes: Sequence[str]) -> None:
        state = self._run.position.state
        assert state.versions is not None
        keys = recorded_keys.union(filter(is_state_key, state.versions.changed))
        now = {k: state.stored_form(k) if k in state.plan.kinds else MISSING for k in keys}
        self._state |= now
        doubtful = {key for key in keys if not self._expected.has(key, now[key])}
        compared = doubtful - self._ignored
        changes = Comparison(message_ids=False).of_states(
            {k: value for k in compared if (value := self._expected.value(k)) is not MISSING},
            {k: now[k] for k in compared if now[k] is not MISSING},
        )
        if changes:
            message = f"After {_tally(nodes)}, the state differs at {changes[0].path}."
            raise _Differs("state", nodes, message, changes)
        if doubtful:  # Later steps name messages by their recorded ids.
            self._stale = doubtful

    def _compare_routes(self, nodes: Sequence[str]) -> None:
        control = self._expected.control()
        then, now = (
            list(due_in(control)),
            [task.node.name for task in due_tasks(self._run.position)],
        )
        if Counter(then) != Counter(now):
            message = f"After {_tally(nodes)}, the thread went to {_tally(then)}, and now goes to"
            raise _Differs("route", nodes, f"{message} {_tally(now)}.")
        before, after = (
            {"sends": [{"node": send.node, "arg": send.arg} for send in sends]}
            for sends in (control.get(TASKS, ()), self._run.position.state.sends)
        )
        if changes := Comparison(message_ids=False).of_states(before, after):
            message = f"After {_tally(nodes)}, the Sends differ at {changes[0].path}."
            raise _Differs("route", nodes, message, changes)


@contextmanager
def _failing(who: str, nodes: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except GraphInterrupt as pause:
        asked = [question.value for question in pause.args[0]]
        raise _Differs(
            "error", nodes, f"{who} asks {listed(asked)}, with no recorded answer."
        ) from None
    except Exception as error:
        raise _Differs("error", nodes, f"{who} raises {error!r}.") from None


def _known(names: Collection[str], known: Collection[str], role: str, noun: str) -> set[str]:
    for name in (names := [names] if isinstance(names, str) else names):
        if name not in known:
            raise ValueError(f"{role} names {name!r}, which is no {noun}.{suggest(name, known)}")
    return set(names)


def _writes(recorded: Iterable[tuple[str, Any]], *, jumps_only: bool = False) -> list[Write]:
    return [(key, from_json(data)) for key, data in recorded if is_jump(key) or not jumps_only]


def _own_writes(task: Task, result: TaskResult) -> list[Write]:
    """Return what the node itself wrote, without what its edges and routers added."""
    writes, node = _writes(result.writes), task.node
    jumps = [write for write in writes if is_jump(write[0])]
    if result.gotos is not None:
        jumps = jumps[: result.gotos]
    elif not result.handled and (node.edges or node.routers):  # Not stored, as after an import.
        jumps = [jump for jump in jumps if _target(jump) in (node.destinations or ())]
    return [write for write in writes if not is_jump(write[0])] + jumps


def _target(jump: Write) -> str:
    return jump[1].node if jump[0] == TASKS else started_by(jump[0])


def _jumps(writes: Iterable[Write]) -> Counter[str]:
    return Counter(_target(write) for write in writes if is_jump(write[0]))


def _tally(names: Iterable[str]) -> str:
    """List nodes, each with its count if it comes several times."""
    counts = Counter("START" if name == START else repr(name) for name in sorted(names))
    return ", ".join(name + (f" ×{n}" if n > 1 else "") for name, n in counts.items()) or "END"
