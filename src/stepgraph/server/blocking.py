"""Calls a project's async handlers from code that cannot await."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Run a coroutine on the server's event loop, where a handler's clients live, and wait for it.

    A caller on that loop's own thread would deadlock, so there it runs on a temporary loop.
    """
    if asyncio._get_running_loop() is not loop:
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()
