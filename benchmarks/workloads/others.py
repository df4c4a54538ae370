"""The plain loop, written for other graph libraries."""

from dataclasses import dataclass

from burr.core import ApplicationBuilder, State, action, default, expr
from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext

from benchmarks.trials import Trial


def burr_loop(place, steps=2000):
    @action(reads=["count"], writes=["count"])
    def work(state: State) -> State:
        return state.update(count=state["count"] + 1)

    @action(reads=[], writes=[])
    def done(state: State) -> State:
        return state

    application = (
        ApplicationBuilder()
        .with_actions(work=work, done=done)
        .with_transitions(("work", "work", expr(f"count < {steps}")), ("work", "done", default))
        .with_state(count=0)
        .with_entrypoint("work")
        .build()
    )
    return Trial(lambda: application.run(halt_after=["done"])[2]["count"], steps)


@dataclass
class Counter:
    count: int
    steps: int


class Work(BaseNode[Counter, None, int]):
    async def run(self, ctx: GraphRunContext[Counter]) -> "Work | End[int]":
        ctx.state.count += 1
        return Work() if ctx.state.count < ctx.state.steps else End(ctx.state.count)


def pydantic_graph_loop(place, steps=2000):
    builder = GraphBuilder(state_type=Counter, input_type=Work, output_type=int)
    builder.add(builder.node(Work), builder.edge_from(builder.start_node).to(Work))
    graph = builder.build()
    return Trial(lambda: graph.run(state=Counter(0, steps), inputs=Work()), steps)
