"""Several processes that open the same new databases at the same moment."""

import subprocess
import sys

WRITER = """
import sys
from multiprocessing import get_context

from stepgraph.store import open_store
import stepgraph.store.sqlite

count, urls = int(sys.argv[1]), sys.argv[2:]
if "://" in urls[0]:
    import psycopg
context = get_context("fork")
barrier = context.Barrier(count, timeout=60)

def write(name):
    for url in urls:
        barrier.wait()
        with open_store(url) as store:
            store.put(("writers",), name, {})

writers = [context.Process(target=write, args=[name]) for name in range(count)]
for writer in writers:
    writer.start()
for writer in writers:
    writer.join()
sys.exit(any(writer.exitcode for writer in writers))
"""


def write_at_once(count, urls):
    subprocess.run([sys.executable, "-c", WRITER, str(count), *map(str, urls)], check=True)
