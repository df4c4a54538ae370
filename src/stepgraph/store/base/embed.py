"""From a stored value to the texts that stand for it, and from texts to vectors."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeAlias

from langchain_core.embeddings import Embeddings

__all__ = [
    "AEmbeddingsFunc",
    "EmbeddingsFunc",
    "EmbeddingsLambda",
    "ensure_embeddings",
    "get_text_at_path",
    "tokenize_path",
]

EmbeddingsFunc: TypeAlias = Callable[[Sequence[str]], list[list[float]]]
AEmbeddingsFunc: TypeAlias = Callable[[Sequence[str]], Awaitable[list[list[float]]]]

_TOKEN = re.compile(r"\[[^\]]*\]?|\{[^}]*\}?|[^.\[{]+")
_POSITION = re.compile(r"\[(-?\d+)\]")


class EmbeddingsLambda(Embeddings):
    """`Embeddings` made of one function, sync or async, from a list of texts to their vectors."""

    def __init__(self, func: EmbeddingsFunc | AEmbeddingsFunc) -> None:
        self.func: Any = func
        self._is_async = any(map(inspect.iscoroutinefunction, (func, type(func).__call__)))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Return a vector for each text."""
        if self._is_async:
            raise ValueError(
                "The embedding function is async, so only the store's async methods can use it. "
                "Call `aput` and `asearch`, or give a sync function."
            )
        return list(self.func(texts))

    def embed_query(self, text: str) -> list[float]:
        """Return the text's vector."""
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        """`embed_documents` without blocking the event loop."""
        return list(await (self.func if self._is_async else super().aembed_documents)(texts))

    async def aembed_query(self, text: str) -> list[float]:
        """`embed_query` without blocking the event loop."""
        return (await self.aembed_documents([text]))[0]


def ensure_embeddings(
    embed: Embeddings | EmbeddingsFunc | AEmbeddingsFunc | str | None,
) -> Embeddings:
    """Make `Embeddings` of a function, or of a name such as `"openai:text-embedding-3-small"`."""
    if isinstance(embed, Embeddings):
        return embed
    if callable(embed):
        return EmbeddingsLambda(embed)
    if not isinstance(embed, str):
        raise ValueError(
            "An index needs `embed`: LangChain Embeddings, a function from texts to vectors, "
            f"or 'provider:model'. Got {embed!r}."
        )
    try:
        from langchain.embeddings import init_embeddings
    except ImportError as error:
        raise ValueError(
            f"Finding the embedding model {embed!r} by name needs LangChain. "
            "Run: pip install langchain"
        ) from error
    return init_embeddings(embed)


def tokenize_path(path: str) -> list[str]:
    """Split a path such as `"chapters[*].{title,text}"` into its steps."""
    return _TOKEN.findall(path)


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """Return the text of each value that `path` leads to. Lists and dicts are given as JSON.

    A path is made of `name`, `[2]`, `[-1]`, `[*]` or `*` for every member, and `{a,b.c}` for
    several paths. `"$"` is the whole of `obj`.
    """
    steps = [] if path in ("$", ["$"]) else tokenize_path(path) if isinstance(path, str) else path
    return [
        json.dumps(found, sort_keys=True, ensure_ascii=False)
        if isinstance(found, dict | list)
        else str(found)
        for found in _follow(obj, steps)
        if found is not None
    ]


def _follow(value: Any, steps: list[str]) -> Iterator[Any]:
    if not steps:
        yield value
        return
    step, rest = steps[0], steps[1:]
    if step.startswith("{") and step.endswith("}"):
        for choice in step[1:-1].split(","):
            yield from _follow(value, tokenize_path(choice.strip()))
        return
    members: list[Any] = []
    if isinstance(value, dict):
        members = [*value.values()] if step == "*" else [value.get(step)]
    elif isinstance(value, list):
        if step in ("*", "[*]"):
            members = value
        elif (position := _POSITION.fullmatch(step)) and -len(value) <= int(position[1]):
            members = value[int(position[1]) :][:1]
    for member in members:
        yield from _follow(member, rest)
