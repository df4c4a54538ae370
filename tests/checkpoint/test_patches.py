"""Stored bytes follow the change for values of any shape, and every version reads back exactly."""

import operator
from collections import Counter, deque
from copy import deepcopy
from dataclasses import dataclass
from random import Random

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import CorruptDataError
from stepgraph.graph.message import add_messages
from tests.checkpoint import raw
from tests.checkpoint.driver import Run, config, values_of
from tests.checkpoint.test_size import Masking, aes, stored_size, text

SERDES = {"default": None, "aes": aes(), "custom": Masking()}


class Model(BaseModel):
    title: str = text(-1)
    lines: list[str]
    footer: str = text(-2)


@dataclass
class Record:
    body: object


def nested(value, depth=6):
    return {"inner": [nested(value, depth - 1), depth]} if depth else value


# Each makes a value from some lines.
SHAPES = {
    "string": "\n".join,
    "bytes": lambda lines: "".join(lines).encode(),
    "list": list,
    "set": set,
    "tuple": tuple,
    "deque": deque,
    "counter": Counter,
    "list in a model": lambda lines: Model(lines=lines),
    "set in a dataclass": lambda lines: Record({*lines}),
    "list in a list's item": lambda lines: ["first", {"lines": [*lines]}, "last"],
    "string in a message": lambda lines: [
        AIMessage("Hello", id="1"),
        AIMessage(" ".join(lines), id="2"),
    ],
    "string in a dict": lambda lines: {"a.txt": text(-1), "b.txt": "".join(lines)},
    "twelve levels down": lambda lines: nested([*lines]),
}
EDITS = {
    "append": lambda lines, chance, new: lines.append(new),
    "insert": lambda lines, chance, new: lines.insert(chance.randrange(len(lines)), new),
    "replace": lambda lines, chance, new: lines.__setitem__(chance.randrange(len(lines)), new),
    "slide": lambda lines, chance, new: (lines.pop(0), lines.append(new)),
}


def bytes_a_step(make, edit, serde=None):
    """Edit a value of 60,000 bytes, and return what a step stores once the first edits are over."""
    chance, lines, saver = Random(0), [text(n) for n in range(300)], InMemorySaver(serde=serde)
    sizes = []
    Run(saver).step()
    for turn in range(4):
        run = Run(saver)
        for step in range(5):
            edit(lines, chance, text(f"{turn} {step}"))
            run.task(("v", value := make(lines)))
            run.step(v=value)
        sizes.append(stored_size(saver))
    assert values_of(saver) == {"v": make(lines)}
    return (sizes[3] - sizes[1]) / 10


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_step_stores_a_small_part_of_a_large_value(shape, edit):
    assert bytes_a_step(SHAPES[shape], EDITS[edit]) < 5000


@pytest.mark.parametrize("serde", ["aes", "custom"])
@pytest.mark.parametrize("shape", ["string", "list in a model", "list in a list's item"])
def test_so_it_does_through_a_serializer(shape, serde):
    assert bytes_a_step(SHAPES[shape], EDITS["append"], SERDES[serde]) < 2000


@pytest.mark.parametrize("reducer", [add_messages, operator.or_])
def test_a_write_finds_the_item_that_it_will_replace(reducer):
    def write(name):
        return {name: texts[name]} if reducer is operator.or_ else [AIMessage(texts[name], id=name)]

    texts = {name: "".join(text(f"{name}{n}") for n in range(50)) for name in "abcdefghijkl"}
    run = Run(saver := InMemorySaver())
    run.step()
    for number in range(48):
        if number == 24:
            before, run = stored_size(saver), Run(saver)
        texts[name := "abcdefghijkl"[number * 5 % 12]] += text(number)
        run.task(("v", update := write(name)))
        run.step(v=reducer(run.values["v"], update) if number else update)
    assert (stored_size(saver) - before) / 24 < 1500  # Each item has 10,000 bytes.
    assert values_of(saver) == run.values


@pytest.mark.parametrize("seed", range(3))
def test_every_version_reads_back_after_random_edits_forks_and_prunes(seed):
    chance, serde = Random(seed), [*SERDES.values()][seed % 3]
    saver, makers = InMemorySaver(serde=serde), chance.sample([*SHAPES.values()], 3)
    run, lines, history = Run(saver), [text(n) for n in range(chance.choice([1, 100]))], {}
    history[run.step()] = lines, {}
    for _ in range(50):
        start = chance.randrange(len(lines))
        stop = start + chance.choice([0, 0, 1, 1, 20])
        new = [chance.choice(["é", "ab" * 40, text(chance.random()), *lines[:1]])]
        lines = lines[:start] + new * chance.choice([0, 1, 1, 9]) + lines[stop:] or ["last"]
        values = {f"v{n}": make(lines) for n, make in enumerate(makers)}
        run.task(*values.items())
        history[run.step(**values)] = lines, deepcopy(values)
        if chance.random() < 0.04:
            saver.prune(["t"], keep=10)
            history, run = dict([*history.items()][-10:]), Run(saver)
        elif chance.random() < 0.1:
            run = Run(saver, "t", chance.choice([*history]))
            lines = history[run.id][0]
    stored = {each.checkpoint["id"]: each.checkpoint["channel_values"] for each in saver.list(None)}
    assert stored == {checkpoint_id: values for checkpoint_id, (_, values) in history.items()}
    assert saver.verify() == []


@pytest.mark.parametrize("shape", ["string", "list"])
@pytest.mark.parametrize("place", [0, 0.5, None], ids=["front", "middle", "anywhere"])
def test_a_read_is_bounded_however_often_the_value_was_edited(shape, place):
    chance, lines, run = Random(0), [], Run(saver := InMemorySaver())
    for n in range(600):
        lines.insert(int(len(lines) * (chance.random() if place is None else place)), text(n))
        if n % 3 == 2:
            del lines[chance.randrange(len(lines))]
        run.add(v=SHAPES[shape](lines))
    run.end()
    fetched, fetch = [], saver._storage.segments
    saver._storage.segments = lambda *args: fetched.append(fetch(*args)) or fetched[-1]
    assert values_of(saver) == run.values
    assert len(fetched) <= 7
    assert sum(len(body) for level in fetched for body in level.values()) < 2 * 200 * len(lines)


def test_a_blob_is_encrypted_and_its_damage_is_found(url):
    lines = [f"SECRET {text(n)}" for n in range(12)]
    for thread_id, serde in ("sealed", aes()), ("clear", None):
        with open_saver(url, serde=serde) as saver:
            run = Run(saver, thread_id)
            for count in range(len(lines)):
                run.step(text="".join(lines[: count + 1]), items=[Record(lines[: count + 1])])
            assert values_of(saver, thread_id) == run.values
        assert (b"SECRET" in raw.everything(url)) == (serde is None)
    raw.tamper(url, text(5).encode(), lambda body: None)
    with open_saver(url) as saver:
        assert [damage.thread_id for damage in saver.verify()] == ["clear"]
        with pytest.raises(CorruptDataError, match="missing"):
            saver.get_tuple(config("clear"))
