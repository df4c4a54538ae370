"""Reads a function's source, and follows its names to the expressions that they stand for."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, MethodType
from typing import Any, Final, NamedTuple

from stepgraph.engine.nesting import closure_of

UNKNOWN: Final[Any] = object()

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_SCOPES: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_SIMPLE: Final = (ast.expr, ast.Expr, ast.Assign, ast.AnnAssign, ast.Return)
_DEFERRED: Final = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Sources:
    """Parses each file once."""

    def __init__(self) -> None:
        self._files: dict[str, dict[int, list[Definition]]] = {}
        self._syntax: dict[tuple[str, CodeType], Syntax | None] = {}

    def syntax_of(self, function: FunctionType) -> Syntax | None:
        """Return the function's definition, if its source can be identified for certain."""
        code = function.__code__
        key = code.co_filename, code
        if key not in self._syntax:
            if code.co_filename not in self._files:
                self._files[code.co_filename] = _index(code.co_filename, function.__globals__)
            on_line = self._files[code.co_filename].get(code.co_firstlineno, ())
            found = [each for each in on_line if _is_source_of(each, code)]
            # A lambda's code also lies within any lambda around it.
            self._syntax[key] = Syntax(max(found, key=lambda d: d.col_offset)) if found else None
        return self._syntax[key]


def _index(filename: str, module_globals: dict[str, Any]) -> dict[int, list[Definition]]:
    by_line: dict[int, list[Definition]] = {}
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its warnings were shown when it was imported.
        linecache.checkcache(filename)
        for node in ast.walk(ast.parse("".join(linecache.getlines(filename, module_globals)))):
            if isinstance(node, Definition):
                first = next(iter(getattr(node, "decorator_list", ())), node)
                by_line.setdefault(first.lineno, []).append(node)
    return by_line


def _is_source_of(definition: Definition, code: CodeType) -> bool:
    if getattr(definition, "name", "<lambda>") != code.co_name:
        return False
    if not isinstance(definition, ast.Lambda):
        return True
    body = definition.body
    spans = [
        ((line, column or 0), (end_line or line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column
    ]
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return bool(spans) and all(first <= start and end <= last for start, end in spans)


class Syntax:
    """What a function's syntax tree says, before any of its names is resolved.

    Attributes:
        assigned: The values of each local name that is only ever plainly assigned.
        stored_keys: For each name, the `key` of each `name[key] = ...`.
        mutated: The names whose objects may be changed in any other way.
        behind_setting: The ids of the syntax nodes under an `if` that tests only outside names.
            Such a condition is a setting, and may never be true.
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        body = definition.body
        nodes = list(_own_nodes([*body] if isinstance(body, list) else [body]))
        self.returns: list[ast.expr] = [] if isinstance(body, list) else [body]
        self.returns += [
            node.value or ast.copy_location(ast.Constant(None), node)
            for node in nodes
            if isinstance(node, ast.Return)
        ]
        self.raises = any(isinstance(node, ast.Raise | ast.Assert) for node in nodes)
        self.may_fall_off = isinstance(body, list) and not _exits(body)
        self.is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
        self.assigned: dict[str, list[ast.expr]] = {}
        self.stored_keys: dict[str, list[ast.expr]] = {}
        understood = {id(each) for value in self.returns for each in ast.walk(value)}
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Name):
                        self.assigned.setdefault(target.id, []).extend(filter(None, [node.value]))
                        understood.add(id(target))
                    elif isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
                        self.stored_keys.setdefault(target.value.id, []).append(target.slice)
                        understood.add(id(target.value))
        everything = list(ast.walk(definition))
        names = [node for node in everything if isinstance(node, ast.Name)]
        self.mutated = {name.id for name in names if id(name) not in understood}
        self.rebound = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
        for node in everything:
            for name in _bound_otherwise(node, understood):
                self.assigned.pop(name, None)
                self.rebound.add(name)
        own = self.rebound | {node.arg for node in everything if isinstance(node, ast.arg)}
        self.behind_setting = {
            id(inner)
            for node in nodes
            if isinstance(node, ast.If | ast.IfExp) and _tests_a_setting(node.test, own - {"self"})
            for inner in ast.walk(node)
        }

    def first_reads(self) -> Iterator[ast.Subscript]:
        """Yield the `name[key]` that every call evaluates before it can have changed `name`."""
        body = self.definition.body
        for statement in body if isinstance(body, list) else [body]:
            is_simple = isinstance(statement, _SIMPLE)
            parts: list[Any] = [statement if is_simple else getattr(statement, "test", None)]
            reads = []
            for node in parts:
                if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                    reads.append(node)
                    parts += [] if isinstance(node.value, ast.Name) else [node.value]
                elif isinstance(node, ast.IfExp | ast.BoolOp):
                    parts.append(node.test if isinstance(node, ast.IfExp) else node.values[0])
                elif node is not None and not isinstance(node, _DEFERRED):
                    parts += ast.iter_child_nodes(node)
            yield from reads
            first = self.definition.args.args[:2]
            used = {node.id for node in parts if isinstance(node, ast.Name)}
            if not is_simple or any(each.arg in used for each in first if each.arg != "self"):
                return

    def is_overridden(self, name: str) -> bool:
        """Tell whether one of a local name's values may be only a placeholder for another."""
        values, body = self.assigned[name], self.definition.body
        first = [getattr(each, "value", None) for each in body] if isinstance(body, list) else []
        return len(values) > 1 and any(value in first for value in values)


def _own_nodes(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            nodes += ast.iter_child_nodes(node)


def _tests_a_setting(test: ast.expr, own_names: set[str]) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(_tests_a_setting(part, own_names) for part in test.values)
    return not any(isinstance(node, ast.Name) and node.id in own_names for node in ast.walk(test))


def _bound_otherwise(node: ast.AST, understood: set[int]) -> list[str]:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()) if id(node) not in understood:
            return [node.id]
        case ast.NamedExpr(target=target) | ast.comprehension(target=target):
            return [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
        case ast.Global() | ast.Nonlocal():
            return node.names
        case ast.alias():
            return [node.asname or node.name]
        case ast.MatchAs(name=str(name)) | ast.FunctionDef(name=name):
            return [name]
    return []


def _exits(block: list[ast.stmt]) -> bool:
    """Tell whether a block always ends in `return` or `raise`."""
    match block[-1] if block else None:
        case ast.Return() | ast.Raise():
            return True
        case ast.If(body=body, orelse=orelse):
            return _exits(body) and _exits(orelse)
        case ast.With(body=body) | ast.AsyncWith(body=body):
            return _exits(body)
        case ast.Try(body=body, orelse=orelse, handlers=handlers):
            return _exits(orelse or body) and all(_exits(each.body) for each in handlers)
    return False


class Candidate(NamedTuple):
    """One of the expressions that a variable or a conditional may evaluate to.

    Attributes:
        is_sure: False for a placeholder that is reassigned, or code behind a setting.
        name: The local variable that it was assigned to, if any.
    """

    expression: ast.expr
    is_sure: bool = True
    name: str | None = None


class Function:
    """A function or bound method, with the objects that its names refer to.

    Args:
        by_engine: Whether it is called with the state alone, so that its defaults hold.
    """

    def __init__(self, bound: FunctionType | MethodType, syntax: Syntax, by_engine: bool) -> None:
        self._function: Any = getattr(bound, "__func__", bound)
        self.syntax = syntax
        code = self._function.__code__
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._owner = [bound.__self__] if isinstance(bound, MethodType) else []
        self._by_engine = by_engine

    @cached_property
    def _known(self) -> dict[str, Any]:
        function = self._function
        positional = self._parameters[: function.__code__.co_argcount]
        known = dict(zip(positional, self._owner, strict=False))
        if self._by_engine:
            defaults = function.__defaults__ or ()
            given = reversed(positional[len(self._owner) + 1 :])
            known |= zip(given, reversed(defaults), strict=False)
            known |= function.__kwdefaults__ or {}
            known = {k: v for k, v in known.items() if v is not None}  # `None` may be injected.
        return known | closure_of(function)

    def place_of(self, node: ast.expr | Definition) -> str:
        """Return `file:line`."""
        return f"{self._function.__code__.co_filename}:{node.lineno}"

    def is_state(self, node: ast.expr) -> bool:
        """Tell whether an expression is the state that the engine passed."""
        if not self._by_engine or not isinstance(node, ast.Name) or node.id in self.syntax.rebound:
            return False
        return node.id in self._parameters[len(self._owner) :][:1]

    def value_of(self, node: ast.expr) -> Any:
        """Return the object that a constant or a dotted name is, or `UNKNOWN`. No code runs."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name) if name not in self.syntax.rebound:
                if name in self._known or name in self._locals:
                    return self._known.get(name, UNKNOWN)
                return self._function.__globals__.get(name, getattr(builtins, name, UNKNOWN))
            case ast.Attribute() if (owner := self.value_of(node.value)) is not UNKNOWN:
                found = attribute_of(owner, node.attr)
                # An instance's data may be different by the time the node runs.
                is_fixed = inspect.isclass(owner) or inspect.ismodule(owner) or callable(found)
                return found if is_fixed else UNKNOWN
        return UNKNOWN

    def candidates(self, node: ast.expr, via: tuple[str, ...] = ()) -> Iterator[Candidate]:
        """Yield what an expression may evaluate to, following conditionals and local variables."""
        match node:
            case ast.IfExp():
                yield from self.candidates(node.body, via)
                yield from self.candidates(node.orelse, via)
            case ast.Await():
                yield from self.candidates(node.value, via)
            case ast.Name(id=name) if self._is_followed(name) and name not in via and len(via) < 3:
                is_sure = not (
                    self.syntax.is_overridden(name) or id(node) in self.syntax.behind_setting
                )
                for value in self.syntax.assigned[name]:
                    for each in self.candidates(value, (*via, name)):
                        is_altered = name in self.syntax.mutated or each.name is None
                        held_by = name if is_altered else each.name
                        yield Candidate(each.expression, is_sure and each.is_sure, held_by)
            case _:
                yield Candidate(node, id(node) not in self.syntax.behind_setting)

    def _is_followed(self, name: str) -> bool:
        return bool(self.syntax.assigned.get(name)) and name not in self._parameters


def attribute_of(owner: Any, name: str) -> Any:
    """Return an attribute, or `UNKNOWN` if getting it would run code."""
    found = inspect.getattr_static(owner, name, UNKNOWN)
    kind = type(found)
    if kind is staticmethod:
        return found.__func__
    if kind is classmethod:
        return MethodType(found.__func__, owner if inspect.isclass(owner) else type(owner))
    if kind is FunctionType:
        is_method = inspect.getattr_static(type(owner), name, None) is found
        return MethodType(found, owner) if is_method else found
    return UNKNOWN if hasattr(kind, "__get__") else found
