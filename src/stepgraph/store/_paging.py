"""Finds a page of a SQL store's items, latest first, reading as little of the index as will do.

Every match is listed under the namespace's term, and under the range of each condition (see
`_terms.py`). Which of these lists is the quickest to go through is not known. So each round counts
them up to a budget, and tests the shortest. If all are longer than the budget, it tests the latest
items of one, which is enough when matches are common. Otherwise the budget grows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from stepgraph.store._core import Search
from stepgraph.store._statements import Sql, join
from stepgraph.store._terms import UNINDEXED, TermRange, namespace_term, ranges_of

T = TypeVar("T")

_MOST_ROWS: Final = 2**61  # A limit and an offset must add up within 64 bits.
_FIRST_BUDGET: Final = 4  # Entries to look at for each item of a page, in the first round.
_BUDGET_GROWTH: Final = 8


def budgets(search: Search) -> Iterator[int]:
    """Yield, without end, how many candidates each round of a search may look at."""
    budget = _FIRST_BUDGET * (search.op.offset + search.op.limit + 1)
    while True:
        yield budget
        budget *= _BUDGET_GROWTH


def page_clause(order: str, search: Search) -> Sql:
    """Return the end of a statement that selects the search's page."""
    offset = Sql("OFFSET ?", [min(search.op.offset, _MOST_ROWS)])
    return join(f"ORDER BY {order}", _limit(search.op.limit), offset)


def latest_page(
    search: Search,
    query: Callable[[Sql], list[Any]],
    page_among: Callable[[Sql], list[T]],
    *,
    all_match: bool,
) -> list[T]:
    """Return the search's page.

    Args:
        page_among: Tests the candidates that a subquery lists, and returns the page among them.
            Its columns are `found_at`, `found_namespace` and `found_key`.
        all_match: Whether every item under the namespace is a match.
    """
    op, term = search.op, namespace_term(search.op.namespace_prefix)
    namespace = [TermRange(term, term)]
    if all_match:
        return page_among(_latest(namespace, op.offset + op.limit))
    lists = [[each, TermRange(UNINDEXED, UNINDEXED)] for each in ranges_of(search.conditions)]
    # Of lists that are equally long, prefer one that the index holds in the page's order.
    lists = sorted([*lists, namespace], key=lambda each: each[0].low != each[0].high)
    for budget in budgets(search):
        counts = (_count(each, budget) for each in lists)
        [lengths] = query(join("SELECT", join(*counts, separator=", ")))
        is_whole = min(lengths) < budget
        shortest = lists[lengths.index(min(lengths))]
        found = page_among(_latest(shortest, _MOST_ROWS if is_whole else budget))
        if is_whole or len(found) == op.limit:
            break
    return found


def _count(ranges: list[TermRange], most: int) -> Sql:
    """An expression for the number of index entries in the ranges, up to `most`."""
    select, limit = "(SELECT 1 FROM @store_terms WHERE", _limit(most)
    in_index_order = "ORDER BY term, updated_at DESC"  # Or Postgres may read them all first.
    parts = (
        join("SELECT 1 FROM", select, _within(each), in_index_order, limit, ") AS part")
        for each in ranges
    )
    entries = join(*parts, separator=" UNION ALL ")
    return join("(SELECT count(*) FROM (", entries, limit, ") AS entries)")


def _latest(ranges: list[TermRange], most: int) -> Sql:
    """A subquery for the latest `most` items that have a term in the ranges."""
    first = join("ORDER BY 1 DESC, 2, 3", _limit(most))
    columns = "updated_at AS found_at, namespace AS found_namespace, key AS found_key"
    parts = (
        join(
            # An item can have two terms in one range, as with the keys "a.b" and "a" > "b".
            f"SELECT * FROM (SELECT {'DISTINCT' if each.low != each.high else ''} {columns}",
            "FROM @store_terms WHERE",
            _within(each),
            first,
            ") AS part",
        )
        for each in ranges
    )
    return join(join(*parts, separator=" UNION ALL "), first)


def _within(terms: TermRange) -> Sql:
    # Only for `=` do the databases see that the index is in the order of `updated_at`.
    is_one = terms.low == terms.high
    return Sql("term = ?", [terms.low]) if is_one else Sql("term BETWEEN ? AND ?", terms)


def _limit(most: int) -> Sql:
    return Sql("LIMIT ?", [min(most, _MOST_ROWS)])
