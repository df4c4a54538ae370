"""The rules of a run, with no IO of their own.

The engine is written once, as coroutines that await a `Driver`. The blocking driver's awaits never
suspend, so the same code serves `invoke` with no event loop and `ainvoke` with one.

The data, from the longest lived to the shortest:

- `plan.Plan`: the compiled graph.
- `run.Run`: one call of one graph. It has frozen `Settings`, a `Position` that moves with each
  step, and a `RootState` that it shares with its subgraphs.
- `task.Task`: one node in one step. Each try of it is an `Attempt`, and the node's own code
  reaches the engine through a `context.NodeContext`.

The behaviour: `start` begins a run, `loop` repeats the step, `parallel` runs a step's tasks side by
side, and `execute` runs one task.
"""
