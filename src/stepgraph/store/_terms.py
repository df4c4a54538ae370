"""The terms under which a SQL store indexes an item, and the terms that a search looks up.

An item has one term for each prefix of its namespace, and one for each number or text in its
value. The index lists the items of each term, latest first, so a page costs the same however many
items there are.

A term is a hash of the field's path, a letter for the type, and the value in a form that sorts as
the values do. So an equality is one term, and a comparison is a range of terms.

Invariant: an item that meets a condition has a term in that condition's range, or has the term
`UNINDEXED`. The reverse need not hold, since hashes collide and values are shortened, so the search
still tests each item that it finds.

Terms are stored. Changing how they are made needs a new store format.
"""

from __future__ import annotations

import struct
from base64 import b64encode
from collections.abc import Iterator, Sequence
from decimal import Decimal
from hashlib import blake2b
from itertools import islice
from typing import Any, Final, NamedTuple

from xxhash import xxh3_64_hexdigest

from stepgraph.store._filters import Condition, as_number

# An item with more terms for its fields than this gets `UNINDEXED` in their place, which bounds the
# cost of a write. Every search with a filter tests such items one by one.
MAX_FIELD_TERMS: Final = 64
UNINDEXED: Final = "*"

_TEXT_KEPT: Final = 24  # Characters. A hash stands for the rest.
_AFTER_HASH: Final = "~"  # Sorts after any hexadecimal digit.
_AFTER_TEXT: Final = chr(0x10FFFF) * (_TEXT_KEPT + 1)


class TermRange(NamedTuple):
    """The terms from `low` to `high`, both included."""

    low: str
    high: str


def namespace_term(prefix: Sequence[str]) -> str:
    """Return the term of exactly the items in and under a namespace."""
    # Long enough never to collide, so that a search without a filter has nothing more to test.
    digest = blake2b(".".join(prefix).encode(errors="surrogatepass"), digest_size=15).digest()
    return "/" + b64encode(digest).decode()


def terms_of(namespace: Sequence[str], document: Any) -> list[str]:
    """Return an item's terms. `document` is its JSON form, or `None` if that cannot be read."""
    fields = list(islice(_field_terms("", document or {}), MAX_FIELD_TERMS + 1))
    if document is None or len(fields) > MAX_FIELD_TERMS:
        fields = [UNINDEXED]
    prefixes = [namespace_term(namespace[:length]) for length in range(len(namespace) + 1)]
    return list(dict.fromkeys(prefixes + fields))


def _field_terms(parent: str, fields: dict[str, Any]) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _field_terms(f"{parent}{key}.", value)
        elif isinstance(value, str):
            yield _text_term(parent + key, value)
            if as_number(value) is not None:  # Comparisons read such text as a number.
                yield _number_term(parent + key, float(value))
        elif isinstance(value, int | float):  # As in Python, `True` equals 1.
            yield _number_term(parent + key, value)


def ranges_of(conditions: Sequence[Condition]) -> list[TermRange]:
    """Return a range for each field that the index can narrow down, equalities first.

    It cannot help with `$ne`, nor with equality to null, a list or a dict.
    """
    found: dict[str, TermRange] = {}
    for condition in conditions:
        if (new := _range_of(condition)) is not None:
            field = new.low[: len(_field("", "n"))]
            old = found.get(field, new)
            found[field] = TermRange(max(old.low, new.low), min(old.high, new.high))
    return sorted(found.values(), key=lambda each: each.low != each.high)


def _range_of(condition: Condition) -> TermRange | None:
    path, operator, operand = ".".join(condition.path), condition.operator, condition.operand
    if isinstance(operand, str):
        field, term = _field(path, "t"), _text_term(path, operand)
        low = field + operand[:_TEXT_KEPT]
        high = low + _AFTER_HASH
    elif isinstance(operand, int | float | Decimal):
        field = _field(path, "n")
        low = high = term = _number_term(path, operand)
    else:
        return None
    if operator == "=":
        return TermRange(term, term)
    if operator in (">", ">="):
        return TermRange(low, field + _AFTER_TEXT)
    return TermRange(field, high) if operator in ("<", "<=") else None


def _field(path: str, kind: str) -> str:
    return _hash(path)[:10] + kind


def _text_term(path: str, text: str) -> str:
    rest = _hash(text)[:10] if len(text) > _TEXT_KEPT else ""
    return _field(path, "t") + text[:_TEXT_KEPT] + rest


def _number_term(path: str, number: float | Decimal) -> str:
    # A float's bits sort as it does once the sign bit is flipped, or for a negative one all bits.
    # Adding zero turns -0.0 into 0.0.
    [bits] = struct.unpack(">Q", struct.pack(">d", float(number) + 0.0))
    flipped = bits ^ (2**64 - 1 if bits >> 63 else 2**63)
    return f"{_field(path, 'n')}{flipped:016x}"


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(text.encode(errors="replace"))
