"""Ctrl-C at any call or return inside a flush stores all of the step or none, and locks nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.checkpoint.driver import Run, config, values_of

# No handler runs inside these, except that 3.14 may run one as `__enter__` returns. That leaves any
# `with lock:` locked, which the README lists as a limit.
LOCKING = ("__exit__", "__enter__") if sys.version_info >= (3, 14) else ("__exit__",)


def is_interrupted(function, moment):
    """Raise `KeyboardInterrupt` at one of the moments when Python may run a signal's handler."""
    moments = count()

    def watch(frame, event, argument):
        is_locking = getattr(argument, "__name__", "") in LOCKING
        if event in ("call", "c_return") and not is_locking and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("reopen", ["memory", "sqlite"], indirect=True)
def test_a_step_is_whole_or_absent(reopen):
    saver, other, text, outcomes = reopen(), reopen(), "text " * 50, set()
    with ThreadPoolExecutor(1) as elsewhere:
        for moment in count():
            run = Run(saver, name := str(moment))
            first = run.step(n=0)
            run.task(("text", text))
            run.add(text=text)
            if not is_interrupted(run.journal.flush, moment):
                break
            stored = elsewhere.submit(values_of, saver, name).result(30).get("text") == text
            outcomes.add(stored)
            assert len(saver.get_tasks(config(name, first))) == stored
            assert len(saver.list_headers(config(name))) == 1 + stored
            Run(saver, name).step(n=1)
            assert values_of(other, name)["n"] == 1
    assert (outcomes, saver.verify()) == ({False, True}, [])
