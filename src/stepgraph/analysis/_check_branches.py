"""What `run_ahead=True` would gain for a graph's branches, and what it hides from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from stepgraph.analysis._findings import Finding, listed
from stepgraph.analysis._outline import Node, Outline
from stepgraph.analysis._timing import postorder
from stepgraph.constants import START

# The nodes of a branch, each with the number of steps from the split to its first run.
Branch = dict[str, int]


def splits(outline: Outline) -> Iterator[tuple[Node, list[Branch]]]:
    """Yield each node that starts several at once, with the branch that each of those begins."""
    place = {name: n for n, name in enumerate(postorder(outline.successors, outline.reachable))}
    # Without the edges that close a loop, whose sources a search leaves before their targets.
    forward = {
        name: [
            each for each in dict.fromkeys(outline.successors[name]) if place[each] < place[name]
        ]
        for name in place
    }
    entries = Counter(each for targets in forward.values() for each in targets)

    def branch(head: str) -> Branch:
        found, queue, arrived = {head: 1}, [head], Counter[str]()
        for name in queue:
            for each in forward[name]:
                arrived[each] += 1
                if arrived[each] == entries[each]:
                    found[each] = found[name] + 1
                    queue.append(each)
        return found

    for node in outline.live_nodes():
        results = (result for each in node.decisions for result in each.results if result.is_sure)
        started = max(([*r.choices, *node.sure_next] for r in results), key=len, default=node.edges)
        heads = [name for name in dict.fromkeys(started) if name in forward]
        if len(heads := [name for name in heads if not outline.nodes[name].is_deferred]) > 1:
            yield node, [branch(head) for head in heads]


def reads_of_siblings(outline: Outline) -> Iterator[Finding]:
    """Find the nodes that read a key which another branch has written by then."""
    for _, branches in splits(outline) if outline.runs_ahead else ():
        for reader, key, place, writer in _sibling_reads(outline, branches):
            yield Finding(
                "reads-sibling-write",
                f"Node {reader!r} reads {key!r}, which {writer!r} writes in another branch. The "
                "graph runs ahead, so it does not see that write.",
                f"If it needs it, join the branches before {reader!r}, or turn run_ahead off.",
                place,
                (reader, writer),
            )


def _sibling_reads(outline: Outline, branches: Sequence[Branch]) -> list[tuple[str, str, str, str]]:
    first_writes: dict[str, list[tuple[int, str, Branch]]] = {}
    for branch in branches:
        for name, step in branch.items():
            for key in {key for result in outline.nodes[name].results for key in result.named_keys}:
                first_writes.setdefault(key, []).append((step, name, branch))
    found = []
    for branch in branches:
        loops = _has_loop(outline, branch)
        for reader, step in branch.items():
            for key, place in outline.read_keys(reader).items() if loops or step > 1 else ():
                others = (each for each in first_writes.get(key, ()) if each[2] is not branch)
                if writer := next((name for at, name, _ in others if loops or at < step), None):
                    found.append((reader, key, place, writer))
    return found


def _has_loop(outline: Outline, branch: Branch) -> bool:
    after = outline.successors
    return any(
        branch.get(n, step + 1) <= step for name, step in branch.items() for n in after[name]
    )


def advice(outline: Outline) -> Iterator[Finding]:
    """Say where branches wait for each other and need not."""
    if outline.runs_ahead:
        yield from _open_routers(outline)
        return
    for node, branches in splits(outline):
        if any(len(branch) > 1 or _has_loop(outline, branch) for branch in branches):
            reads = [
                f"{r!r} would not see the {k!r} of {w!r}"
                for r, k, _, w in _sibling_reads(outline, branches)
            ]
            heads = [next(iter(branch)) for branch in branches]
            split = "START" if node.name == START else repr(node.name)
            yield _gain(f"The branches {listed(heads)} from {split}", node, heads, reads[:1])
            return
    for node in outline.live_nodes():
        for name in (name for each in node.decisions for r in each.results for name in r.fanned):
            sent = outline.nodes.get(name)
            if sent and any(result.sends for each in sent.decisions for result in each.results):
                yield _gain(f"The chains that Sends to {name!r} start", sent, [name], [])
                return


def _gain(subject: str, node: Node, names: Sequence[str], losses: Sequence[str]) -> Finding:
    return Finding(
        "could-run-ahead",
        f"{subject} wait for each other at every step.",
        "Compile with run_ahead=True, and each goes at its own pace."
        + "".join(f" But {loss} then." for loss in losses),
        node.place,
        tuple(names),
    )


def _open_routers(outline: Outline) -> Iterator[Finding]:
    names = {name: None for _, branches in splits(outline) for each in branches for name in each}
    for name in names:
        for router, spec in outline.builder.branches.get(name, {}).items():
            if spec.ends is None:
                yield Finding(
                    "could-run-ahead",
                    f"The router {router!r} after {name!r} has no path map, so it could start any "
                    "node, and the other branches wait for it.",
                    "Give add_conditional_edges the list of its targets.",
                    outline.nodes[name].place,
                    (name,),
                )
