"""Finds the names and graphs that a function refers to, directly or through what it calls."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any, Final

from langchain_core.runnables import Runnable

from stepgraph.analysis._source import UNKNOWN, attribute_of
from stepgraph.engine.nesting import closure_of
from stepgraph.pregel.protocol import PregelProtocol

_MAX_OBJECTS: Final = 2000
_SCALARS: Final = frozenset({str, bytes, int, float, bool, type(None)})
# These packages never start a node or pause a run, and are too large to search.
_SKIPPED_PACKAGES: Final = frozenset(
    {*sys.stdlib_module_names, "stepgraph", "langchain_core", "pydantic", "httpx", "openai"}
)


@dataclass(slots=True)
class Mentions:
    """What some code, and all the code that it names, refers to.

    Attributes:
        names: Every global name and attribute name.
        functions: The program's own functions among them.
        is_complete: False if the search gave up, so that anything may be used.
    """

    names: set[str] = field(default_factory=set)
    graphs: list[Any] = field(default_factory=list)
    functions: list[FunctionType] = field(default_factory=list)
    is_complete: bool = True

    def may_use(self, *names: str) -> bool:
        """Tell whether one of the functions or classes may be used, under any alias."""
        return not self.is_complete or not self.names.isdisjoint(names)


def mentions_of(root: Any) -> Mentions:
    """Search breadth first from a function or a Runnable, without running any code."""
    found = Mentions()
    queue: list[tuple[Any, frozenset[str]]] = [(root, frozenset({"__call__"}))]
    seen: set[tuple[int, frozenset[str] | None]] = set()
    for thing, names in queue:
        kind = type(thing)
        identity = id(thing), None if kind is FunctionType else names
        if kind in _SCALARS or thing is UNKNOWN or identity in seen:
            continue
        seen.add(identity)
        if len(seen) > _MAX_OBJECTS:
            found.is_complete = False
            break
        if issubclass(kind, PregelProtocol):
            found.graphs.append(thing)
            continue
        if kind is FunctionType or issubclass(kind, type):
            found.names.add(thing.__name__)
            if _is_skipped(thing):
                continue
        if kind is FunctionType:
            names = _names_in(thing.__code__)
            found.names |= names
            found.functions.append(thing)
        elif kind is MethodType and type(thing.__func__) is FunctionType:
            names = frozenset() if _is_skipped(thing) else _names_in(thing.__func__.__code__)
        queue += [(each, names) for each in _referenced_by(thing, names)]
    return found


def _is_skipped(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _SKIPPED_PACKAGES


def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if type(each) is CodeType)
    return frozenset(code.co_names).union(*inner, ("__call__",))


def _referenced_by(thing: Any, names: frozenset[str]) -> Iterable[Any]:
    kind = type(thing)
    if kind is FunctionType:
        scope = thing.__globals__
        named = (scope.get(name, getattr(builtins, name, None)) for name in names)
        defaults = (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
        return (*named, *closure_of(thing).values(), *defaults)
    if kind is MethodType:
        return thing.__func__, thing.__self__
    if kind is partial:
        return thing.func, *thing.args, *thing.keywords.values()
    if kind in (dict, list, tuple, set, frozenset):
        return islice(thing.values() if kind is dict else thing, _MAX_OBJECTS)
    return _attributes(thing, names)


def _attributes(thing: Any, names: frozenset[str]) -> Iterator[Any]:
    if issubclass(type(thing), Runnable):  # It may call any of its attributes.
        yield from vars(thing).values()
        names |= {"invoke", "ainvoke", "_run", "_arun"}
    for name in names:
        yield attribute_of(thing, name)
