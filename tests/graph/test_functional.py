"""`@entrypoint` and `@task`."""

import asyncio
import threading

import pytest

from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import NodeTimeoutError
from stepgraph.func import entrypoint, task
from stepgraph.store.memory import InMemoryStore
from stepgraph.types import CachePolicy, Command, RetryPolicy, interrupt
from tests.graph.kit import PATIENCE, THREAD, Counted, chain, only, questions, saved


def durable(function):
    return entrypoint(checkpointer=InMemorySaver())(function)


@task
def double(n):
    return 2 * n


@task
def ask(question):
    return interrupt(question)


def test_each_task_streams_its_result_and_then_the_entrypoint(run):
    @entrypoint()
    def quadruple(n):
        return double(n=double(n).result()).result()

    assert run(quadruple, 1) == 4
    assert run.stream(quadruple, 1) == [{"double": 2}, {"double": 4}, {"quadruple": 4}]
    assert run.stream(quadruple, 1, stream_mode="values") == [4]


def test_tasks_overlap_and_may_call_tasks(run):
    everyone = threading.Barrier(8, timeout=PATIENCE)

    @task
    def meet(n):
        everyone.wait()
        return double(n).result()

    @entrypoint()
    def main(count):
        return [future.result() for future in [meet(n) for n in range(count)]]

    assert run(main, 8) == list(range(0, 16, 2))


def test_tasks_that_wait_for_tasks_do_not_deadlock_under_a_limit(run):
    outer = task(lambda n: double(n).result())
    main = entrypoint()(lambda count: sum(f.result() for f in [outer(n) for n in range(count)]))
    assert run(main, 4, {"max_concurrency": 1}) == 12


async def test_async_and_sync_tasks_are_awaited_and_saved():
    calls = []

    @task
    async def fetch(n):
        calls.append(n)
        return n

    @durable
    async def main(n):
        return [*await asyncio.gather(fetch(n), double(n)), await ask("q")]

    await main.ainvoke(3, THREAD)
    assert (await main.ainvoke(Command(resume="a"), THREAD), calls) == ([3, 6, "a"], [3])


def test_previous_is_what_the_last_call_returned_or_chose_to_save(run):
    @durable
    def total(n, *, previous):
        return n + (previous or 0)

    @durable
    def lagging(n, *, previous):
        return entrypoint.final(value=previous, save=n)

    assert [run(total, n) for n in (1, 2, 3)] == [1, 3, 6]
    assert [run(lagging, n) for n in (1, 2, 3)] == [None, 1, 2]
    assert run.state(lagging).values == 2


def test_an_entrypoint_and_its_tasks_get_what_a_node_gets(run):
    memory = InMemoryStore()

    @task
    def inner(n, runtime):
        runtime.stream_writer((n, runtime.context))

    @entrypoint(store=memory)
    def main(n, *, store, writer, config):
        writer((store is memory, config["configurable"]["thread_id"]))
        inner(n).result()

    assert run.stream(main, 1, context="c", stream_mode="custom") == [(True, "t"), (1, "c")]


def test_a_finished_task_is_not_repeated_after_a_pause_or_a_failure(run, durability):
    charge, ship = Counted("charged"), Counted("shipped", OSError("down"))
    steps = task(charge, name="charge"), task(ship, name="ship")

    @durable
    def main(order):
        return [steps[0](order).result(), interrupt("q"), steps[1](order).result()]

    run(main, 1, durability=durability)
    with pytest.raises(OSError, match="down"):
        run(main, Command(resume="yes"), durability=durability)
    out = run(main, None, durability=durability)
    assert (out, charge.calls) == ([{"log": ["charged"]}, "yes", {"log": ["shipped"]}], 1)


def test_a_task_that_returned_none_has_finished_too(run):
    calls = []
    note = task(lambda: calls.append(1))
    main = durable(lambda _: [note().result(), interrupt("q")])
    run(main, 1)
    assert (run(main, Command(resume=2)), calls) == ([None, 2], [1])


def test_questions_of_tasks_in_a_row_are_answered_in_turn(run):
    main = durable(lambda _: [ask("a").result(), ask("b").result()])
    assert list(questions(run(main, 1))) == ["a"]
    assert list(questions(run(main, Command(resume=1)))) == ["b"]
    assert run(main, Command(resume=2)) == [1, 2]


def test_questions_of_parallel_tasks_are_reported_together(run):
    main = durable(lambda words: [future.result() for future in list(map(ask, words))])
    ids = questions(run(main, "abc"))
    assert list(questions(run(main, Command(resume={ids["c"]: 3, ids["a"]: 1})))) == ["b"]
    assert run(main, Command(resume={ids["b"]: 2})) == [1, 2, 3]


def test_a_tasks_error_can_be_caught(run):
    @entrypoint()
    def main(n):
        try:
            return double(n).result()
        except TypeError:
            return "caught"

    assert run(main, {}) == "caught"


def test_a_nested_entrypoint_asks_once_and_keeps_its_tasks(run):
    charge = Counted("charged")
    paying = task(charge, name="charge")
    inner = entrypoint()(lambda n: [paying(n).result(), ask("q").result()])
    outer = durable(lambda n: inner.invoke(n))
    chunks = run.stream(outer, 1)
    assert [q.value for chunk in chunks for q in chunk.get("__interrupt__", ())] == ["q"]
    assert (run(outer, Command(resume=2)), charge.calls) == ([{"log": ["charged"]}, 2], 1)


def test_a_task_in_a_subgraphs_node_is_not_repeated(run):
    charge = Counted("charged")
    paying = task(charge, name="charge")
    child = only(lambda state: {**paying(state).result(), "value": interrupt("q")}).compile()
    graph = saved(chain(child=child))
    run(graph, {})
    assert (run(graph, Command(resume=1)), charge.calls) == ({"log": ["charged"], "value": 1}, 1)


def test_a_task_has_its_own_retries_and_cache(run):
    node, cache = Counted("x", ConnectionError()), InMemoryCache()
    retry = RetryPolicy(initial_interval=0, jitter=False)
    fetch = task(name="fetch", retry_policy=retry, cache_policy=CachePolicy())(node)
    main = entrypoint(cache=cache)(lambda n: fetch(n).result())
    assert run(main, 1) == run(main, 1) == {"log": ["x"]}
    assert node.calls == 2
    run.call(fetch, "clear_cache", cache)
    run(main, 1)
    assert node.calls == 3


def test_a_retry_of_the_entrypoint_keeps_its_finished_tasks(run):
    charge, flaky = Counted("charged"), Counted("x", ConnectionError())
    paying = task(charge, name="charge")

    @entrypoint(InMemorySaver(), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    def main(n):
        return flaky(paying(n).result())

    assert (run(main, 1), charge.calls, flaky.calls) == ({"log": ["x"]}, 1, 2)


@pytest.mark.parametrize("limited", ["hang", "main"])
async def test_tasks_and_entrypoints_take_a_timeout(limited):
    limits = {limited: 0.01}

    @task(timeout=limits.get("hang"))
    async def hang():
        await asyncio.sleep(PATIENCE)

    @entrypoint(timeout=limits.get("main"))
    async def main(_):
        await (hang() if limited == "hang" else asyncio.sleep(PATIENCE))

    with pytest.raises(NodeTimeoutError, match=limited):
        await main.ainvoke(1)


def test_misuse_is_named():
    def generator(n):
        yield n

    with pytest.raises(RuntimeError, match=r"double\(\) works only inside"):
        double(1)
    with pytest.raises(NotImplementedError, match="generator"):
        entrypoint()(generator)
    with pytest.raises(ValueError, match="parameter"):
        entrypoint()(lambda: None)
