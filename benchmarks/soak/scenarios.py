"""What users do. Each scenario leaves in its `Visit` what must have come of it."""

import asyncio

from benchmarks.soak.visit import Visit, expect

DEADLINE_SECONDS = 3


def _turn(visit: Visit) -> dict:
    number = len(visit.log) // 2
    text = f"turn {number} " + " ".join(f"word{visit.random.randrange(1000)}" for _ in range(10))
    visit.log += [text, f"{text.upper()} "]
    visit.effects += [f"recall {number}", f"reply {number}"]
    return {"messages": [text]}


async def chat(visit: Visit) -> None:
    """Send turns without waiting for the replies, so that some queue up."""
    for _ in range(visit.random.randint(2, 5)):
        await visit.start("chat", input=_turn(visit))
        await asyncio.sleep(visit.random.uniform(0, 2))


async def stream(visit: Visit) -> None:
    """Read each reply's tokens. They must be exact, unless the server says that there is a gap."""
    for _ in range(2):
        run = await visit.start("chat", input=_turn(visit), stream_mode="messages-tuple")
        events = [each async for each in visit.stream(run)]
        expect("the stream's end", events[-1], ("end", None))
        if any(name == "gap" for name, _ in events):
            visit.counts["streams with a gap"] += 1
        else:
            tokens = (data[0]["content"] for name, data in events if name == "messages")
            expect("tokens", "".join(tokens), visit.log[-1])
            visit.counts["streams exact"] += 1


async def approval(visit: Visit) -> None:
    """Two people answer at once, and exactly one of them is heard."""
    await visit.start("approval", input={"log": []})
    question = (await visit.state_when(lambda state: state["interrupts"]))["interrupts"][0]["id"]
    answers = visit.random.choice([("yes", "yes"), ("yes", "no")])
    runs = await asyncio.gather(
        *(visit.start("approval", command={"resume": {question: each}}) for each in answers)
    )
    heard = [answer for answer, run in zip(answers, runs, strict=True) if run]
    expect("answers accepted", len(heard), 1)
    await _conclude(visit, "approval", heard[0])


async def deadline(visit: Visit) -> None:
    """An answer races the deadline. If it was acknowledged, it has won."""
    visit.wakes = 1
    await visit.start("deadline", input={"log": [], "seconds": DEADLINE_SECONDS})
    state = await visit.state_when(lambda state: state["interrupts"] or _has_ended(state))
    await asyncio.sleep(visit.random.uniform(0.5, 1.2) * DEADLINE_SECONDS)
    answers = {each["id"]: "yes" for each in state["interrupts"]}
    is_heard = answers and await visit.start("deadline", command={"resume": answers})
    visit.counts["answers in time" if is_heard else "deadlines passed"] += 1
    await _conclude(visit, "deadline", "yes" if is_heard else "expired")


async def _conclude(visit: Visit, graph: str, answer: str) -> None:
    """See an order to its end. If a payment was cut short, look in the ledger as a clerk would."""
    pays = answer == "yes"
    visit.log = ["prepared", answer, *(["paid"] if pays else [])]
    visit.effects = ["prepare", *(["pay"] if pays else [])]
    while not _has_ended(state := await visit.state_when(_needs_clerk_or_has_ended)):
        verdict = {"result": {"log": ["paid"]}} if "pay" in visit.noted() else "run_again"
        if await visit.start(graph, command={"resume": {state["interrupts"][0]["id"]: verdict}}):
            visit.counts["payments asked about"] += 1
        await asyncio.sleep(1)


async def delivery(visit: Visit) -> None:
    """Send each event twice, some while the thread sleeps and some while it runs or waits."""
    visit.log = [f"parcel-{number}" for number in range(3)]
    visit.effects = [f"collect {each}" for each in visit.log]
    visit.wakes = 1 + len(visit.log)
    await visit.start("delivery", input={"log": [], "seconds": 1, "events": len(visit.log)})
    for parcel in visit.log:
        await asyncio.sleep(visit.random.uniform(0, 1.5))
        for _ in range(2):
            await visit.send_event("parcel", parcel)
        visit.counts["events"] += 1
    await visit.state_when(_has_ended)


def _has_ended(state: dict) -> bool:
    return bool(state["values"].get("log")) and not state["next"] and not state["tasks"]


def _needs_clerk_or_has_ended(state: dict) -> bool:
    return _has_ended(state) or any(x.get("kind") == "unconfirmed" for x in state["interrupts"])


SCENARIOS = (chat, stream, approval, deadline, delivery)
