"""The lists of threads and of the store's items.

No index can match a value by the way that it is shown, so a search reads its candidates. One
request reads a bounded number and returns a cursor, and the page asks for more as it needs them.
"""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from typing import Any, Final

from msgspec.json import decode

from stepgraph.server import limits
from stepgraph.server.access import Access
from stepgraph.server.errors import Refusal
from stepgraph.server.models import ItemSearch
from stepgraph.server.records import threads
from stepgraph.server.records.sql import Where, marks
from stepgraph.server.records.table import Page
from stepgraph.server.records.threads import Thread
from stepgraph.server.routes.store import search_items
from stepgraph.server.studio.forms.showing import as_text, shown
from stepgraph.server.studio.matching import Term, has_words, readings
from stepgraph.server.studio.requests import ItemsSearch, ThreadsSearch
from stepgraph.server.studio.views import state_if_readable, version_of

PAGE: Final = 100

_STATE: Final = "state."
_MAX_REMEMBERED: Final = 10_000
# Whether a thread has open questions, by its id and version. The inbox's count is polled, and
# would otherwise read the state of every failed thread each time.
_has_questions: OrderedDict[tuple[str, str], bool] = OrderedDict()


async def _visible(caller: Access, status: str | None) -> Where:
    value: dict[str, Any] = {
        "metadata": {},
        "values": {},
        "status": status,
        "limit": PAGE,
        "offset": 0,
    }
    filters = await caller.authorize("threads", "search", value)
    await caller.server.find_all_threads()
    return Where().test("stateless = 0").metadata(value["metadata"], *filters)


async def _with_status(caller: Access, status: str | None) -> Where:
    if status != "inbox":
        return (await _visible(caller, status)).equal(status=status)
    # A thread that failed, or that is running one answer, may have other questions open.
    unsure = (await _visible(caller, None)).among("status", ["error", "busy"])
    found = await caller.server.sql.read(
        threads.search, unsure, Page("updated DESC", limits.PAGE_SIZE)
    )
    asking = [each.thread_id for each in found if await _is_asking(caller, each)]
    others = f" OR thread_id IN ({marks(asking)})" if asking else ""
    return (await _visible(caller, None)).test(f"(status = 'interrupted'{others})", *asking)


async def _is_asking(caller: Access, thread: Thread) -> bool:
    key = thread.thread_id, version_of(thread)
    if (is_asking := _has_questions.pop(key, None)) is None:
        state = await state_if_readable(caller, thread)
        is_asking = bool(state and state.interrupts)
    _has_questions[key] = is_asking
    if len(_has_questions) > _MAX_REMEMBERED:
        _has_questions.popitem(last=False)
    return is_asking


async def count_threads(caller: Access, status: str | None) -> int:
    """Count the threads that the caller may find."""
    return await caller.server.sql.read(threads.count, await _with_status(caller, status))


async def find_threads(caller: Access, search: ThreadsSearch) -> dict[str, Any]:
    """Return a page of threads. Words match their ids, and terms their metadata or state."""
    meant = readings(search.text)
    reads_state = any(term.path.startswith(_STATE) for terms, _ in meant for term in terms)
    size = limits.PAGE_SIZE if search.text and not reads_state else PAGE
    order = "updated, thread_id" if search.status == "inbox" else "updated DESC, thread_id DESC"
    where, page = await _with_status(caller, search.status), Page(order, size, search.cursor)
    candidates = await caller.server.sql.read(threads.search, where, page)
    rows = [
        thread.shown() | {"version": version_of(thread)}
        for thread in candidates
        if any([await _thread_matches(caller, thread, *reading) for reading in meant])
    ]
    return {"rows": rows, "next": search.cursor + size if len(candidates) == size else None}


async def _thread_matches(
    caller: Access, thread: Thread, terms: list[Term], words: list[str]
) -> bool:
    on_state = [
        Term(t.path.removeprefix(_STATE), t.text) for t in terms if t.path.startswith(_STATE)
    ]
    return (
        has_words(thread.thread_id, words)
        and all(t.matches(thread.metadata) for t in terms if not t.path.startswith(_STATE))
        and (not on_state or await _state_matches(caller, thread.thread_id, on_state))
    )


async def _state_matches(caller: Access, thread_id: str, terms: list[Term]) -> bool:
    with suppress(Refusal):  # The right to find a thread is not the right to read it.
        if state := await state_if_readable(caller, await caller.thread(thread_id)):
            plain = shown(state.values)
            return all(term.matches(plain) for term in terms)
    return False


async def find_items(caller: Access, search: ItemsSearch) -> dict[str, Any]:
    """Return a page of items. Words match their keys first, and then their meaning or text."""

    async def page(size: int, query: str | None = None) -> list[dict[str, Any]]:
        # Looking at an item must not put off its expiry.
        wanted = {
            "query": query,
            "limit": size,
            "offset": search.cursor * size,
            "refresh_ttl": False,
        }
        body = ItemSearch.model_validate({"namespace_prefix": search.prefix, **wanted})
        return list(decode((await search_items(body, caller)).body)["items"])

    size = limits.PAGE_SIZE if search.text else PAGE
    candidates = await page(size)
    found, has_more = {}, len(candidates) == size
    for terms, words in readings(search.text):
        ranked = await page(PAGE, " ".join(words)) if words else []
        ranked = [item for item in ranked if item["score"] is not None]
        by_key = [item for item in candidates if has_words(item["key"], words)]
        by_text = [it for it in candidates if words and has_words(as_text(it["value"]), words)]
        has_more |= len(ranked) == PAGE
        for item in (*by_key, *ranked, *by_text):
            if all(term.matches(item["value"]) for term in terms):
                found[tuple(item["namespace"]), item["key"]] = item
    return {"rows": list(found.values()), "next": search.cursor + 1 if has_more else None}
