"""Values from all over the standard library, each of which must be saved readably or refused."""

import array
import calendar
import collections
import decimal
import difflib
import dis
import email
import email.policy
import errno
import functools
import http.cookies
import inspect
import io
import ipaddress
import os
import pathlib
import platform
import re
import shutil
import signal
import socket
import sqlite3
import statistics
import sys
import time
import tokenize
import types
import urllib.parse
import uuid
from datetime import date, datetime, timedelta
from fractions import Fraction

from hypothesis import strategies as st


def results_of_the_standard_library():
    """Return what common functions of the standard library return, by name."""
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row = connection.execute("select 1 as n").fetchone()
    connection.close()
    mail = email.message_from_string("To: a@example.com\n\nhi", policy=email.policy.default)
    found = {
        "gmtime": time.gmtime(0),
        "localtime": time.localtime(0),
        "timetuple": datetime(2025, 3, 1).timetuple(),
        "isocalendar": date(2025, 3, 1).isocalendar(),
        "stat": os.stat(__file__),
        "times": os.times(),
        "terminal size": os.terminal_size((80, 24)),
        "disk usage": shutil.disk_usage(os.curdir),
        "platform": platform.uname(),
        "version": sys.version_info,
        "float info": sys.float_info,
        "hash info": sys.hash_info,
        "decimal tuple": decimal.Decimal("1.5").as_tuple(),
        "url": urllib.parse.urlsplit("https://example.com/a?b"),
        "url bytes": urllib.parse.urlparse(b"https://example.com/a;b"),
        "cookie": http.cookies.SimpleCookie("a=1; Path=/"),
        "status": http.HTTPStatus.NOT_FOUND,
        "method": http.HTTPMethod.GET,
        "flags": re.IGNORECASE | re.MULTILINE,
        "inverted flag": ~re.IGNORECASE,
        "match": re.match("a", "a"),
        "signal": signal.SIGINT,
        "address family": socket.AF_INET,
        "weekday": calendar.MONDAY,
        "error codes": errno.errorcode,
        "block": difflib.SequenceMatcher(None, "ab", "b").get_matching_blocks(),
        "token": next(tokenize.generate_tokens(io.StringIO("a").readline)),
        "instruction": next(dis.get_instructions("a")),
        "cache info": functools.lru_cache(len).cache_info(),
        "parameter kind": inspect.Parameter.KEYWORD_ONLY,
        "header": mail["To"],
        "row": row,
        "array": array.array("i", [1]),
        "chain map": collections.ChainMap({"a": 1}),
        "user string": collections.UserString("a"),
        "namespace": types.SimpleNamespace(a=1),
        "distribution": statistics.NormalDist(),
        "slice": slice(1, 2),
        "keys": {"a": 1}.keys(),
        "scoped address": ipaddress.ip_interface("fe80::1%eth0/64"),
    }
    if sys.platform != "win32":
        import grp
        import pwd
        import resource

        found |= {
            "uname": os.uname(),
            "statvfs": os.statvfs(os.curdir),
            "user": pwd.struct_passwd(("a", "x", 1, 1, "", "/", "sh")),
            "group": grp.struct_group(("a", "x", 1, ["b"])),
            "usage": resource.getrusage(resource.RUSAGE_SELF),
        }
    return found


_texts = st.text(max_size=4)
_items = st.lists(st.integers() | _texts, max_size=3)
_pairs = st.dictionaries(_texts, st.integers(), max_size=3)
_zones = st.none() | st.timezones()


def _one(strategy):
    return strategy.map(lambda value: (value,))


# The arguments from which each type, and so a subclass of it, is made.
ARGUMENTS = {
    str: _one(_texts),
    bytes: _one(st.binary(max_size=4)),
    bytearray: _one(st.binary(max_size=4)),
    int: _one(st.integers()),
    float: _one(st.floats()),
    complex: _one(st.complex_numbers()),
    list: _one(_items),
    tuple: _one(_items),
    set: _one(_items),
    frozenset: _one(_items),
    dict: _one(_pairs),
    collections.deque: st.tuples(_items, st.none() | st.integers(0, 4)),
    collections.OrderedDict: _one(_pairs),
    collections.Counter: _one(_pairs),
    collections.defaultdict: st.tuples(st.sampled_from([None, int, list]), _pairs),
    collections.namedtuple("Span", "start end"): st.tuples(st.integers(), _texts),
    decimal.Decimal: _one(st.decimals()),
    Fraction: _one(st.fractions()),
    uuid.UUID: _one(st.uuids().map(str)),
    date: st.dates().map(lambda day: day.timetuple()[:3]),
    datetime: st.builds(lambda at, zone: (*at.timetuple()[:6], 7, zone), st.datetimes(), _zones),
    type(datetime.min.time()): st.tuples(st.integers(0, 23), st.integers(0, 59)),
    timedelta: st.tuples(st.integers(-999, 999), st.integers(0, 10**6)),
    type(pathlib.Path()): _one(_texts),
    pathlib.PureWindowsPath: _one(_texts),
    ipaddress.IPv4Address: _one(st.ip_addresses(v=4).map(str)),
    ipaddress.IPv6Network: _one(st.ip_addresses(v=6).map(str)),
}

# Each type itself, a plain subclass of it, and one without a `__dict__`.
VARIANTS = {
    base: [
        base,
        type(f"Plain{base.__name__}", (base,), {}),
        type(f"Slotted{base.__name__}", (base,), {"__slots__": ()}),
    ]
    for base in ARGUMENTS
}


def instances(base):
    """Return a strategy for instances of `base` and of its subclasses."""
    return st.builds(
        lambda kind, args: kind(*args), st.sampled_from(VARIANTS[base]), ARGUMENTS[base]
    )
