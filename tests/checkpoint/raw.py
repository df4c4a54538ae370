"""Looks at, and tampers with, what a saver has stored."""

import sqlite3
from contextlib import closing

TABLES = ["threads", "rows", "segments", "runs", "deleted"]


def execute(url, sql, *parameters):
    """Run a statement, with `?` for each parameter, on SQLite or Postgres."""
    if "://" not in url:
        with closing(sqlite3.connect(url, isolation_level=None)) as connection:
            return connection.execute(sql, parameters).fetchall()
    import psycopg

    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(sql.replace("?", "%s"), parameters or None)
        return cursor.fetchall() if cursor.description else []


def redis_client(url):
    import redis

    return redis.Redis.from_url(url)


def redis_contents(url):
    """Return each key's type and members: a hash's fields, a sorted set's scores, and so on."""
    with redis_client(url) as client:
        read = {
            b"hash": client.hgetall,
            b"zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
            b"set": lambda key: dict.fromkeys(client.smembers(key)),
            b"list": lambda key: {
                b"%09d" % place: item for place, item in enumerate(client.lrange(key, 0, -1))
            },
        }
        kinds = {key: client.type(key) for key in sorted(client.keys())}
        return {key: (kind, read[kind](key)) for key, kind in kinds.items()}


def everything(url):
    """Return every stored cell, joined."""
    if url.startswith("redis"):
        contents = redis_contents(url)
        rows = [(key, *pair) for key, (_, members) in contents.items() for pair in members.items()]
        rows = [row[1:] for row in rows if not row[0].endswith(b"formats")]
    else:
        rows = [row for name in TABLES for row in execute(url, f"SELECT * FROM stepgraph_{name}")]
    return b"".join(c if type(c) is bytes else str(c).encode() for row in rows for c in row)


def tamper(url, marker, change):
    """Pass each row and segment that holds `marker` through `change`; `None` deletes it."""
    count = 0
    if url.startswith("redis"):
        with redis_client(url) as client:
            for key in client.keys("*:data"):
                for field, body in client.hgetall(key).items():
                    if marker in body:
                        count, new = count + 1, change(body)
                        client.hdel(key, field) if new is None else client.hset(key, field, new)
    else:
        for table in ("stepgraph_rows", "stepgraph_segments"):
            for (body,) in execute(url, f"SELECT body FROM {table}"):
                if marker in body:
                    count, new = count + 1, change(body)
                    if new is None:
                        execute(url, f"DELETE FROM {table} WHERE body = ?", body)
                    else:
                        execute(url, f"UPDATE {table} SET body = ? WHERE body = ?", new, body)
    assert count, f"nothing stored holds {marker!r}"
