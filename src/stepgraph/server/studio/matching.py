"""Reads a search, and tests values against it the way that the page shows them."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, Final, NamedTuple

from stepgraph.server.studio.forms.showing import as_text, entered

_PART: Final = re.compile(r'([^\s="]+)=("(?:[^"\\]|\\.)*"|\S*)|"([^"]*)"|\S+')
_SPACED: Final = re.compile(r'(?<!\S)([^\s="]+)=([^\s"]+(?:\s+[^\s="]+(?!\S))+)')
_AS_PYTHON_SHOWS: Final = {"none": "null", "inf": "infinity", "-inf": "-infinity"}


class Term(NamedTuple):
    """`path=text`. The path is keys and indexes, joined by dots."""

    path: str
    text: str

    def matches(self, plain: Any) -> bool:
        """Tell whether some JSON has the text at the path. A list has what any of its items has."""
        return self._found(plain, re.sub(r"\[(\d+)\]", r".\1", self.path))

    def _found(self, plain: Any, path: str) -> bool:
        if not path and self._is_shown_by(entered(plain)):
            return True
        if isinstance(plain, list) and any(self._found(item, path) for item in plain):
            return True
        # A key may hold dots itself, so each key is tried against the start of the path.
        parts = enumerate(plain) if isinstance(plain, list) else ()
        return bool(path) and any(
            self._found(part, path[len(str(key)) + 1 :])
            for key, part in (plain.items() if isinstance(plain, dict) else parts)
            if f"{path}.".startswith(f"{key}.")
        )

    def _is_shown_by(self, value: Any) -> bool:
        text = self.text.casefold()
        if isinstance(value, str):
            return value.casefold() == text
        if type(value) is float:
            with suppress(ValueError):
                if value == float(text):
                    return True
        spelled = json.dumps(value) if type(value) is float else as_text(value)
        return spelled.casefold() == _AS_PYTHON_SHOWS.get(text, text)


def parse(search: str) -> tuple[list[Term], list[str]]:
    """Split a search into its terms, where the text may be quoted, and its other words."""
    terms, words = [], []
    for part in _PART.finditer(search):
        path, text, phrase = part.groups()
        if path is None:
            words.append(part[0] if phrase is None else phrase)
            continue
        with suppress(ValueError):
            text = json.loads(text) if text.startswith('"') else text
        terms.append(Term(path, text))
    return terms, words


def readings(search: str) -> list[tuple[list[Term], list[str]]]:
    """Parse a search in each way that it may be meant.

    The page shows text with no quotes, so the words after a term may be the rest of its value.
    """
    quoted = _SPACED.sub(lambda term: f"{term[1]}={json.dumps(term[2])}", search)
    return [parse(text) for text in dict.fromkeys((search, quoted))]


def has_words(text: str, words: list[str]) -> bool:
    """Tell whether a text holds every word, in any letter case."""
    return all(word.casefold() in text.casefold() for word in words)
