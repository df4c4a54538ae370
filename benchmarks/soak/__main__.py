"""Soak two servers and two workers on Postgres in mixed traffic, kills and database restarts.

The exit code is 1 if anything acknowledged was lost or done twice, or if memory grew.
"""

import argparse
import asyncio
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from itertools import count, cycle
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic

import httpx

from benchmarks.soak.scenarios import SCENARIOS
from benchmarks.soak.visit import Visit
from benchmarks.table import Table
from tests.server.harness import Server, together
from tests.services import Postgres

GRAPHS = [f"graphs.py:{name}" for name in ("chat", "approval", "deadline", "delivery")]
KILL_SECONDS = 20
LEASE_SECONDS = 5
# At these shares of the length, Postgres stops as in a crash, or shuts down cleanly. Several come
# after the warm-up, to tell memory that is loaded once from memory that each outage leaks.
CRASH, CLEAN = signal.SIGQUIT, signal.SIGINT
RESTARTS = {0.08: CRASH, 0.16: CLEAN, 0.25: CRASH, 0.5: CRASH, 0.65: CLEAN, 0.8: CRASH}
PATIENCE_SECONDS = 180
WARM_UP_SECONDS = 300
WINDOW_SECONDS = 60
ALLOWED_GROWTH_PERCENT = 2
CAUGHT = "runs continued after a fault"


class Soak:
    """One server and one worker live throughout. The other two are killed in turn."""

    def __init__(self, stack: ExitStack, seconds: float, rate: float, seed: int) -> None:
        self.seconds, self.rate, self.random = seconds, rate, Random(seed)
        self.postgres = stack.enter_context(Postgres(fsync=True))
        self.ledger = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = *GRAPHS, "--db", self.postgres.url(), "--lease-seconds", LEASE_SECONDS
        place = {"cwd": Path(__file__).parent, "env": {"SOAK_LEDGER": self.ledger}}
        self.servers = [Server("serve", *options, "--jobs", 0, **place) for _ in range(2)]
        self.workers = [Server("worker", *options, **place) for _ in range(2)]
        together(stack, *self.servers, *self.workers)
        self.survivors = {"server": self.servers[0], "worker": self.workers[0]}
        self.memory: dict[str, list[tuple[float, float]]] = {name: [] for name in self.survivors}
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self._started = monotonic()

    def now(self) -> float:
        return monotonic() - self._started

    def fault(self, text: str) -> None:
        self.faults.append(text)
        print(f"{self.now():5.0f} s  WRONG  {text}", flush=True)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(
                    httpx.AsyncClient(base_url=each.url, timeout=30, trust_env=False)
                )
                for each in self.servers
            ]
            visits, *_ = await asyncio.gather(
                self._arrive(clients), self._kill(), self._restart_postgres(), self._sample()
            )
            # Only now, so that what was acknowledged early has had to outlast every fault.
            for name, visit in visits:
                await self._checked(name, visit, self._audit)

    async def _arrive(self, clients: list[httpx.AsyncClient]) -> list[tuple[str, Visit]]:
        """Start visits at a fixed rate, however slow the answers. Return those that ended."""
        started = []
        for number, scenario in zip(range(int(self.seconds * self.rate)), cycle(SCENARIOS)):
            await asyncio.sleep(number / self.rate - self.now())
            visit = Visit(clients, self.ledger, self.counts, Random(self.random.random()))
            work = self._checked(scenario.__name__, visit, Visit.open, scenario)
            started.append((scenario.__name__, visit, asyncio.create_task(work)))
        return [(name, visit) for name, visit, task in started if await task]

    async def _checked(self, name: str, visit: Visit, *steps: Callable[[Visit], Awaitable]) -> bool:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                for step in steps:
                    await step(visit)
        except Exception as error:
            self.fault(f"{name} on thread {visit.thread}: {error!r}")
            return False
        return True

    async def _audit(self, visit: Visit) -> None:
        runs = await visit.audit()
        self.counts["threads checked"] += 1
        self.counts["runs"] += len(runs)
        self.counts[CAUGHT] += sum(each["attempt"] > 1 for each in runs)
        self.counts["nodes started again"] += len(visit.noted()) - len(visit.effects)

    async def _kill(self) -> None:
        for victim in cycle([self.workers[1], self.workers[1], self.servers[1]]):
            await asyncio.sleep(KILL_SECONDS * self.random.uniform(0.5, 1.5))
            if victim in self.workers:
                await self._until_at_work(victim)
            if self.now() > self.seconds:
                return
            if victim.process.poll() is not None:
                self.fault(f"a {victim.command[0]} process died unasked:\n{victim.log[-2000:]}")
            self.counts[f"kills of {victim.command[0]}"] += 1
            victim.kill()
            # As a supervisor would: a process that starts while Postgres is down exits.
            victim.spawn()
            while not victim.is_ready():
                if victim.process.poll() is not None:
                    victim.spawn()
                await asyncio.sleep(1)

    async def _until_at_work(self, worker: Server) -> None:
        """Wait until it starts a node, and then to a moment in that node or in what follows."""
        sign, give_up = self.ledger / f"at-work-{worker.process.pid}", self.now() + KILL_SECONDS
        sign.unlink(missing_ok=True)
        while not sign.exists() and self.now() < give_up:
            await asyncio.sleep(0.05)
        await asyncio.sleep(self.random.uniform(0, 0.4))

    async def _restart_postgres(self) -> None:
        for share, how in RESTARTS.items():
            await asyncio.sleep(share * self.seconds - self.now())
            self.postgres.stop_signal = how
            await asyncio.to_thread(self.postgres.stop)
            await asyncio.sleep(2)
            await asyncio.to_thread(self.postgres.start)
            self.counts["restarts of Postgres"] += 1

    async def _sample(self) -> None:
        for tick in count(1):
            for name, each in self.survivors.items():
                if each.process.poll() is not None:
                    raise RuntimeError(f"The {name} died unasked:\n{each.log[-2000:]}")
                self.memory[name].append((self.now(), resident_megabytes(each.process.pid)))
            if not tick % 12:
                sizes = ", ".join(f"{name} {x[-1][1]:.1f} MB" for name, x in self.memory.items())
                print(f"{self.now():5.0f} s  {sizes}", flush=True)
            if self.now() > self.seconds:
                return
            await asyncio.sleep(5)

    def report(self) -> bool:
        """Print the figures, and tell whether all their targets were met."""
        table, counts = Table("Soak", "Result", "Target"), self.counts
        for name in sorted(counts.keys() - {CAUGHT}):
            table.add(name, figure=counts[name])
        table.add(CAUGHT, figure=counts[CAUGHT], at_least=1)  # Or the soak has shown nothing.
        table.add("lost, doubled or stuck", figure=len(self.faults), at_most=0)
        if self.seconds < WARM_UP_SECONDS + 2 * WINDOW_SECONDS:
            print("\nMemory was not judged: the soak was too short.")
            return not table.missed
        for name, samples in self.memory.items():
            first, last = (
                median(size for time, size in samples if 0 <= time - start <= WINDOW_SECONDS)
                for start in (WARM_UP_SECONDS, self.seconds - WINDOW_SECONDS)
            )
            table.add(f"{name}: MB in the sixth minute", figure=first)
            growth = 100 * (last / first - 1)
            table.add(f"{name}: % more in the last", figure=growth, at_most=ALLOWED_GROWTH_PERCENT)
        return not table.missed


def resident_megabytes(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--rate", type=float, default=0.5, help="new threads a second")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=Path, help="a folder to keep the processes' logs in")
    given = parser.parse_args()
    with ExitStack() as stack:
        soak = Soak(stack, given.minutes * 60, given.rate, given.seed)
        try:
            asyncio.run(soak.run())
        finally:
            for number, each in enumerate([*soak.servers, *soak.workers] if given.logs else ()):
                given.logs.mkdir(parents=True, exist_ok=True)
                (given.logs / f"{each.command[0]}-{number}.log").write_text(each.log)
        return 0 if soak.report() else 1


if __name__ == "__main__":
    sys.exit(main())
