"""The life of a run: `intake` stores it, `dispatch` finds it a `worker`, `following` reports it."""
