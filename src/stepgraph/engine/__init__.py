"""The rules of a run, with no IO of their own.

The engine is written once, as coroutines that await a `Driver`. The blocking driver's awaits never
suspend, so the same code serves `invoke` with no event loop and `ainvoke` with one.
"""
