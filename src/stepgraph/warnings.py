"""Warning categories. The `LangGraph*` names stay so that existing filters keep working."""

from __future__ import annotations

import warnings
from typing import Any

__all__ = [
    "GraphWarning",
    "LangGraphDeprecatedSinceV05",
    "LangGraphDeprecatedSinceV10",
    "LangGraphDeprecatedSinceV11",
    "LangGraphDeprecatedSinceV13",
    "LangGraphDeprecationWarning",
]


class GraphWarning(UserWarning):
    """A graph did something that is allowed, but is usually a mistake."""


class LangGraphDeprecationWarning(DeprecationWarning):
    """A name or argument that LangGraph has deprecated. It still works here."""

    def __init__(
        self,
        message: str,
        *args: object,
        since: tuple[int, int],
        expected_removal: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(message, *args)
        self.message = message
        self.since = since
        self.expected_removal = expected_removal or (since[0] + 1, 0)


class _Since(LangGraphDeprecationWarning):
    _version: tuple[int, int]

    def __init__(self, message: str, *args: object) -> None:
        super().__init__(message, *args, since=self._version)


class LangGraphDeprecatedSinceV05(_Since):
    """Deprecated in LangGraph 0.5."""

    _version = (0, 5)


class LangGraphDeprecatedSinceV10(_Since):
    """Deprecated in LangGraph 1.0."""

    _version = (1, 0)


class LangGraphDeprecatedSinceV11(_Since):
    """Deprecated in LangGraph 1.1."""

    _version = (1, 1)


class LangGraphDeprecatedSinceV13(_Since):
    """Deprecated in LangGraph 1.3."""

    _version = (1, 3)


def renamed(
    old: str, new: str, category: type[_Since] = LangGraphDeprecatedSinceV10, stacklevel: int = 3
) -> None:
    """Tell the caller's caller that `old` is now spelt `new`."""
    warnings.warn(f"`{old}` is deprecated; use `{new}`.", category, stacklevel=stacklevel)


def renamed_argument(
    kwargs: dict[str, Any],
    old: str,
    new: str,
    value: Any,
    category: type[_Since] = LangGraphDeprecatedSinceV10,
) -> Any:
    """Return `value`, the argument `new`, or else what was passed under its old name."""
    if old not in kwargs:
        return value
    renamed(old, new, category, stacklevel=4)
    return kwargs[old] if value is None else value
