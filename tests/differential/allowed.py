"""The differences from LangGraph that a case may show. Each is a row of docs/differences.md.

A rule is given a call and one difference in what it did, and tells whether it explains that.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from tests.differential import observe
from tests.differential.cases import nodes_of
from tests.differential.play import THREAD
from tests.differential.scene import node_place


@dataclass
class Rule:
    """`parts_threads` says that the two threads differ from here on, which ends the case."""

    name: str
    excuses: Callable
    parts_threads: bool


RULES = []
WORD = re.compile(r"\w+")
CALL_NUMBER = re.compile(r"\|\d+")
RACE = "Which siblings of a failed node finish"
LATE_JOIN = "A join that is stored in the background"
EARLY_JOIN = 'A join in a step that pauses under `durability="exit"`'
LOST_FAILURE = "A failure beside a handoff"
BY_CHANCE = {LATE_JOIN, LOST_FAILURE}  # no case shows these every time
if sys.version_info >= (3, 13):  # LangGraph seldom shows this one there.
    BY_CHANCE.add(EARLY_JOIN)


def allowed(name, *, parts_threads=False):
    def add(excuses):
        RULES.append(Rule(name, excuses, parts_threads))
        return excuses

    return add


def tasks_of(snapshot):
    """Yield the tasks of a snapshot and of its subgraphs."""
    for task in getattr(snapshot, "tasks", ()):
        yield task
        yield from tasks_of(task.state)


def only_theirs(difference):
    """Return the chunks that LangGraph has besides ours, if that is the whole difference."""
    if difference.path[0] != "chunks" or difference.path[2:] != ("chunks",):
        return []
    extra = list(difference.theirs)
    for chunk in difference.ours:
        if chunk not in extra:
            return []
        extra.remove(chunk)
    return extra


def is_shown(difference):
    """Tell whether a difference is in a description of the thread, and not in what ran."""
    is_chunk = difference.path[0] == "chunks" and {"checkpoints", "debug"} & {*difference.path}
    return difference.path[0] in ("state", "history") or bool(is_chunk)


# What a caller sees differs, and the threads stay alike.


@allowed("Writes that cannot be merged")
def _(scene, difference):
    if difference.path[0] == "chunks" and difference.path[2:] == ("chunks",):
        is_last_lost = difference.ours[:-1] == difference.theirs
        return is_last_lost and observe.error_name(scene.theirs.error) == "InvalidUpdateError"
    return difference.path == ("state",) and difference.theirs == "InvalidUpdateError"


@allowed("A question in a subgraph that is then cancelled")
def _(scene, difference):
    is_unsent = difference.path[-1] == "pauses" and not difference.ours
    return is_unsent and any(v.ending == "CancelledError" for v in scene.ours.visits)


@allowed("Short-lived keys of a paused step")
def _(scene, difference):
    is_short_lived = difference.path[-2:] in (("values", "note"), ("values", "topic"))
    return difference.path[0] == "state" and is_short_lived and difference.theirs is ...


@allowed("A question that has been answered")
def _(scene, difference):
    is_list = is_shown(difference) and difference.path[-1] == "interrupts"
    is_list = is_list and ... not in (difference.ours, difference.theirs)
    return (
        is_list and scene.calls("answer") and all(q in difference.theirs for q in difference.ours)
    )


@allowed("An error that a later attempt got past")
def _(scene, difference):
    is_error = is_shown(difference) and difference.path[-1] == "error"
    # A chunk gives a task's questions only if it gives no error.
    is_hidden = difference.path[-1] == "interrupts" and difference.theirs is ...
    is_stale = (is_error and difference.ours in (None, ...)) or is_hidden
    return is_stale and any(each.ours.error for each in scene.earlier)


@allowed("A cancelled node")
def _(scene, difference):
    if extra := only_theirs(difference):
        return all("'error': 'CancelledError'" in repr(each) for each in extra)
    if difference.path[-1] == "interrupts" and difference.ours is ...:  # an error is in its place
        return any(task.error == "CancelledError()" for task in tasks_of(scene.ours.before))
    is_error = is_shown(difference) and difference.path[-1] == "error"
    return is_error and (difference.ours, difference.theirs) in (
        ("CancelledError", None),
        ("CancelledError", ...),
    )


@allowed("A node that fails after its answer")
def _(scene, difference):
    has_failed = scene.ours.error or scene.ours.handled
    extra = only_theirs(difference) if has_failed and scene.calls("answer") else []
    updates = [each.get("updates", {}) for each in extra]
    return extra and all([*each.get("data", each).values()] == [None] for each in updates)


@allowed("A call that names a subgraph's checkpoint")
def _(scene, difference):
    is_map = {"parents", "checkpoint_map"} & {*difference.path} and difference.ours is ...
    return is_map and any(each.ours.is_inside for each in scene.so_far)


@allowed("Tasks that the caller's `goto` started")
def _(scene, difference):
    """Only the checkpoint that the `Command` was given at may differ."""
    given = [each for each in scene.calls("command") if each.call.goto]
    if not given or not is_shown(difference):
        return False
    if difference.path[0] == "state":
        return any(each.ours.before.config == scene.ours.state.config for each in given)
    return bool({"next", "tasks", "interrupts"} & {*difference.path})


@allowed("An edit in the name of a finished task")
def _(scene, difference):
    return difference.path[0] == "history" and "result" in difference.path and scene.calls("edit")


@allowed("The order of a step's tasks after an edit")
def _(scene, difference):
    if difference.path[0] != "chunks" or not any(g.added_backwards for g in scene.graphs):
        return False
    is_moved = (
        scene.calls("edit") or scene.calls("command") or any(e.call.back for e in scene.so_far)
    )
    ours, theirs = (repr([*observe.chunks(scene.call, t)]) for t in (scene.ours, scene.theirs))
    return is_moved and sorted(WORD.findall(observe.plain(ours))) == sorted(
        WORD.findall(observe.plain(theirs))
    )


@allowed("An empty `Command`")
def _(scene, difference):
    return (difference.ours, difference.theirs) == ("EmptyInputError", "UnboundLocalError")


@allowed("Graphs called by parallel tools")
def _(scene, difference):
    def unnumbered(turn):
        listed = [observe.plain(each) for each in observe.chunks(scene.call, turn)]
        listed = [([s for s in ns if not s.isdigit()], *rest) for ns, *rest in listed]
        return sorted(CALL_NUMBER.sub("", repr(each)) for each in listed)

    is_numbered = difference.path[0] == "chunks" and scene.has(lambda n: "agent" in n.calls[1:])
    return is_numbered and unnumbered(scene.ours) == unnumbered(scene.theirs)


# The threads part.


@allowed("A cached node that was given an answer", parts_threads=True)
def _(scene, difference):
    return scene.calls("answer") and len(scene.theirs.hits) > len(scene.ours.hits)


@allowed("The messages of a cache hit", parts_threads=True)
def _(scene, difference):
    return any("messages" in hit for each in scene.so_far for hit in each.ours.hits)


@allowed("Writes that cannot be merged", parts_threads=True)
def _(scene, difference):
    """Without a snapshot, the call to LangGraph cannot name a question or a subgraph."""
    was_unreadable = scene.earlier and isinstance(scene.earlier[-1].theirs.state, Exception)
    return was_unreadable and (scene.ours.kind == "answer" or scene.call.inside)


@allowed("Resuming a thread that does not exist", parts_threads=True)
def _(scene, difference):
    return difference.ours == "CheckpointNotFoundError" and scene.ours.before.metadata is None


@allowed("A `Command` as a thread's first input", parts_threads=True)
def _(scene, difference):
    stored = [each for each in scene.so_far if each.ours.state and each.ours.state.metadata]
    started = [each for each in stored if each.ours.kind != "edit" or each.call.writes]
    return bool(started) and started[0].ours.kind == "command"


@allowed("Two `Command`s with updates at one checkpoint", parts_threads=True)
def _(scene, difference):
    given = [repr(each.ours.before.config) for each in scene.calls("command")]
    return len(given) > len(set(given))


@allowed("Answering a past checkpoint", parts_threads=True)
def _(scene, difference):
    return any(each.ours.is_past for each in scene.calls("answer"))


@allowed("Answering with a subgraph's config", parts_threads=True)
def _(scene, difference):
    return any(each.ours.is_inside for each in scene.calls("answer"))


@allowed("Replaying from inside a subgraph", parts_threads=True)
def _(scene, difference):
    return any(each.ours.is_inside for each in scene.calls("none"))


@allowed("A new answer after a failure", parts_threads=True)
def _(scene, difference):
    later = scene.calls("answer")[1:]
    return any(task.error for each in later for task in tasks_of(each.ours.before))


@allowed("Going on without answering the next question", parts_threads=True)
def _(scene, difference):
    answered_at = [each.ours.before.config for each in scene.calls("answer")]
    return scene.ours.kind in ("none", "command") and scene.ours.before.config in answered_at


@allowed("An answer without an id", parts_threads=True)
def _(scene, difference):
    def pauses(turn):
        return Counter((v.name, v.input) for v in turn.visits if v.ending == "GraphInterrupt")

    bare = [each for each in scene.calls("answer") if not each.ours.answered]
    here = [each for each in bare if each.ours.before.config == scene.ours.before.config]
    return here and (here[0] is not scene or pauses(scene.ours) != pauses(scene.theirs))


@allowed("A subgraph that remembers, inside one that saves nothing", parts_threads=True)
def _(scene, difference):
    unsaved = [graph for graph in scene.graphs if graph.checkpointer is False]
    is_nested = any(n.graph and n.graph.checkpointer for graph in unsaved for n in graph.nodes)
    return is_nested and scene.earlier


@allowed(EARLY_JOIN, parts_threads=True)
def _(scene, difference):
    is_longer = difference.path[-1] == "next" and len(difference.theirs) > len(difference.ours)
    has_join = any(graph.joins for graph in scene.graphs)
    return has_join and is_longer and scene.call.durability == "exit"


@allowed("Answers to a subgraph that saves nothing", parts_threads=True)
def _(scene, difference):
    def asks_unsaved(node):
        is_unsaved = node.graph and node.graph.checkpointer is False
        return is_unsaved and any(each.asks for each in nodes_of(node.graph))

    return scene.ours.kind == "answer" and scene.has(asks_unsaved)


@allowed("An async router after a handoff", parts_threads=True)
def _(scene, difference):
    return scene.can_hand_off and "aroute" in str((scene.theirs.error, *scene.theirs.handled))


@allowed("Finished work when a node is retried", parts_threads=True)
def _(scene, difference):
    def is_retried(visit):
        return any(v.ending == "Flaky" and visit.name[:-1].startswith(v.name) for v in visits)

    visits = [visit for each in scene.so_far for visit in each.theirs.visits]
    return any(map(is_retried, visits))


@allowed("Several handoffs from one step", parts_threads=True)
def _(scene, difference):
    places = [node_place(v) for v in scene.handoffs if v.ending == "returned"]
    steps = [(place[:-1], place[-1][0]) for place in places]
    return len(steps) > len(set(steps))


@allowed("Answers to parallel tool calls", parts_threads=True)
def _(scene, difference):
    endings = [Counter(visit.ending for visit in visits) for visits in scene.tool_steps]
    return any(each["GraphInterrupt"] > 1 for each in endings)


@allowed("A finished tool call beside one that pauses or fails", parts_threads=True)
def _(scene, difference):
    endings = [{visit.ending for visit in visits} for visits in scene.tool_steps]
    is_partial = any("returned" in each and len(each) > 1 for each in endings)
    return is_partial and scene.earlier and difference.path[0] in ("visits", "error")


@allowed("Tool calls still running when another pauses or fails", parts_threads=True)
def _(scene, difference):
    def is_outlived(visit, visits):
        is_later = scene.case.driver != "async" or any(v.ended > visit.ended for v in visits)
        return visit.ending != "returned" and len(visits) > 1 and is_later

    steps = [visits for visits in scene.tool_steps if visits[0] in scene.ours.visits]
    return any(is_outlived(visit, visits) for visits in steps for visit in visits)


@allowed("A finished error handler beside a node that pauses or fails", parts_threads=True)
def _(scene, difference):
    def handlers(*turns):
        return [v for turn in turns for v in turn.visits if v.name.endswith(" handler")]

    earlier = handlers(*(each.ours for each in scene.earlier))
    finished = {v.name for v in earlier if v.ending == "returned" and v.has_siblings}
    ours, theirs = (Counter(v.name for v in handlers(t)) for t in (scene.ours, scene.theirs))
    # One that is cancelled before it gets to its work leaves no visit, but it was announced.
    names = [f"'__error_handler__{name.partition(' ')[0][-1]}'" for name in finished]
    announced = [any(name in repr(each) for name in names) for each in only_theirs(difference)]
    return finished & (theirs - ours).keys() or (announced and all(announced))


@allowed(LOST_FAILURE, parts_threads=True)
def _(scene, difference):
    has_left = any(visit.has_siblings for visit in scene.handoffs)
    if not scene.is_ordered:  # the failure may have come before our handoff began
        has_left = has_left or any(v.ending == "ParentCommand" for v in scene.theirs.visits)
    is_raised = scene.ours.error and repr(scene.ours.error) != repr(scene.theirs.error)
    return has_left and (is_raised or len(scene.ours.handled) > len(scene.theirs.handled))


@allowed("The nodes of a cancelled subgraph", parts_threads=True)
def _(scene, difference):
    cancelled = [v for v in scene.ours.visits if v.ending == "CancelledError" and len(v.place) > 1]
    finished = [(v.name, v.input) for v in scene.theirs.visits if v.ending != "CancelledError"]
    return any((v.name, v.input) in finished for v in cancelled)


@allowed("The nodes of a cancelled subgraph", parts_threads=True)
def _(scene, difference):
    """An async handler waits before its visit begins, so it leaves none if it is cancelled."""
    if difference.path != ("visits",) or scene.case.driver != "async":
        return False
    failed = [v for v in scene.ours.visits if v.ending in ("Planned", "CancelledError")]
    inner = [v for v in failed if len(v.place) > 1]
    late = [v for v in scene.theirs.visits if v.name.endswith(" handler")]
    ours = {(v.name, v.input) for v in scene.ours.visits}
    return any(
        visit.ended < other.ended < handler.started
        for handler in late
        if (handler.name, handler.input) not in ours
        for visit in inner
        if handler.name == f"{visit.name} handler"
        for other in failed
    )


@allowed("A new call of a subgraph that remembers", parts_threads=True)
def _(scene, difference):
    is_moved = any(e.ours.kind in ("edit", "command") or e.ours.is_past for e in scene.so_far)
    was_left = scene.can_hand_off  # its last call is then unfinished
    is_skipped = was_left or len(scene.ours.visits) > len(scene.theirs.visits)
    goes_on = scene.ours.kind not in ("input", "edit") and scene.earlier
    return goes_on and (is_moved or is_skipped) and any(each.checkpointer for each in scene.graphs)


@allowed('Writes that cannot be merged under `durability="exit"`', parts_threads=True)
def _(scene, difference):
    late = [each.ours for each in scene.so_far if each.call.durability == "exit"]
    return any(observe.error_name(each.error) == "InvalidUpdateError" for each in late)


@allowed(LATE_JOIN, parts_threads=True)
def _(scene, difference):
    """LangGraph's thread may encode who has arrived only after the next step has added to it."""
    is_longer = difference.path[-1] == "next" and len(difference.theirs) > len(difference.ours)
    has_join = any(graph.joins for graph in scene.graphs)
    return is_shown(difference) and is_longer and has_join and scene.case.driver != "async"


@allowed("Naming the latest edit or fork again", parts_threads=True)
def _(scene, difference):
    target = scene.ours.target
    if scene.ours.kind != "none" or scene.ours.config == THREAD or scene.ours.is_past:
        return False
    has_run = any(t.result is not None or t.interrupts or t.error or t.state for t in target.tasks)
    return has_run and target.metadata["source"] in ("update", "fork")


@allowed("New input at a past checkpoint", parts_threads=True)
def _(scene, difference):
    remembers = any(graph.checkpointer for graph in scene.graphs)
    # Nodes that ignore the state show the subgraph's memory only in a later call.
    calls = scene.so_far if scene.case.is_blind else [scene]
    return remembers and any(each.ours.kind == "input" and each.ours.is_past for each in calls)


@allowed("Tasks that the caller's `goto` started", parts_threads=True)
def _(scene, difference):
    """LangGraph does not list their questions or their subgraphs, so the call cannot name them."""
    given = [each.ours.before.config for each in scene.calls("command") if each.call.goto]
    is_aimed = scene.ours.kind == "answer" and scene.ours.before.config in given
    return is_aimed or (given and scene.ours.is_inside != scene.theirs.is_inside)


@allowed("An edit and a pending `goto`", parts_threads=True)
def _(scene, difference):
    if scene.ours.kind != "edit" or scene.call.as_node is not None or scene.ours.error:
        return False
    kept = Counter(scene.ours.state.next) - Counter(getattr(scene.theirs.state, "next", ()))
    return kept and kept.keys() <= {task.name for task in scene.ours.target.tasks}


@allowed("An edit after a node with several triggers", parts_threads=True)
def _(scene, difference):
    return scene.ours.error is None and "Ambiguous" in str(scene.theirs.error)


@allowed("An edit after a caller's `Command`", parts_threads=True)
def _(scene, difference):
    given = [each.ours.before.config for each in scene.calls("command")]
    return any(each.ours.target.config in given for each in scene.calls("edit"))


@allowed("An edit while a subgraph is paused", parts_threads=True)
def _(scene, difference):
    is_inferred = scene.ours.kind == "edit" and scene.call.as_node is None
    return is_inferred and any(task.state for task in scene.ours.target.tasks)


@allowed('`durability="sync"` and a subgraph that saves nothing', parts_threads=True)
def _(scene, difference):
    is_unsaved = any(graph.checkpointer is False for graph in scene.graphs)
    errors = scene.theirs.error, *scene.theirs.handled
    is_broken = any(isinstance(each, AttributeError) for each in errors)
    return is_unsaved and is_broken and scene.call.durability == "sync"


@allowed('Subgraphs under `durability="exit"`', parts_threads=True)
def _(scene, difference):
    """LangGraph stores no subgraph that ended or failed, even if its caller is unfinished."""
    late = [each.ours for each in scene.so_far if each.call.durability == "exit"]
    if not any(task.state for each in late for task in tasks_of(each.state)):
        return False
    is_inner = difference.path.count("state") + difference.path.count("history") > 1
    return is_inner or scene.call.inside or len(scene.ours.visits) < len(scene.theirs.visits)
