"""Stores an encoded value as a patch on an earlier one, whatever its type.

`differ` finds the items of a list or dict that changed. Each run of changed items, and each value
of any other type, is then encoded, and the bytes come here. If most of them also occur in an
earlier encoding, they are stored as a *blob*: a rope of bytes that refers to the earlier segments.
That covers a growing string, a set, or a list deep inside a model, with no code for any of them.

A blob refers to segments, never to the blob before it. So there is no chain of patches to apply:
reading a value fetches about as many bytes as the value has, however often it was edited.

The earlier encodings to search, the *bases*, are found in two ways. Both are only hints, since
every match is verified byte by byte.
- By position: whatever was at the same place in the channel's previous value.
- By fingerprint: anything in the current state that starts or ends with the same bytes. This finds
  the base of a task's write, such as one edited message, before a reducer has put it in its place.

Ciphertext has nothing in common from one step to the next. With `EncryptedSerializer`, a blob is
therefore *sealed*: the plain encodings are compared, and each stored piece is encrypted by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, TypeAlias

from stepgraph.checkpoint.core.format import Codec
from stepgraph.checkpoint.core.rope import INLINE_BYTES, Rope, top_list
from stepgraph.checkpoint.core.shapes import ATOM, BLOB, LEAF, SEALED_BLOB, Blob, RopePart, Shape

Encoded: TypeAlias = Shape | RopePart  # An atom, or a leaf: something whose `data` is an encoding.
Match: TypeAlias = tuple[int, int, int]  # Where it starts in the new bytes and the old, and length.

SMALLEST_BLOB: Final = 256
_SHORTEST_MATCH: Final = 48  # A reference to fewer bytes would cost about as much as they do.
_LONGEST_PIECE: Final = 4096  # A later edit may have to store a quarter of a piece again.
_WIDEST_NODE: Final = 3

# Searching all the old bytes takes time in proportion to them, so it is done this often at most.
# After that, only the next `_NEARBY` bytes are searched, which keeps the whole linear.
_FAR_SEARCHES: Final = 48
_NEARBY: Final = 4096


class Patcher:
    """Encodes and stores values for one run.

    Args:
        store: Stores bytes as a segment and returns its id.
    """

    __slots__ = ("_codec", "_kind", "_store")

    def __init__(self, codec: Codec, store: Callable[[bytes], int]) -> None:
        self._codec = codec
        self._store = store
        self._kind = SEALED_BLOB if codec.seals else BLOB

    def put(
        self, value: Any, find_bases: Callable[[bytes], Iterable[Encoded]]
    ) -> tuple[Any, bytes, Blob | None]:
        """Store a value. Return what a node holds for it, its encoding, and its blob if it has one.

        A node holds the encoding itself if that is short, or else a segment's id or a blob's node.
        """
        codec = self._codec
        data = codec.encode_for_blob(value)
        if len(data) < SMALLEST_BLOB:
            data = codec.encode(value) if codec.seals else data
            return self._held(data), data, None
        bases = [
            base
            for each in dict.fromkeys(find_bases(data))
            if (base := self._blob_of(each, len(data)))
        ]
        matches = [*find_matches(b"".join([base.data for base in bases]), data)] if bases else []
        if 2 * sum([length for _, _, length in matches]) < len(data):
            if not codec.seals:
                return self._store(data), data, None
            matches = []
        longest = _LONGEST_PIECE if matches else len(data)

        def new_pieces(start: int, stop: int) -> Iterator[RopePart]:
            for at in range(start, stop, longest):
                piece = data[at : min(at + longest, stop)]
                stored = codec.encode(piece) if codec.seals else piece
                yield RopePart([LEAF, len(piece), self._held(stored)], stored)

        rope = Rope(new_pieces, self._store)
        old = [part for base in bases for part in top_list(base.parts)]
        for at, start, length in matches:
            rope.reuse(at, old, start, start + length)
        blob = Blob(self._kind, data, rope.finish(len(data), _WIDEST_NODE))
        return [self._kind, *[part.wire for part in blob.parts]], data, blob

    def _held(self, data: bytes) -> bytes | int:
        return data if len(data) <= INLINE_BYTES else self._store(data)

    def _blob_of(self, base: Encoded, size: int) -> Blob | None:
        """Return a base as a rope of bytes, if a new encoding of `size` bytes could refer to it."""
        if base.blob is not None:
            return base.blob if base.blob.kind == self._kind else None
        held = base.wire[2] if isinstance(base, RopePart) else base.node[-1]
        is_segment = type(held) is int and len(base.data) > INLINE_BYTES
        # A rope does not refer to less than a quarter of a segment.
        if self._kind == BLOB and is_segment and len(base.data) <= 4 * size:
            return Blob(BLOB, base.data, [RopePart([LEAF, len(base.data), held], base.data)])
        return None


def find_matches(old: bytes, new: bytes) -> Iterator[Match]:
    """Yield runs of `new` that occur in `old`, in order and without overlap.

    This is the greedy method of xdelta: look for a short sample of `new` in `old`, and extend a hit
    both ways. After each miss the next sample is twice as far on, so new text is crossed in a few
    searches. A match that this skips is no longer than the new text before it.
    """
    matched_to = at = expected = 0
    stride, far_searches = _SHORTEST_MATCH // 4, _FAR_SEARCHES
    while at + _SHORTEST_MATCH <= len(new):
        sample = new[at : at + _SHORTEST_MATCH]
        # First near where the last match ended, which in repetitive text is the right occurrence.
        found = old.find(sample, expected, expected + at - matched_to + _NEARBY)
        if found < 0 < far_searches:
            far_searches -= 1
            found = old.find(sample)
        if found < 0:
            at, stride = at + stride, 2 * stride
            continue
        before = _common_length(old, found, new, at, min(found, at - matched_to), backwards=True)
        after = _common_length(old, found, new, at, min(len(old) - found, len(new) - at))
        yield at - before, found - before, before + after
        matched_to = at = at + after
        expected, stride = found + after, _SHORTEST_MATCH // 4


def _common_length(
    old: bytes, old_at: int, new: bytes, new_at: int, most: int, *, backwards: bool = False
) -> int:
    """Count the equal bytes after, or before, two positions. Blocks double, and then halve."""
    length, block, is_growing = 0, 64, True
    while block and length < most:
        block = min(block, most - length)
        offset = -length - block if backwards else length
        if old.startswith(new[new_at + offset : new_at + offset + block], old_at + offset):
            length += block
            block = 2 * block if is_growing else block
        else:
            block, is_growing = block // 2, False
    return length


def similar(data: bytes, values: Iterable[Shape]) -> Iterator[Encoded]:
    """Yield, for each fingerprint of `data`, one encoding within `values` that has it too."""
    wanted = {*_fingerprints(data)}
    for shape in values:
        for table in map(_table_of, shape.parts or (shape,)):
            for fingerprint in wanted & table.keys():
                wanted.remove(fingerprint)
                yield table[fingerprint]
        if not wanted:
            return


def _fingerprints(data: bytes) -> tuple[int, int]:
    """Hash the two ends of an encoding. Its very first bytes are skipped, as they hold lengths."""
    return hash(data[32:64]), hash(data[-32:])


def _table_of(root: Encoded) -> dict[int, Encoded]:
    """Return the large encodings under a part by fingerprint. Parts never change, so it is kept."""
    if root.fingerprints is None:
        table: dict[int, Encoded] = {}
        _add_fingerprints([root], table)
        # A table that holds its own root is cheap to make, and keeping it would be a cycle.
        if root in table.values():
            return table
        root.fingerprints = table
    return root.fingerprints


def _add_fingerprints(found: Sequence[Encoded], table: dict[int, Encoded]) -> None:
    for each in found:
        if each.size < SMALLEST_BLOB:
            continue
        if isinstance(each, RopePart) and (each.shape or each.children):
            _add_fingerprints([each.shape] if each.shape else each.children, table)
        elif isinstance(each, Shape) and each.kind != ATOM:
            _add_fingerprints(each.parts, table)
        else:
            start, end = _fingerprints(each.data)
            table[start] = table[end] = each
