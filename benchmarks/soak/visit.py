"""One user's thread: careful requests, what the server acknowledged, and what must come of it."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any
from uuid import uuid4

import httpx

RETRY_SECONDS = 0.5


class Wrong(Exception):
    """The server broke a promise."""


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise Wrong(f"{what}: {found!r:.300}, not {wanted!r:.300}")


class Visit:
    """Sends each request to any of the servers, and repeats it until one of them answers.

    Attributes:
        counts: Shared by all visits, for the report.
        runs: The ids of the runs that were acknowledged.
        log: What the thread must hold in the end. The scenario sets it.
        effects: What its nodes must have done, in order. The scenario sets it.
        wakes: The most runs that the server itself may add.
    """

    def __init__(
        self, servers: Sequence[httpx.AsyncClient], ledger: Path, counts: Counter, random: Random
    ) -> None:
        self.thread, self.counts, self.random = str(uuid4()), counts, random
        self.runs: list[str] = []
        self.log: list[str] = []
        self.effects: list[str] = []
        self.wakes = 0
        self._servers, self._ledger = servers, ledger / self.thread

    async def request(self, method: str, path: str, body: Any = None) -> httpx.Response:
        """Return a 2xx or a 409."""
        headers = {"Idempotency-Key": str(uuid4())}
        while True:
            try:
                server = self.random.choice(self._servers)
                response = await server.request(method, path, json=body, headers=headers)
            except httpx.TransportError:
                pass
            else:
                if response.is_success or response.status_code == 409:
                    return response
                if response.status_code != 503:
                    raise Wrong(f"{method} {path}: {response.status_code} {response.text:.200}")
            self.counts["requests repeated"] += 1
            await asyncio.sleep(RETRY_SECONDS)

    async def get(self, path: str) -> Any:
        return (await self.request("GET", f"/threads/{self.thread}{path}")).json()

    async def open(self) -> None:
        body = {"thread_id": self.thread, "if_exists": "do_nothing"}
        (await self.request("POST", "/threads", body)).raise_for_status()

    async def start(self, graph: str, **fields: Any) -> str | None:
        """Return the id of a new run, or `None` if it was refused as a conflict."""
        body = {"assistant_id": graph, **fields}
        response = await self.request("POST", f"/threads/{self.thread}/runs", body)
        if response.status_code == 409:
            return None
        self.runs.append(response.json()["run_id"])
        return self.runs[-1]

    async def send_event(self, name: str, payload: str) -> None:
        body = {"name": name, "payload": payload, "id": payload}
        (await self.request("POST", f"/threads/{self.thread}/events", body)).raise_for_status()

    async def stream(self, run: str) -> AsyncIterator[tuple[str, Any]]:
        """Yield a run's events up to its last, joining again wherever the connection breaks."""
        path, headers = f"/threads/{self.thread}/runs/{run}/stream", {}
        while True:
            try:
                server, fields = self.random.choice(self._servers), {}
                async with server.stream("GET", path, headers=headers) as response:
                    async for line in response.aiter_lines():
                        if line:
                            fields.update([line.partition(": ")[::2]])
                        elif "event" in fields:
                            yield fields["event"], json.loads(fields["data"])
                            if fields["event"] in ("end", "error"):
                                return
                            headers |= {"Last-Event-ID": fields["id"]} if "id" in fields else {}
                            fields = {}
            except httpx.TransportError:
                pass
            self.counts["requests repeated"] += 1
            await asyncio.sleep(RETRY_SECONDS)

    async def state_when(self, condition: Callable[[dict], Any]) -> dict:
        while not condition(state := await self.get("/state")):
            await asyncio.sleep(RETRY_SECONDS)
        return state

    def noted(self) -> list[str]:
        return self._ledger.read_text().splitlines() if self._ledger.exists() else []

    async def audit(self) -> list[dict]:
        """Compare the thread, its runs and its ledger with what was promised. Return the runs."""
        runs = await self.get("/runs?limit=100")
        while any(each["status"] in ("pending", "running") for each in runs):
            await asyncio.sleep(RETRY_SECONDS)
            runs = await self.get("/runs?limit=100")
        expect("failed runs", [x["error"] or x for x in runs if x["status"] != "success"], [])
        expect("lost runs", set(self.runs) - {each["run_id"] for each in runs}, set())
        expect("runs too many", max(0, len(runs) - len(self.runs) - self.wakes), 0)
        state = await self.get("/state")
        values = state["values"]
        log = [x["content"] for x in values["messages"]] if "messages" in values else values["log"]
        expect("the thread", (log, state["next"]), (self.log, []))
        # Only the node that was running when an attempt was lost may start again.
        noted, lost = self.noted(), sum(each["attempt"] - 1 for each in runs)
        expect("effects", [effect for effect, _ in groupby(noted)], self.effects)
        expect("nodes repeated without cause", max(0, len(noted) - len(self.effects) - lost), 0)
        expect("payments", noted.count("pay"), self.effects.count("pay"))
        return runs
