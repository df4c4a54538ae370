"""Random histories against a model that keeps a full copy of every checkpoint."""

from copy import deepcopy
from random import Random

import pytest
from langchain_core.messages import AIMessage

from stepgraph.types import Send
from tests.checkpoint.driver import EMPTY, Run, config


class Machine:
    def __init__(self, reopen, seed):
        self.reopen, self.saver = reopen, reopen()
        self.chance = Random(seed)
        self.thread = f"thread {seed}"
        self.model = {}  # (namespace, id): [parent id, values, versions, seen, writes]
        self.run = Run(self.saver, self.thread)
        self.step()

    def item(self):
        number = self.chance.randrange(1000)
        text = f"{number} " * self.chance.choice([1, 10, 60])
        return self.chance.choice(
            [
                *(
                    number,
                    float(number),
                    bool(number % 2),
                    None,
                    text,
                    text.encode(),
                    (number, text),
                ),
                AIMessage(text, id=str(number)),
                {"text": text, "tags": [number]},
                [text, number],
                Send("node", {"log": self.run.values.get("log", [])[-20:], "text": text}),
            ][: 11 if self.chance.random() < 0.1 else 10]
        )

    def items(self):
        return [self.item() for _ in range(self.chance.choice([1, 1, 1, 2, 3, 30]))]

    def edit_in_place(self, value):
        if isinstance(value, AIMessage):
            value.content += "!"
        elif isinstance(value, dict):
            value["edits"] = value.get("edits", 0) + 1
        elif isinstance(value, list):
            value.append(0)

    def next_list(self, old, new):
        at = self.chance.randrange(len(old) + 1)
        kind = self.chance.randrange(14)
        if kind == 0:
            for item in old[at : at + 2]:
                self.edit_in_place(item)
        if kind == 1:
            old += new
        return {
            0: old,
            1: old,
            2: new + old,
            3: old[:at] + new + old[at:],
            4: old[:at] + old[at + 1 :],
            5: old[:at] + new[:1] + old[at + 1 :],
            6: old[self.chance.randrange(4) :] + new,
            7: [item for item in old if self.chance.random() < 0.9],
            8: deepcopy(old),
            9: [int(item) if type(item) in (bool, float) else item for item in old],
        }.get(kind, old + new)

    def next_dict(self, old, new):
        key, kind = self.chance.choice([*"abcdefghijklmnop", 1, 2]), self.chance.randrange(8)
        if kind == 0:
            return {k: v for k, v in old.items() if k != key}
        if kind == 1:
            self.edit_in_place(old.get(key))
            return old
        if kind == 2:
            return dict(reversed(old.items()))
        if kind == 3:
            return old | {"log": self.next_list(old.get("log", []), new)}
        return old | {key: new if kind == 4 else new[0]}

    def step(self, run=None, namespace="", **changes):
        run, new = run or self.run, self.items()
        if run.id and (namespace, run.id) in self.model:
            writes = [("log", new), ("one", new[0])]
            run.task(*writes, id="task")
            self.model[namespace, run.id][4] = repr([("task", *write) for write in writes])
        choices = {
            "log": lambda: self.next_list(run.values.get("log", []), new),
            "table": lambda: self.next_dict(run.values.get("table", {}), new),
            "one": lambda: self.chance.choice([EMPTY, new[0], new]),
        }
        for name in self.chance.choices(list(choices), [4, 2, 1], k=2):
            if name not in changes:
                changes[name] = choices[name]()
        # An edit in place shows in every channel that holds the object.
        parent, changes = run.id, run.values | changes
        run.add(f"node{self.chance.randrange(12)}", **changes)
        state = repr(sorted(run.values.items()))
        self.model[namespace, run.id] = [parent, state, run.versions, run.seen, "[]"]
        if self.chance.random() < 0.5:
            run.journal.flush()

    def subgraph(self):
        namespace = f"child:{self.chance.random()}"
        child = self.run.child(namespace)
        self.step(child, namespace, log=self.run.values.get("log", []), start=dict(self.run.values))
        self.step(child, namespace)
        self.step(log=child.values["log"])

    def restart(self, checkpoint_id=None):
        self.run = Run(self.saver, self.thread, checkpoint_id)
        assert repr(sorted(self.run.values.items())) == self.model["", self.run.id][1]

    def turn(self):
        self.run.end()
        self.restart()

    def reopening(self):
        self.run.end()
        self.saver = self.reopen()
        self.restart()

    def fork(self):
        self.run.end()
        self.restart(self.chance.choice([id for namespace, id in self.model if not namespace]))
        self.step()

    def prune(self):
        self.check()
        keep, before = self.chance.randint(1, 25), len(self.model)
        roots = sorted(id for namespace, id in self.model if not namespace)[-keep:]
        dropped = self.saver.prune([self.thread], keep=keep)
        left = self.saver.list_headers({"configurable": {"thread_id": self.thread}})
        assert sorted(each.id for each in left if not each.namespace) == roots
        self.model = {(h.namespace, h.id): self.model[h.namespace, h.id] for h in left}
        assert dropped == before - len(self.model)
        self.restart()

    def check(self):
        self.run.end()
        stored = {}
        for found in self.saver.list({"configurable": {"thread_id": self.thread}}):
            checkpoint, parent = found.checkpoint, found.parent_config
            stored[found.config["configurable"]["checkpoint_ns"], checkpoint["id"]] = [
                parent and parent["configurable"]["checkpoint_id"],
                repr(sorted(checkpoint["channel_values"].items())),
                checkpoint["channel_versions"],
                checkpoint["versions_seen"],
                repr(found.pending_writes),
            ]
        assert list(stored) == sorted(self.model, key=lambda place: place[1], reverse=True)
        for place, expected in self.model.items():
            assert stored[place] == expected
        assert self.saver.get_tuple(config(self.thread)).checkpoint["id"] == self.run.id
        assert self.saver.verify([self.thread]) == []

    def play(self, moves):
        actions = [self.step, self.turn, self.subgraph, self.fork, self.reopening, self.prune]
        for action in self.chance.choices(actions, [70, 12, 6, 5, 4, 2], k=moves):
            action()
        self.check()


@pytest.mark.parametrize("reopen", ["memory", "sqlite", "postgres", "redis"], indirect=True)
def test_every_checkpoint_equals_a_full_copy(reopen):
    Machine(reopen, seed=0).play(100)


@pytest.mark.parametrize("reopen", ["memory"], indirect=True)
@pytest.mark.parametrize("seed", [1, 3, 4])
def test_more_histories(reopen, seed):
    Machine(reopen, seed).play(120)
