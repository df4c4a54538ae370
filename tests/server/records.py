"""The server's tables with no server around them, for tests and benchmarks that need many rows."""

from contextlib import contextmanager

from stepgraph._db.sqlite import Sqlite
from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint._serving import ServedThreads
from stepgraph.server.records.formats import POSTGRES_FORMATS, SQLITE_FORMATS
from stepgraph.server.records.sql import Sql


@contextmanager
def open_records(address):
    with open_saver(address) as saver:
        saver.setup()
        sql = Sql(ServedThreads(saver).database)
        sql.migrate(SQLITE_FORMATS if isinstance(sql.database, Sqlite) else POSTGRES_FORMATS)
        yield sql
