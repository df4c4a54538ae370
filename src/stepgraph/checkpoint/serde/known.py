"""Which classes stored data may name, and how a name finds its class.

A class is stored as `module:QualifiedName`. One that this name does not lead to, such as a class
made inside a function, also gets a number such as `#2`. The number distinguishes it from other
classes of the same name in this process.
"""

from __future__ import annotations

import dataclasses
import sys
import threading
import typing
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from importlib import import_module
from types import BuiltinFunctionType, NoneType, UnionType
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from pydantic import BaseModel

from stepgraph.checkpoint.serde import standard
from stepgraph.checkpoint.serde.wire import (
    DATACLASS,
    DERIVED,
    ENUM,
    FOREIGN,
    MODEL,
    MODEL_V1,
    NAMED_TUPLE,
    SUBCLASS,
)

Allowed: TypeAlias = Iterable[tuple[str, ...] | type] | Literal[True] | None

_BUILTINS = (str, int, float, bytes, list, dict, tuple, set, frozenset)
_IMMUTABLE_TYPE = 1 << 8  # A bit of `__flags__`, which only classes written in C can have.
_MAX_NAMES = 10_000
_VALUE_MODULES = ("datetime", "decimal", "uuid")
UNIONS = (typing.Union, UnionType)

_lock = threading.Lock()
_names: WeakKeyDictionary[type, str] = WeakKeyDictionary()  # The stored name of each class.
_name_counts: Counter[str] = Counter()  # The last number given out for each name.
_numbered: WeakValueDictionary[str, type] = WeakValueDictionary()  # Classes by numbered name.
# The class last saved or registered under each name. The references are strong, so that a class
# made inside a function can still be loaded after that function has returned.
_latest: dict[str, type] = {}
_in_schema: WeakSet[type] = WeakSet()  # Classes that a state schema can hold.
_walked: WeakSet[Any] = WeakSet()  # Schemas that are registered already.


def _is_native(kind: type) -> bool:
    """Tell whether `kind` is written in C, so that its instances hold state we cannot see."""
    new = vars(kind).get("__new__")
    own_allocator = isinstance(new, BuiltinFunctionType) and new.__self__ is kind
    return own_allocator or bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _native_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__[:-1] if base is not typing.Generic and _is_native(base)]


def is_struct_sequence(kind: type) -> bool:
    """Tell whether `kind` is a named tuple written in C, such as `time.struct_time`."""
    has_constructor = "__new__" in vars(kind) and _is_native(kind)
    return has_constructor and kind.__base__ is tuple and "n_sequence_fields" in vars(kind)


def _is_named_tuple(kind: Any) -> bool:
    # A subclass may add a computed field to `_fields`, as `platform.uname_result` does. Its
    # names then no longer describe its items.
    declared = [base._fields for base in kind.__mro__ if "_field_defaults" in vars(base)]
    return bool(declared) and kind._fields == declared[0]


def builtin_base(kind: type) -> type | None:
    """Return the built-in type that `kind` extends, if its other bases are all plain Python."""
    bases = _native_bases(kind)
    return bases[0] if len(bases) == 1 and bases[0] in _BUILTINS and bases[0] is not kind else None


@lru_cache(maxsize=1024)
def family(kind: type) -> int | None:
    """Return the tag under which instances of `kind` are stored, if they can be."""
    if issubclass(kind, Enum):
        return ENUM
    if BaseModel in kind.__mro__:
        return MODEL
    if getattr(sys.modules.get("pydantic.v1.main"), "BaseModel", None) in kind.__mro__:
        return MODEL_V1
    if is_struct_sequence(kind):
        return SUBCLASS
    base = builtin_base(kind)
    if base is tuple and _is_named_tuple(kind):
        return NAMED_TUPLE
    if base is not None:
        return None if hasattr(kind, "__required_keys__") else SUBCLASS  # A TypedDict is no type.
    if dataclasses.is_dataclass(kind) and not _native_bases(kind):
        return DATACLASS
    if standard.splitter(kind):
        return None
    if standard.base_codec(kind):
        return DERIVED
    return FOREIGN if export_method(kind) else None


def export_method(kind: type) -> str | None:
    """Return the method through which LangGraph would take the data of an ordinary object."""
    methods = ("model_dump", "get_secret_value", "dict", "_asdict")
    return next((name for name in methods if callable(getattr(kind, name, None))), None)


def imported(name: str) -> Any:
    """Return what `name` leads to among the imported modules. No `__getattr__` is consulted."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found


def _plain_name(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _name(kind: type) -> str:
    with _lock:
        if kind not in _names:
            name = _plain_name(kind)
            if imported(name) is not kind:
                _name_counts[name] += 1
                name = f"{name}#{_name_counts[name]}"
            _names[kind] = name
        return _names[kind]


def _remember(kind: type, name: str) -> None:
    plain, _, number = name.partition("#")
    with _lock:
        if number:
            _numbered[name] = kind
        _latest.pop(plain, None)
        _latest[plain] = kind
        if len(_latest) > _MAX_NAMES:
            _name_counts.pop(oldest := next(iter(_latest)), None)
            del _latest[oldest]


def name_getter(kind: type) -> Callable[[], Any]:
    """Return a function that gives the name to store for `kind`, and notes that it was saved."""
    name, recipe = _name(kind), _describe_type(kind)
    stored = [name, recipe] if isinstance(recipe, list) else name
    plain, _, number = name.partition("#")

    def saved() -> Any:
        if _latest.get(plain) is not kind or (number and _numbered.get(name) is not kind):
            _remember(kind, name)
        return stored

    return saved


def _describe_type(hint: Any) -> Any:
    """Describe a type, so that another process can make `Page[Order]` from `Page` and `Order`."""
    generic = getattr(hint, "__pydantic_generic_metadata__", None) or {}
    origin = generic.get("origin") or typing.get_origin(hint)
    if origin is None:
        return _plain_name(hint) if isinstance(hint, type) else None
    arguments = generic.get("args") or typing.get_args(hint)
    head = "|" if origin in UNIONS else _describe_type(origin)
    return [head, *map(_describe_type, arguments)]


def register_schema(schema: Any) -> None:
    """Record the dataclasses, models, enums and named tuples that `schema` can hold.

    They are then rebuilt even if their names lead nowhere, as with classes made inside a function,
    and even by a strict serializer. They take the place of earlier classes of the same names.
    """
    with suppress(TypeError):
        if schema in _walked:
            return
        _walked.add(schema)
    pending, seen = [schema], {}
    while pending:
        hint = pending.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        pending += _parts_of(hint)
    kinds = [k for k in seen.values() if isinstance(k, type) and family(k) is not None]
    successors = {_plain_name(kind): kind for kind in kinds}
    if any(_latest.get(name, kind) is not kind for name, kind in successors.items()):
        with _lock:
            for name in list(_numbered):
                if successor := successors.get(name.partition("#")[0]):
                    _numbered[name] = successor
    for kind in kinds:
        _in_schema.add(kind)
        _remember(kind, _name(kind))


def _parts_of(hint: Any) -> Iterator[Any]:
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        yield hint.__origin__
    elif origin is Literal:
        yield from map(type, typing.get_args(hint))
    elif origin is not None:
        yield origin
        yield from typing.get_args(hint)
    elif isinstance(hint, type):
        if hint.__module__ != "builtins" and not hint.__module__.startswith("langchain_core."):
            yield from field_types(hint).values()
    else:  # An alias or a NewType.
        yield from (getattr(hint, a) for a in ("__value__", "__supertype__") if hasattr(hint, a))


def field_types(kind: Any) -> dict[str, Any]:
    """Return the annotations of a class's fields, as far as they can be resolved."""
    if family(kind) == MODEL:
        return {name: field.annotation for name, field in kind.model_fields.items()}
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, hint in getattr(base, "__annotations__", {}).items():
            # One at a time: a name that is local to a function must not hide the other fields.
            if isinstance(hint, type):
                hints[name] = hint
                continue
            with suppress(Exception):
                holder = type("Holder", (), {"__annotations__": {name: hint}})
                hints |= typing.get_type_hints(holder, namespace, {kind.__name__: kind})
    return hints


class ClassResolver:
    """Finds the class for a stored name, among those that one serializer may rebuild.

    Attributes:
        strict: Only classes in a schema, or listed, are found.
        imports_any: Any module that the data names may be imported.
        listed: The classes that the user allowed, by name. `None` if given only by name.
    """

    def __init__(self, allowed: Allowed, *, strict: bool) -> None:
        self.strict = strict
        self.imports_any = allowed is True
        self.listed: dict[str, type | None] = {}
        for entry in () if allowed is True or allowed is None else allowed:
            if isinstance(entry, type):
                self.listed[_plain_name(entry)] = entry
            elif isinstance(entry, tuple | list) and entry:
                self.listed[f"{'.'.join(entry[:-1])}:{entry[-1]}"] = None
            else:
                raise TypeError(f"Allow a class, or a (module, name) tuple, not {entry!r}.")

    def widened(self, allowed: Allowed) -> ClassResolver:
        """Return a resolver that also finds the classes in `allowed`."""
        wider = ClassResolver(allowed, strict=self.strict and allowed is not True)
        wider.imports_any |= self.imports_any
        wider.listed = self.listed | wider.listed
        return wider

    def is_trusted(self, kind: type) -> bool:
        """Tell whether the program chose `kind` for its state, rather than just imported it."""
        name = _plain_name(kind)
        return self.imports_any or name in self.listed or _latest.get(name) is kind

    def find(self, stored: Any) -> type | None:
        """Return the class that `stored` names, or `None`. Raise if it names a function."""
        name, recipe = stored if type(stored) is list else (stored, None)
        plain = name.partition("#")[0]
        found = self.listed.get(plain) or self._look_up(name, plain)
        if found is None:
            return self._make(recipe) if recipe else None
        if not isinstance(found, type):
            if callable(found) and name == plain:  # A numbered name never led to its class.
                raise ValueError(f"it names {display_name(name)}, a callable, which is never run")
            return None
        return found if family(found) is not None and self._permits(found) else None

    def _permits(self, kind: type) -> bool:
        names = (_plain_name(kind), f"{kind.__module__}:{kind.__name__}")
        listed = any(name in self.listed for name in names) if self.listed else False
        return not self.strict or listed or kind in _in_schema or is_struct_sequence(kind)

    def _look_up(self, name: str, plain: str) -> Any:
        if name != plain:
            found = _numbered.get(name) or _latest.get(plain)
            if found is not None:
                return found
        module, _, path = plain.partition(":")
        if module not in sys.modules and (self.imports_any or plain in self.listed):
            with suppress(ImportError):
                import_module(module)
        found = imported(plain)
        return found if found is not None else _latest.get(plain) or _by_short_name(module, path)

    def _make(self, recipe: Any) -> Any:
        """Follow a `_describe_type`. An argument that cannot be found becomes `Any`."""
        if type(recipe) is str:
            found = imported(recipe)
            simple = found in (*_BUILTINS, bool, Any) or recipe.partition(":")[0] in _VALUE_MODULES
            if recipe == "builtins:NoneType":
                return NoneType
            return found if simple and isinstance(found, type) else self.find(recipe)
        if recipe is None:
            return None
        head, *rest = recipe
        origin = typing.Union if head == "|" else self._make(head)
        arguments = tuple(self._make(argument) or Any for argument in rest)
        try:
            return None if origin is None else origin[arguments]
        except TypeError:
            return origin


def _by_short_name(module: str, path: str) -> type | None:
    """Find a class that LangGraph stored by its last name, or whose script is now a module."""
    for kind in reversed(list(_latest.values())):
        if path in (kind.__qualname__, kind.__name__) and (
            module == kind.__module__ or "__main__" in (module, kind.__module__)
        ):
            return kind
    return None


def display_name(stored: Any) -> str:
    """Return a stored class name as people write it."""
    name: str = stored[0] if type(stored) is list else stored
    return name.partition("#")[0].replace(":", ".")
