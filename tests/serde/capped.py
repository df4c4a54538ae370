"""Run by `test_refusals`: oversized input, with 700 MB to spare and a few seconds of CPU."""

import resource
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.msgpack import Ext, encode

from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, pack
from stepgraph.errors import CorruptDataError, UnsavableValueError


def doubled(wrap):
    value = "a"
    for _ in range(60):
        value = wrap([value, value])
    return value


def values():
    yield doubled(list), "256 MiB"
    yield doubled(tuple), "256 MiB"
    yield [[0] * 10**6] * 10**6, "256 MiB"
    yield ["x" * 10**6] * 10**6, "256 MiB"
    yield np.broadcast_to(0.0, (10**6, 10**6)), "256 MiB"
    yield b"x" * (256 * 2**20 + 1), "256 MiB"
    yield ["x" * 10**8] * 50, "256 MiB"
    yield (["x" * 10**8] * 50,), "256 MiB"
    cycle = ["x" * 10**7]
    cycle.append(cycle)
    yield cycle, "contains itself"


def blobs():
    yield b"\xdd\xff\xff\xff\xff"
    yield b"\xdd\x00\x0f\x00\x00" * 500 + b"\1" * 2**20
    yield b"\x91" * 10**6 + b"\1"
    deep = encode("x" * 10**6)
    for _ in range(400):
        deep = encode(Ext(10, b"\x91" * 200 + deep))
    yield deep
    huge = Ext(15, encode([0, 10**12, 1]))
    for tag, parts in [
        (13, [10**12]),
        (49, ["<f8", [10**6, 10**6], "C", b""]),
        (49, ["O", [10**12], "C", huge]),
        (96, [huge, "a", "1"]),
        (0, ["builtins", "set", huge]),
    ]:
        yield encode(Ext(tag, encode(parts)))


def main():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 700 * 10**6, -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20, -1))
    for value, reason in values():
        with pytest.raises(UnsavableValueError, match=reason):
            pack(value)
    del value
    for blob in blobs():
        for name in ("stepgraph1", "msgpack"):
            with pytest.raises(CorruptDataError) as refusal:
                JsonPlusSerializer().loads_typed((name, blob))
            assert not isinstance(refusal.value.__cause__, MemoryError)


if __name__ == "__main__":
    main()
