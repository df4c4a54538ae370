"""Telling from its code that a function only looks at its argument, and so cannot wait.

A thread would cost such a router many times its own work. When in doubt, the answer is no.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

from langchain_core.messages import BaseMessage

from stepgraph.types import Send

_MAY_WAIT = frozenset({"open", "input", "print", "eval", "exec", "globals", "__import__"})
_DATA = (str, bytes, int, float, Enum)
_HARMLESS_CLASSES = (Send, BaseMessage, BaseException, Enum)


def cannot_wait(func: Any) -> bool:
    """Tell whether all that `func` can reach, but for its argument, is data and such functions."""
    pending, seen = [func], set()
    for each in pending:
        if id(each) in seen or isinstance(each, _DATA):
            continue
        seen.add(id(each))
        if type(each) in (tuple, frozenset):
            pending += each
        elif type(each) is FunctionType:
            reached = _reached_by(each)
            if reached is None:
                return False
            pending += reached
        elif not (isinstance(each, type) and issubclass(each, _HARMLESS_CLASSES)):
            return False
    return True


def _reached_by(func: FunctionType) -> list[Any] | None:
    """Return the globals, cells and defaults of `func`, or `None` if it may do IO itself."""
    names = set()
    for instruction in _instructions(func.__code__):
        if instruction.opname == "IMPORT_NAME":
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.add(instruction.argval)
    own = {name: func.__globals__[name] for name in names if name in func.__globals__}
    if not _MAY_WAIT.isdisjoint(names):
        return None
    try:
        cells = [cell.cell_contents for cell in func.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return None
    defaults = (*(func.__defaults__ or ()), *(func.__kwdefaults__ or {}).values())
    return [*own.values(), *cells, *(each for each in defaults if each is not None)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
