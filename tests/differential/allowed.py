"""The differences from LangGraph that a case may show. Each is a row of docs/differences.md."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.differential.cases import Call, Case, nodes_of
from tests.differential.play import Turn, questions


@dataclass
class Scene:
    """One call on both libraries, and the calls before it."""

    case: Case
    call: Call
    ours: Turn
    theirs: Turn
    earlier: tuple

    @property
    def so_far(self):
        return (*self.earlier, self)

    @property
    def is_ordered(self):
        """Whether the order in which nodes end is known."""
        return self.case.driver == "async" or not any(v.has_siblings for v in self.ours.visits)

    @property
    def is_in_past(self):
        return self.ours.is_past


@dataclass
class Rule:
    """`parts_threads` says that the two threads differ from here on, which ends the case."""

    name: str
    excuses: Callable
    parts_threads: bool


RULES = []


def allowed(name, *, parts_threads=False):
    def add(excuses):
        RULES.append(Rule(name, excuses, parts_threads))
        return excuses

    return add


DEFER_PAST_SENDS = "A deferred node and pending `Send`s"


def defer_past_sends(graph):
    """Make LangGraph count a `Send` as a trigger, so that the rest of the case can be compared."""
    graph.trigger_to_nodes = {**graph.trigger_to_nodes, "__pregel_tasks": []}


def tasks_of(snapshot):
    """Yield the tasks of a snapshot and of its subgraphs."""
    for task in getattr(snapshot, "tasks", ()):
        yield task
        yield from tasks_of(task.state)


def within(difference, *keys):
    return any(key in difference.path for key in keys)


@allowed("Writes that cannot be merged", parts_threads=True)
def _(scene, difference):
    return difference.path == ("state",) and difference.theirs == "InvalidUpdateError"


@allowed("Short-lived keys of a paused step")
def _(scene, difference):
    path = difference.path
    is_short_lived = path[-2:] in (("values", "note"), ("values", "topic"))
    return path[0] == "state" and is_short_lived and difference.theirs is ...


@allowed("Answering a past checkpoint", parts_threads=True)
def _(scene, difference):
    return any(each.ours.kind == "answer" and each.ours.is_past for each in scene.so_far)


@allowed("Resuming a thread that does not exist", parts_threads=True)
def _(scene, difference):
    return difference.ours == "CheckpointNotFoundError" and not scene.ours.target.metadata


@allowed("A question that has been answered")
def _(scene, difference):
    if difference.path[0] not in ("state", "history") or difference.path[-1] != "interrupts":
        return False
    was_answered = any(each.ours.kind == "answer" for each in scene.so_far)
    return was_answered and all(each in difference.theirs for each in difference.ours)


@allowed("An error that a later attempt got past")
def _(scene, difference):
    has_failed = any(each.ours.error or has_handoff(each) for each in scene.earlier)
    return (
        has_failed and difference.path[-1] == "error" != difference.path[0] and not difference.ours
    )


def has_handoff(scene):
    return any(node.hands_off for node in nodes_of(scene.case.graph))


@allowed("An async router after a handoff", parts_threads=True)
def _(scene, difference):
    return has_handoff(scene) and "aroute" in str(scene.theirs.error)


@allowed("A new answer after a failure", parts_threads=True)
def _(scene, difference):
    for each in scene.so_far:
        had_failed = any(task.error for task in tasks_of(each.ours.before))
        if (
            each.ours.kind == "answer"
            and had_failed
            and any(e.ours.kind == "answer" for e in each.earlier)
        ):
            return True
    return False


@allowed("The update of a node that failed")
def _(scene, difference):
    if difference.path[0] != "chunks" or difference.path[-1] != "chunks" or not scene.ours.error:
        return False
    extra = [each for each in difference.theirs if each not in difference.ours]
    return all(each in difference.theirs for each in difference.ours) and all(
        "updates" in each and repr(each).endswith(": None}}" + "}" * (scene.call.version == "v2"))
        for each in extra
    )


@allowed("A finished `@task` when its node is retried", parts_threads=True)
def _(scene, difference):
    retried = {f"{each.name} task" for each in scene.theirs.visits if each.ending == "Flaky"}
    counts = [
        sum(each.name in retried for each in turn.visits) for turn in (scene.ours, scene.theirs)
    ]
    return counts[0] < counts[1]


@allowed("The config of a call into a subgraph")
def _(scene, difference):
    is_map = within(difference, "parents", "checkpoint_map") and difference.ours is ...
    return is_map and any(each.ours.is_inside for each in scene.so_far)


@allowed("Replaying from inside a subgraph", parts_threads=True)
def _(scene, difference):
    return any(each.ours.is_inside and each.ours.kind == "none" for each in scene.so_far)


@allowed("A cancelled node")
def _(scene, difference):
    return difference.path[-1] == "error" and (difference.ours, difference.theirs) == (
        "CancelledError",
        None,
    )


@allowed("Answers to a subgraph that saves nothing", parts_threads=True)
def _(scene, difference):
    graphs = [node.graph for node in nodes_of(scene.case.graph) if node.graph]
    unsaved = [graph for graph in graphs if graph.checkpointer is False]
    return scene.ours.kind == "answer" and any(
        node.asks for each in unsaved for node in nodes_of(each)
    )


@allowed("An edit and a pending `goto`", parts_threads=True)
def _(scene, difference):
    if scene.ours.kind != "edit" or scene.call.as_node is not None or scene.ours.error:
        return False
    has_goto = any(node.gotos for node in nodes_of(scene.case.graph)) or any(
        e.call.goto for e in scene.earlier
    )
    ours, theirs = ([t.name for t in tasks_of(turn.state)] for turn in (scene.ours, scene.theirs))
    return has_goto and len(ours) > len(theirs)


@allowed("An edit after a node with several triggers", parts_threads=True)
def _(scene, difference):
    return scene.ours.error is None and "Ambiguous" in str(scene.theirs.error)


@allowed("`Command(resume=None)`, or an empty `Command`")
def _(scene, difference):
    return (difference.ours, difference.theirs) == ("EmptyInputError", "UnboundLocalError")


@allowed("A `Command` as a thread's first input", parts_threads=True)
def _(scene, difference):
    return scene.ours.kind == "command" and scene.ours.before.metadata is None


@allowed("Tasks that the caller's `goto` started")
def _(scene, difference):
    if difference.path[0] not in ("state", "history", "chunks") or not any(
        e.call.goto for e in scene.so_far
    ):
        return False
    is_list = difference.path[-1] in ("next", "tasks", "interrupts")
    return is_list and len(difference.ours) > len(difference.theirs)


@allowed("An edit after a caller's `Command`", parts_threads=True)
def _(scene, difference):
    return scene.ours.kind == "edit" and any(each.ours.kind == "command" for each in scene.earlier)


@allowed("An edit while a subgraph is paused", parts_threads=True)
def _(scene, difference):
    is_inferred = scene.ours.kind == "edit" and scene.call.as_node is None
    return is_inferred and any(task.state for task in scene.ours.target.tasks)


@allowed("An edit in the name of a finished task")
def _(scene, difference):
    is_result = difference.path[0] == "history" and "result" in difference.path
    return is_result and any(each.ours.kind == "edit" for each in scene.so_far)
