"""How a value is laid out over segments, so that later values can share its parts.

In a row, a value is a *node*:

    None, a number, a short string    itself
    bytes                             a short encoded value
    [ATOM, id]                        a segment that holds an encoded value
    [LIST or DICT, part, ...]         the items of the parts, in order
    [SEND, bytes, node]               an encoded `Send` without its argument, and the argument
    [BLOB, part, ...]                 an encoded value: the bytes of the parts, in order
    [SEALED_BLOB, part, ...]          the same, where each leaf went through the serializer

and a *part* is:

    [LEAF, count, bytes or id]                  an encoded list or dict, or in a blob plain bytes
    [LEAF, count, id, start, total]             `count` of its `total` items, from `start`
    [LEAF, count, blob]                         a list or dict whose encoding is a blob's node
    [ENTRY, 1, node] or [ENTRY, 1, node, key]   one item that is stored as a value of its own
    [level, count, id]                          an *index*: a segment that holds further parts

The parts form a rope (see `rope`). Blobs (see `patches`) were added in format 2.

A `Shape` is a node in memory, with its segments' bytes. Its `RopePart`s are shared with the shapes
of earlier and later versions of the value, so none of them may ever be changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any, Final, NamedTuple

from stepgraph.checkpoint.core.format import INDEX, Codec, open_segment
from stepgraph.checkpoint.frozen import FrozenMessages
from stepgraph.errors import CorruptDataError

ATOM, LIST, DICT, SEND, BLOB, SEALED_BLOB = range(6)
ENTRY, LEAF = -1, 0

_NODES: Final = (bytes, list)


class Blob(NamedTuple):
    """An encoding, `data`, that is stored as a rope of bytes."""

    kind: int
    data: bytes
    parts: Sequence[RopePart]


class Shape:
    """A stored value. Its layout never changes, so runs may share it.

    Attributes:
        kind: `ATOM` for any value that is encoded whole, even if its node is a blob.
        data: An atom's encoded value, or a `Send`'s without the argument.
        size: About how many bytes the value takes.
        depth: How many levels of entries are in it.
        copy: What `unchanged` needs to know an atom again; for a container, a list with that for
            each item. A dict's entries and a `Send`'s argument are represented by their shapes.
        positions: The place of each of a dict's keys.
        frozen: A list's old messages, if the saver has `immutable_messages`.
        fingerprints: A cache that belongs to `patches`.
    """

    __slots__ = (
        "__weakref__",
        "blob",
        "copy",
        "data",
        "depth",
        "fingerprints",
        "frozen",
        "kind",
        "node",
        "parts",
        "positions",
        "size",
    )

    copy: Any
    positions: dict[Any, int]

    def __init__(
        self,
        kind: int,
        node: Any,
        data: bytes,
        parts: Sequence[RopePart] = (),
        blob: Blob | None = None,
    ) -> None:
        self.kind = kind
        self.blob = blob
        self.frozen: FrozenMessages | None = None
        self.fingerprints: dict[int, Any] | None = None
        self.node = node
        self.data = data
        self.parts = parts
        size, depth = len(data), 0
        for part in parts:
            size += part.size
            if part.depth > depth:
                depth = part.depth
        self.size = size
        self.depth = depth


class RopePart:
    """A run of a container's items: a leaf with `data`, an entry with a `shape`, or an index.

    Attributes:
        wire: The part as it is stored.
        is_whole: Whether it is a leaf that uses all of its `data`, or has only such under it.
    """

    __slots__ = (
        "blob",
        "children",
        "count",
        "data",
        "depth",
        "fingerprints",
        "is_whole",
        "level",
        "shape",
        "size",
        "wire",
    )

    def __init__(
        self,
        wire: list[Any],
        data: bytes = b"",
        shape: Shape | None = None,
        children: Sequence[RopePart] = (),
        blob: Blob | None = None,
    ) -> None:
        self.wire = wire
        self.blob = blob
        self.fingerprints: dict[int, Any] | None = None
        self.level: int = max(wire[0], 0)
        self.count: int = wire[1]
        self.data = data
        self.shape = shape
        self.children = children
        self.size: int = len(data)
        self.depth: int = 0
        self.is_whole: bool = shape is None and len(wire) == 3
        if shape is not None:
            self.size, self.depth = shape.size, shape.depth + 1
            if shape.kind == ATOM:
                self.data = shape.data
        elif children:
            self.size = sum([child.size for child in children])
            self.depth = max([child.depth for child in children])
            self.is_whole = all(child.is_whole for child in children)

    @property
    def span(self) -> tuple[int, int]:
        """Where a leaf's items start among those of its segment, and how many that has."""
        return (self.wire[3], self.wire[4]) if len(self.wire) > 3 else (0, self.count)


def send_shape(data: bytes, argument: Shape) -> Shape:
    """Return the shape of a `Send`, whose one part is its argument."""
    part = RopePart([ENTRY, 1, argument.node], shape=argument)
    return Shape(SEND, [SEND, data, argument.node], data, [part])


def leaves(parts: Sequence[RopePart]) -> list[RopePart]:
    """Return the leaves and entries under `parts`, in order."""
    found: list[RopePart] = []
    for part in parts:
        if not part.level:
            found.append(part)
        else:
            found += part.children if part.level == 1 else leaves(part.children)
    return found


class Segments:
    """The segments that some nodes refer to, fetched one level of indexes at a time."""

    def __init__(self, fetch: Callable[[Collection[int]], dict[int, bytes]]) -> None:
        self.sealed: dict[int, bytes] = {}
        self._fetch = fetch
        self._payloads: dict[int, bytes] = {}
        self._indexes: dict[int, list[list[Any]]] = {}
        self._index_parts: dict[int, RopePart] = {}

    def assume(self, parts: Iterable[RopePart]) -> None:
        """Use these parts, without fetching them, wherever a node refers to their segments."""
        for part in parts:
            if type(held := part.wire[2]) is int:
                self._payloads[held] = part.data
                if part.children:
                    self._index_parts[held] = part

    def gather(self, nodes: Iterable[Any]) -> None:
        """Fetch and test all that `nodes` refer to."""
        wanted: dict[int, bool] = {}  # Whether each is an index.
        for node in nodes:
            if type(node) is list:
                self._want_node(node, wanted)
        while wanted:
            level, wanted = wanted, {}
            found = self._fetch(level)
            if found.keys() != level.keys():
                raise CorruptDataError("a stored value is missing")
            self.sealed.update(found)
            self._payloads.update({key: open_segment(key, found[key]) for key in found})
            for segment_id, is_index in level.items():
                if is_index:
                    self._indexes[segment_id] = INDEX.decode(self._payloads[segment_id])
                    self._want_parts(self._indexes[segment_id], wanted)

    def _want_node(self, node: list[Any], wanted: dict[int, bool]) -> None:
        if node[0] == ATOM:
            if node[1] not in self._payloads:
                wanted[node[1]] = False
        else:
            self._want_parts([[ENTRY, 1, node[2]]] if node[0] == SEND else node[1:], wanted)

    def _want_parts(self, parts: list[list[Any]], wanted: dict[int, bool]) -> None:
        for part in parts:
            held = part[2]
            if type(held) is list:
                self._want_node(held, wanted)
            elif type(held) is int and held not in self._payloads:
                wanted[held] = part[0] > 0

    def shape(self, node: Any, codec: Codec) -> Shape:
        """Return the shape of a node that is gathered and is not a literal."""
        if type(node) is bytes:
            return Shape(ATOM, node, node)
        if node[0] == ATOM:
            return Shape(ATOM, node, self._payloads[node[1]])
        if node[0] == SEND:
            return send_shape(node[1], self.shape(node[2], codec))
        parts = [self._part(wire, codec) for wire in node[1:]]
        if node[0] in (LIST, DICT):
            return Shape(node[0], node, b"", parts)
        pieces = []
        for part in leaves(parts):
            start, whole = part.span[0], part.data if node[0] == BLOB else codec.decode(part.data)
            pieces.append(whole[start : start + part.count])
        blob = Blob(node[0], b"".join(pieces), parts)
        return Shape(ATOM, node, blob.data, blob=blob)

    def _part(self, wire: list[Any], codec: Codec) -> RopePart:
        held = wire[2]
        if wire[0] == ENTRY:
            return RopePart(wire, shape=self.shape(held, codec))
        if wire[0] == LEAF and type(held) is list:
            encoded = self.shape(held, codec)
            return RopePart(wire, encoded.data, blob=encoded.blob)
        if wire[0] == LEAF:
            return RopePart(wire, held if type(held) is bytes else self._payloads[held])
        if held not in self._index_parts:
            children = [self._part(child, codec) for child in self._indexes[held]]
            self._index_parts[held] = RopePart(wire, children=children)
        return self._index_parts[held]

    def value(self, node: Any, codec: Codec) -> Any:
        """Rebuild the value of a gathered node."""
        if type(node) is list:
            return rebuild(self.shape(node, codec), codec)
        return codec.decode(node) if type(node) is bytes else node


def is_literal(node: Any) -> bool:
    """Tell whether a node is its own value."""
    return type(node) not in _NODES


def rebuild(shape: Shape, codec: Codec) -> Any:
    """Return a new value that shares nothing mutable with any other."""
    if shape.kind == ATOM:
        return codec.decode(shape.data)
    parts = leaves(shape.parts)
    decoded = iter(codec.decode_all([part.data for part in parts if part.data]))
    if shape.kind == LIST and all(part.is_whole for part in shape.parts):
        return [*chain.from_iterable(decoded)]
    items: list[Any] = []
    keyed = shape.kind == DICT
    for part in parts:
        if part.shape is not None:
            item = next(decoded) if part.data else rebuild(part.shape, codec)
            items.append((codec.decode(part.wire[3]), item) if keyed else item)
            continue
        run = next(decoded).items() if keyed else next(decoded)
        if len(part.wire) > 3:
            run = islice(run, part.wire[3], part.wire[3] + part.count)
        items += run
    if shape.kind == SEND:
        send = codec.decode(shape.data)
        send.arg = items[0]
        return send
    return dict(items) if keyed else items
