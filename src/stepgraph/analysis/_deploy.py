"""Finds the unfinished threads that a graph's new code cannot resume."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, Literal, get_origin

from pydantic import BaseModel, ValidationError
from typing_extensions import is_typeddict

from stepgraph.analysis._outline import Outlines
from stepgraph.checkpoint import Saver, ThreadInfo
from stepgraph.checkpoint.lineage import require_ours
from stepgraph.checkpoint.serde.jsonplus import UnknownObject
from stepgraph.constants import CONF, NS_END, TASKS
from stepgraph.drivers.blocking import BlockingDriver
from stepgraph.engine.run import Run
from stepgraph.engine.settings import Settings
from stepgraph.engine.stored import is_state_key
from stepgraph.engine.stranded import lost_work
from stepgraph.engine.task import Task, due_tasks, subgraph_ns
from stepgraph.engine.upgrade import restore
from stepgraph.errors import MigrationError, StorageError
from stepgraph.graph._schema import unqualified
from stepgraph.pregel import Pregel
from stepgraph.warnings import GraphWarning

Kind = Literal[
    "node-gone", "join-changed", "state-misfit", "class-moved", "migration-fails", "unreadable"
]
_Problem = tuple[Kind, str, str]

_PAGE: Final = 500
_MIGRATE: Final = "Raise the graph's version, and give it a migration that {}."
# For each built-in type, those that code written for it can take.
_FITS: Final[dict[Any, tuple[type, ...]]] = {
    str: (str,),
    bool: (bool, int),
    int: (int, float),
    float: (int, float),
    list: (list, tuple),
    dict: (dict,),
}


@dataclasses.dataclass(frozen=True, slots=True)
class StrandedThread:
    """One reason why a thread cannot go on. `subgraph` is empty, or such as `outer:inner`."""

    thread_id: str
    kind: Kind
    message: str
    fix: str
    subgraph: str = ""


def check_threads(
    graph: Pregel[Any, Any, Any, Any], saver: Saver, *, metadata: Mapping[str, Any] | None = None
) -> list[StrandedThread]:
    """Return why `graph` cannot resume some of a saver's paused, failed and running threads.

    Each is loaded as a run would load it, migrations included. No node runs and nothing is saved.

    Args:
        metadata: Only threads with these values, where several graphs share a database.
    """
    found, outlines = list[StrandedThread](), Outlines()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphWarning)  # What they warn of is reported.
        for thread in _unfinished(require_ours(saver), metadata):
            found += _Inspection(saver, thread.thread_id, outlines).of(graph, "", "")
    return found


def _unfinished(saver: Saver, metadata: Mapping[str, Any] | None) -> Iterator[ThreadInfo]:
    for status in ("paused", "failed", "running"):
        cursor = None
        while page := saver.list_threads(
            status=status, metadata=metadata, limit=_PAGE, cursor=cursor, newest_first=False
        ):
            yield from page
            cursor = page[-1].cursor


@dataclasses.dataclass
class _Inspection:
    saver: Saver
    thread_id: str
    outlines: Outlines

    def of(self, graph: Pregel[Any, Any, Any, Any], ns: str, path: str) -> Iterator[StrandedThread]:
        settings = Settings(graph._plan, {CONF: {"thread_id": self.thread_id}}, (), self.saver, ns)
        run = Run.alone(settings, BlockingDriver())
        tasks: Sequence[Task] = ()
        problems: list[_Problem] = []
        try:
            saved = self.saver.get_tuple({CONF: {"thread_id": self.thread_id, "checkpoint_ns": ns}})
            if saved is not None:
                restore(run, saved)
                tasks = due_tasks(run.position)
                problems += lost_work(run.position, tasks, is_paused=True)
                problems += _moved_classes(run) or self._misfits(graph, run, tasks)
        except MigrationError as error:
            problems.append(("migration-fails", str(error), "Mend the version or the migration."))
        except StorageError as error:
            problems.append(("unreadable", str(error), "See: stepgraph verify"))
        except Exception as error:  # A reducer or a channel cannot take what was stored.
            fix = _MIGRATE.format("converts the state")
            problems.append(("state-misfit", f"Loading its state raises {error!r}.", fix))
        for problem in dict.fromkeys(problems):
            yield StrandedThread(self.thread_id, *problem, path)
        for task in tasks:
            for child in () if task.has_finished else task.node.subgraphs:
                if isinstance(child, Pregel):
                    inner = subgraph_ns(task, child)
                    yield from self.of(child, inner, f"{path}{path and NS_END}{task.node.name}")

    def _misfits(self, graph: Any, run: Run, tasks: Sequence[Task]) -> Iterator[_Problem]:
        fix = _MIGRATE.format("converts the state")
        for task in tasks:
            try:
                task.input  # noqa: B018 (builds the node's model or dataclass)
            except Exception as error:
                reason = _reason(error)
                yield (
                    "state-misfit",
                    f"Node {task.node.name!r} cannot take its state: {reason}.",
                    fix,
                )
                return
        if graph._state_mapper is None:
            for key, value in run.position.state.values.items():
                hint = (
                    unqualified(run.settings.plan.channels[key].ValueType)
                    if is_state_key(key)
                    else Any
                )
                if (wanted := _misfit(hint, value)) is not None:
                    held = f"{value!r:.60}, a {type(value).__name__}"
                    yield "state-misfit", f"Key {key!r} holds {held}, and is now a {wanted}.", fix
        outline = self.outlines.of(graph)
        if outline is not None and len(tasks) == 1 and not tasks[0].has_finished:
            is_sent = tasks[0].index is not None
            present = {*run.position.state.values, *run.settings.plan.managed}
            if not is_sent and (lack := outline.first_missing_key(tasks[0].node.name, present)):
                message = "Node {!r} reads the key {!r}, which has no value.".format(*lack)
                yield "state-misfit", message, _MIGRATE.format(f"sets {lack[1]!r}")


def _moved_classes(run: Run) -> list[_Problem]:
    writes = [write for outcome in run.position.outcomes.values() for write in outcome.writes]
    held = [
        *run.position.state.values.items(),
        *writes,
        *((TASKS, send.arg) for send in run.position.state.sends),
    ]
    return [
        (
            "class-moved",
            f"{'A Send' if key == TASKS else f'Key {key!r}'} holds a {name}, which cannot be "
            "rebuilt, so nodes would get a dict of its fields.",
            "Import the class under its old name, or convert the value in a migration.",
        )
        for key, value in held
        for name in _unknown_classes(value)
    ]


def _unknown_classes(value: Any) -> Iterator[str]:
    queue = [value]
    for each in queue:
        if isinstance(each, UnknownObject):
            yield each.type_name
        if isinstance(each, dict):
            queue += each.values()
        elif isinstance(each, list | tuple | set | frozenset):
            queue += each
        elif isinstance(each, BaseModel):
            queue += vars(each).values()
        elif dataclasses.is_dataclass(each):
            queue += (getattr(each, field.name, None) for field in dataclasses.fields(each))


def _reason(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])


def _misfit(hint: Any, value: Any) -> str | None:
    """Return the type that plain data should be and is not. Nothing enforces such annotations."""
    kind = dict if is_typeddict(hint) else get_origin(hint) or hint
    if type(value) not in _FITS or not isinstance(kind, type):
        return None
    is_record = issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)
    return kind.__name__ if is_record or not isinstance(value, _FITS.get(kind, object)) else None
