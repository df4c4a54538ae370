"""Running ahead: a task starts when its own predecessors have ended, not when its step begins.

The steps stay as they are. The same tasks belong to the same steps, their writes merge in the same
order, and every step makes its checkpoint. Two things change: a task may *start early*, before its
step begins, and it sees only the writes of its ancestors.

A *region* begins at a step with several tasks, the split. It ends at the first step whose tasks all
descend from every task since the split. Outside a region, steps are ordinary.

| Module | Answers |
|---|---|
| `forecast` | Which nodes could unfinished tasks still trigger, and for which step? |
| `schedule` | Which tasks exist in later steps, and what are their predecessors? |
| `ancestry` | What state does a task see? |
| `records` | Where is an early task's work stored until its step begins? |
| `region` | What runs now? |

Invariants:

1. A task's step, id, predecessors and input do not depend on when it starts. So starting early
   changes no result, and `region` is always free not to do it.
2. An early task's result, error or question counts only once its step has begun.
3. A task starts only after its predecessors' results were handed to the saver.
4. A stored region ends as it began, whatever the setting of the graph that continues it.
"""
