"""What a node or a router may return, as far as its source and its annotation show."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin, get_type_hints

from langchain_core.runnables import Runnable
from pydantic import BaseModel
from typing_extensions import is_typeddict

from stepgraph.analysis._source import UNKNOWN, Candidate, Function, Sources, attribute_of
from stepgraph.types import Command, Send

_MAX_CALL_DEPTH: Final = 4
_CONSTANTS: Final = (str, int, float, type(None), Enum)


@dataclass(frozen=True, slots=True)
class Result:
    """One way in which a function may return.

    Attributes:
        keys: The keys that it always writes.
        named_keys: Those that it may write, each with the place that names it.
        choices: Where it always goes: nodes, or keys of a router's path map.
        possible: Where it may also go.
        sends: The nodes that it may make a `Send` for.
        fanned: The nodes that get several `Send`s.
        is_open: Whether it may also go to nodes that could not be determined.
        is_sure: False if this may be dead code or a placeholder. No finding is based on it then.
        is_whole: Whether `named_keys` has every key that it may write.
    """

    place: str | None = None
    keys: frozenset[str] = frozenset()
    named_keys: Mapping[str, str] = field(default_factory=dict)
    choices: tuple[Hashable, ...] = ()
    possible: tuple[Hashable, ...] = ()
    sends: tuple[str, ...] = ()
    fanned: tuple[str, ...] = ()
    is_open: bool = False
    is_for_parent: bool = False
    is_sure: bool = True
    is_whole: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether `choices` are all that it starts."""
        return not (self.possible or self.sends or self.is_open)


OPEN: Final = Result(is_open=True, is_sure=False)
NOTHING: Final = Result(is_whole=True)
_SOME_UPDATE: Final = Result(is_sure=False)

_UNSURE: Final[Any] = {"is_sure": False, "is_whole": False, "named_keys": {}}

_Read = Callable[[Function, Candidate, int], Iterator[Result]]


class ResultReader:
    """Works out the results of one graph's nodes and routers.

    Args:
        schemas: The graph's state classes. As a return type, one guarantees no key.
    """

    def __init__(self, sources: Sources, schemas: Mapping[Any, Any]) -> None:
        self._sources, self._schemas = sources, schemas

    def results(self, function: Any) -> list[Result]:
        """Return what a node's function may return."""
        return self._returned(function, self._result, 0)

    def choices(self, function: Any) -> list[Result]:
        """Return what a router's function may return."""
        return self._returned(function, self._choice, 0)

    def raises(self, function: Any) -> bool:
        """Tell whether a function may end the run with a `raise` of its own."""
        found = self._function(function, 0)
        return found is None or found.syntax.raises

    def needed_keys(self, function: Any) -> list[str]:
        """Return the keys without which a node's function always raises `KeyError`."""
        found = self._function(function, 0)
        if found is None:
            return []
        reads = (each for each in found.syntax.first_reads() if found.is_state(each.value))
        keys = [found.value_of(each.slice) for each in reads]
        return [key for key in keys if isinstance(key, str)]

    def read_keys(self, function: Any) -> dict[str, str]:
        """Return the keys in a function's `state[key]`, `state.get(key)` and `state.key`."""
        found, keys = self._function(function, 0), dict[str, str]()
        if found is None:
            return keys
        for node in ast.walk(found.syntax.definition):
            match node:
                case ast.Subscript(state, key) | ast.Call(ast.Attribute(state, "get"), [key, *_]):
                    name = found.value_of(key)
                case ast.Attribute(state, name):
                    pass
                case _:
                    continue
            if isinstance(name, str) and found.is_state(state):
                keys.setdefault(name, found.place_of(node))
        return keys

    def _function(self, thing: Any, depth: int) -> Function | None:
        by_engine = depth == 0
        while type(thing) is partial:
            thing, by_engine = thing.func, False
        if not isinstance(thing, FunctionType | MethodType | type):
            thing = attribute_of(thing, "__call__")
        plain = getattr(thing, "__func__", thing)
        if type(plain) is not FunctionType or depth > _MAX_CALL_DEPTH:
            return None
        syntax = self._sources.syntax_of(plain)
        return None if syntax is None or syntax.is_generator else Function(thing, syntax, by_engine)

    def _returned(self, thing: Any, read: _Read, depth: int) -> list[Result]:
        function = self._function(thing, depth)
        if function is None:
            found = [OPEN]
        else:
            found = [r for v in function.syntax.returns for r in _each(function, v, read, depth)]
            if function.syntax.may_fall_off and read == self._result:
                found.append(replace(NOTHING, is_sure=False))
        if all(not result.is_open for result in found):
            return found
        hinted = self._hinted(thing, is_router=read != self._result)
        return [result for result in found if not result.is_open] + hinted if hinted else found

    def _hinted(self, function: Any, is_router: bool) -> list[Result] | None:
        """Return the results that a return annotation allows, if it rules any out."""
        if not isinstance(function, FunctionType | MethodType):
            return None
        try:
            hint = get_type_hints(function).get("return", Any)
        except Exception:  # An annotation is any expression, and may name what was never imported.
            return None
        code = inspect.unwrap(function).__code__
        place, found = f"{code.co_filename}:{code.co_firstlineno}", []
        for candidate in get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,):
            kind, inner = get_origin(candidate) or candidate, get_args(candidate)
            if is_router:
                if kind is not Literal:
                    return None
                found += [Result(place, choices=(choice,)) for choice in inner]
            elif kind is Command and inner and get_origin(inner[0]) is Literal:
                found.append(Result(place, possible=get_args(inner[0])))
            elif is_typeddict(candidate) and not self._is_a_state(candidate):
                named = dict.fromkeys(candidate.__annotations__, place)
                found.append(Result(place, _required_keys(candidate), named))
            elif _is_data(kind):
                found.append(_SOME_UPDATE)
            else:
                return None
        return found

    def _is_a_state(self, typed_dict: Any) -> bool:
        """A node is often hinted with the class that it takes, and returns a part of it."""
        return typed_dict in self._schemas

    def _result(self, function: Function, candidate: Candidate, depth: int) -> Iterator[Result]:
        node = candidate.expression
        called = function.value_of(node.func) if isinstance(node, ast.Call) else None
        if (update := _update(function, candidate)) is not None:
            yield update
        elif isinstance(node, ast.Call) and (get_origin(called) or called) is Command:
            yield from self._command(function, node, depth)
        elif _is_never_a_command(node) or function.is_state(node) or _is_data(called):
            yield _SOME_UPDATE
        elif isinstance(function.value_of(node), _CONSTANTS):
            yield NOTHING
        else:
            yield from self._composite(function, candidate, self._result, depth)

    def _choice(self, function: Function, candidate: Candidate, depth: int) -> Iterator[Result]:
        node = candidate.expression
        if isinstance(value := function.value_of(node), _CONSTANTS):
            yield Result(function.place_of(node), choices=(value,))
        elif isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not):
            yield from (Result(function.place_of(node), choices=(c,)) for c in (True, False))
        else:
            yield from self._composite(function, candidate, self._choice, depth)

    def _composite(
        self, function: Function, candidate: Candidate, read: _Read, depth: int
    ) -> Iterator[Result]:
        """Read what nodes and routers may both return: a list, a `Send`, or another's result."""
        node, place = candidate.expression, function.place_of(candidate.expression)
        is_altered = candidate.name in function.syntax.mutated | function.syntax.stored_keys.keys()
        if isinstance(node, ast.Call) and function.value_of(node.func) is Send:
            named = node.args[:1] or [each.value for each in node.keywords if each.arg == "node"]
            for each in function.candidates(named[0]) if named else ():
                name = function.value_of(each.expression)
                yield Result(place, sends=(name,)) if isinstance(name, str) else OPEN
            if not named:
                yield OPEN
        elif isinstance(node, ast.Call) and not is_altered:
            yield from self._returned(function.value_of(node.func), read, depth + 1)
        elif isinstance(node, ast.List | ast.Tuple) and not is_altered:
            yield _combine(place, [list(_each(function, e, read, depth)) for e in node.elts])
        elif isinstance(node, ast.ListComp) and not is_altered:
            items = list(_each(function, node.elt, read, depth))
            whole = _combine(place, [[*items, Result()]])
            is_every = len(items) == 1 and all(map(_takes_every_item, node.generators))
            yield replace(whole, fanned=whole.sends) if is_every else whole
        else:
            yield OPEN

    def _command(self, function: Function, call: ast.Call, depth: int) -> Iterator[Result]:
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        graph = function.value_of(given["graph"]) if "graph" in given else None
        if call.args or None in given or graph not in (None, Command.PARENT):
            yield OPEN
            return
        candidates = function.candidates(given["update"]) if "update" in given and not graph else ()
        updates = [_update(function, candidate) or _SOME_UPDATE for candidate in candidates]
        update = _combine(None, [updates or [Result()]])
        gotos = (
            _each(function, given["goto"], self._choice, depth) if "goto" in given else [Result()]
        )
        for goto in gotos:
            yield replace(
                goto,
                place=function.place_of(call),
                keys=update.keys,
                named_keys=update.named_keys,
                choices=tuple(choice for choice in goto.choices if choice is not None),
                is_for_parent=graph is not None,
            )


def _each(function: Function, node: ast.expr, read: _Read, depth: int) -> Iterator[Result]:
    for candidate in function.candidates(node):
        for result in read(function, candidate, depth):
            yield result if candidate.is_sure else replace(result, **_UNSURE)


def _update(function: Function, candidate: Candidate) -> Result | None:
    """Read a dict literal, or a call of `dict` or of a `TypedDict`."""
    node, syntax = candidate.expression, function.syntax
    if isinstance(node, ast.Dict):
        named = [(key and function.value_of(key), key or node) for key in node.keys]
    elif isinstance(node, ast.Call) and _makes_dict(function.value_of(node.func)):
        named = [(None, each) for each in node.args] + [(k.arg, k.value) for k in node.keywords]
    else:
        return None
    if candidate.name in syntax.mutated:
        return _SOME_UPDATE
    stored = [
        (function.value_of(key), key) for key in syntax.stored_keys.get(candidate.name or "", ())
    ]
    return Result(
        function.place_of(node),
        frozenset(key for key, _ in named if isinstance(key, str)),
        {key: function.place_of(at) for key, at in (*named, *stored) if isinstance(key, str)},
        is_whole=all(isinstance(key, str) for key, _ in (*named, *stored)),
    )


def _combine(place: str | None, items: Sequence[Sequence[Result]]) -> Result:
    """Return the result of a list, given the ways in which each of its items may turn out."""
    every = [result for ways in items for result in ways]
    fixed = [ways[0] for ways in items if len(ways) == 1]
    loose = [result for ways in items if len(ways) > 1 for result in ways]
    sent = [name for result in fixed for name in result.sends]
    if len({result.is_for_parent for result in every}) > 1:
        return OPEN
    return Result(
        place,
        frozenset().union(*(sure_keys(ways) for ways in items)),
        {key: at for result in every for key, at in result.named_keys.items()},
        tuple(choice for result in fixed for choice in result.choices),
        (*(c for r in loose for c in r.choices), *(c for r in every for c in r.possible)),
        tuple(name for result in every for name in result.sends),
        tuple(name for name in dict.fromkeys(sent) if sent.count(name) > 1),
        is_open=any(result.is_open for result in every),
        is_for_parent=any(result.is_for_parent for result in every),
    )


def sure_keys(results: Sequence[Result]) -> frozenset[str]:
    """Return the keys that are written by every one of the results."""
    return frozenset.intersection(*(result.keys for result in results)) if results else frozenset()


def _takes_every_item(loop: ast.comprehension) -> bool:
    if loop.ifs or any(isinstance(node, ast.Slice) for node in ast.walk(loop.iter)):
        return False
    return not isinstance(loop.iter, ast.List | ast.Tuple) or len(loop.iter.elts) > 1


def _required_keys(typed_dict: Any) -> frozenset[str]:
    """Under postponed annotations, `__required_keys__` overlooks `NotRequired`."""
    hints = typed_dict.__annotations__
    return frozenset(k for k in typed_dict.__required_keys__ if "NotRequired" not in str(hints[k]))


def _is_never_a_command(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return not isinstance(node.op, ast.Add | ast.Mult)  # These two also make lists.
    return isinstance(node, ast.JoinedStr | ast.Compare | ast.UnaryOp | ast.DictComp | ast.Set)


def _makes_dict(called: Any) -> bool:
    return called is dict or (called is not UNKNOWN and is_typeddict(called))


def _is_data(kind: Any) -> bool:
    """Tell whether the instances of a class can be neither commands nor lists of them."""
    if not isinstance(kind, type) or issubclass(kind, Command | Send | Runnable):
        return False
    return issubclass(kind, (*_CONSTANTS, Mapping, BaseModel)) or dataclasses.is_dataclass(kind)
