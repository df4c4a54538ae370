"""Stored bytes follow what changed, and bytes read follow what was asked for."""

import pickle
import sqlite3
from contextlib import closing
from random import Random

import pytest
from langchain_core.messages import AIMessage

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import CorruptDataError, StorageError
from stepgraph.types import Interrupt, Send
from tests.checkpoint import raw
from tests.checkpoint.conftest import url_of
from tests.checkpoint.driver import Run, config, values_of
from tests.checkpoint.relay import Relay


def aes(key=b"sixteen byte key"):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


class Masking:
    """A serializer of a user's own."""

    def dumps_typed(self, obj):
        return "masked", bytes(byte ^ 0x55 for byte in pickle.dumps(obj))

    def loads_typed(self, data):
        return pickle.loads(bytes(byte ^ 0x55 for byte in data[1]))


def text(seed):
    return Random(seed).randbytes(100).hex()


def stored_size(memory_saver):
    return len(pickle.dumps(memory_saver._storage))


def edited_in_place(old, n):
    old["log"][n % len(old["log"])].content = text(n)
    return old


CHANGES = {
    "append": lambda old, n: {"log": [*old["log"], AIMessage(text(n))]},
    "sliding window": lambda old, n: {"log": [*old["log"][1:], AIMessage(text(n))]},
    "edit in place": edited_in_place,
    "new key": lambda old, n: {"files": old["files"] | {str(n): text(n)}},
    "nested append": lambda old, n: {"deep": {"log": [*old["deep"]["log"], text(n)], "n": n}},
    "the same document again": lambda old, n: {"document": old["document"]},
    "state sent on": lambda old, n: {"sends": [Send("node", {"log": old["log"], "n": n})]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_stores_little_more_than_its_change(change):
    saver, many = InMemorySaver(), [text(-n) for n in range(1, 200)]
    Run(saver).step(
        log=[AIMessage(each) for each in many],
        files={each[:8]: each for each in many},
        deep={"log": many},
        document="".join(many),
    )
    start = stored_size(saver)
    for turn in range(10):
        run = Run(saver)
        for step in range(5):
            changes = CHANGES[change](run.values, 5 * turn + step)
            run.task(*[("sends", send) for send in changes.get("sends", ())])
            run.step(**changes)
    assert (stored_size(saver) - start) / 50 < 1000  # Each whole value has 40,000 bytes.
    assert values_of(saver) == run.values


@pytest.mark.parametrize("serde", [None, aes(), Masking()], ids=["default", "aes", "custom"])
def test_ten_times_the_turns_take_at_most_twelve_times_the_bytes(serde):
    def size(turns):
        run = Run(saver := InMemorySaver(serde=serde))
        run.add(log=[])
        for turn in range(turns):
            run.task(("log", new := [AIMessage(text(turn))]))
            run.step(log=run.values["log"] + new)
        assert values_of(saver) == run.values
        return stored_size(saver)

    assert size(200) < 12 * size(20)


@pytest.mark.parametrize("serde", [aes(), Masking()], ids=["aes", "custom"])
def test_nothing_of_the_state_gets_past_a_serializer(url, serde):
    secret, number = "4111-SECRET", 0x4142434445464748
    state = {
        "short": secret,
        "long": secret * 30,
        "number": number,
        "keys": {secret: 1, secret + "2": {secret: [secret * 30]}},
        "log": [AIMessage(secret, id=secret), secret],
        "sends": [Send("node", {secret: secret * 30})],
    }
    with open_saver(url, serde=serde) as saver:
        run = Run(saver)
        run.add(**state)
        run.task(
            *state.items(), ("__interrupt__", [Interrupt(secret, "id")]), ("__error__", secret)
        )
        run.child("sub:1").add(**state)
        run.end()
        old_style = {"writes": {"node": secret}}
        saver.put(config("old"), saver.get(config()) | {"pending_sends": [secret]}, old_style, {})
        assert values_of(saver) == values_of(saver, "old") == state
    assert b"SECRET" not in raw.everything(url)
    assert b"ABCDEFGH" not in raw.everything(url)


def test_upkeep_needs_no_key_and_a_wrong_key_is_named(reopen):
    Run(reopen()).step(before="stored in the clear")
    run = Run(reopen(aes()))
    run.step(after=text(0))
    run.end()
    keyless = reopen()
    keyless.copy_thread("t", "copy")
    assert (keyless.prune(None), keyless.verify()) == (2, [])
    assert values_of(reopen(aes()), "copy") == run.values
    with pytest.raises(StorageError, match="is encrypted"):
        values_of(keyless)
    with pytest.raises(CorruptDataError, match="key is wrong"):
        values_of(reopen(aes(b"some other key!!")))


def cost_of_the_newest_ten(saver, meter):
    costs = []
    for length in (30, 900):
        run = Run(saver, str(length))
        for n in range(length):
            run.add(n=n, note=text(n))
            run.task(("note", text(n + 1)))
        run.end()
        before = meter()
        newest = list(saver.list(config(str(length)), limit=10))
        costs.append(meter() - before)
        assert newest[-1].checkpoint["channel_values"]["n"] == length - 10
    return costs


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_server_sends_the_newest_ten_without_the_rest(kind, request):
    with Relay(url_of(kind, request)) as relay, open_saver(relay.url) as saver:
        short, long = cost_of_the_newest_ten(saver, lambda: relay.received)
    assert long < 1.5 * short


def test_sqlite_finds_the_newest_ten_without_the_rest():
    instructions = []
    with closing(sqlite3.connect(":memory:")) as connection, SqliteSaver(connection) as saver:
        connection.set_progress_handler(lambda: instructions.append(None), 10)
        short, long = cost_of_the_newest_ten(saver, lambda: len(instructions))
    assert long < 1.5 * short
