import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(runnable, input, ...)`, through `invoke` or `ainvoke`."""

    def run(runnable, *args, **kwargs):
        if request.param == "sync":
            return runnable.invoke(*args, **kwargs)
        return asyncio.run(runnable.ainvoke(*args, **kwargs))

    return run
