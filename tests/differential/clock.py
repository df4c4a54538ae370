"""An event loop on which sleeping takes no time, so that parallel nodes end in a known order."""

import asyncio
import selectors


class _SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("Every coroutine is waiting for another.")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipping = _SkippingSelector()
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.now

    def run_in_executor(self, executor, func, *args):
        """Call `func` at once: the clock cannot tell how long a thread would take."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future
