"""The default serializer. The module and the class have LangGraph's names; the format is ours."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Literal, Self

from msgspec.msgpack import Decoder

from stepgraph.checkpoint.serde import foreign, packer, unpacker
from stepgraph.checkpoint.serde.base import SerializerProtocol, UnreadableValueError
from stepgraph.checkpoint.serde.fields import UnknownObject
from stepgraph.checkpoint.serde.known import Allowed, ClassResolver
from stepgraph.checkpoint.serde.packer import pack as pack
from stepgraph.checkpoint.serde.unpacker import UnknownClassWarning, decode_or_raise
from stepgraph.checkpoint.serde.wire import FOREIGN, FORMAT, Build
from stepgraph.errors import FormatVersionError

__all__ = ["JsonPlusSerializer", "UnknownClassWarning", "UnknownObject"]

FORMAT_NAME = f"stepgraph{FORMAT}"

_UNSET: Any = object()


class JsonPlusSerializer(SerializerProtocol):
    """Saves a value so that it comes back equal and of the same type at every depth, or refuses.

    It also reads what LangGraph's serializer wrote. Loading calls nothing that the data names.

    Args:
        pickle_fallback: Pickle what would be refused, and load pickles. Whoever can write to the
            database can then run code in this process.
        allowed_msgpack_modules: Which of the program's classes are rebuilt. By default, those that
            are in a state's schema, were saved by this process, or are already imported. Given
            classes or `(module, name)` pairs, or `None`: only those and the ones in a schema.
            `True` also imports any module that the data names.
        allowed_json_modules: More classes to allow in LangGraph's old JSON format.
        __unpack_ext_hook__: Decodes the extensions in LangGraph's MessagePack format in our place.
    """

    _shares_models = False

    def __init__(
        self,
        *,
        pickle_fallback: bool = False,
        allowed_json_modules: Iterable[tuple[str, ...]] | Literal[True] | None = None,
        allowed_msgpack_modules: Allowed = _UNSET,
        __unpack_ext_hook__: Callable[[int, bytes], Any] | None = None,
    ) -> None:
        self.pickle_fallback = pickle_fallback
        strict = allowed_msgpack_modules is not True
        if allowed_msgpack_modules is _UNSET:
            setting = os.environ.get("LANGGRAPH_STRICT_MSGPACK", "")
            allowed_msgpack_modules, strict = None, setting.lower() in ("1", "true", "yes")
        self._resolver = ClassResolver(allowed_msgpack_modules, strict=strict)
        self._json_resolver = self._resolver.widened(allowed_json_modules)
        self._ext_hook = __unpack_ext_hook__

    def __getstate__(self) -> dict[str, Any]:
        # The decoders are made again on first use.
        return {k: v for k, v in vars(self).items() if k not in ("_decode", "_decode_langgraph")}

    def with_msgpack_allowlist(self, extra_allowlist: Iterable[tuple[str, ...] | type]) -> Self:
        """Return a serializer like this one that also rebuilds the given classes."""
        extra = list(extra_allowlist)
        widened = copy.copy(self)
        widened._resolver = self._resolver.widened(extra)
        widened._json_resolver = self._json_resolver.widened(extra)
        return widened

    def pack(self, obj: Any) -> bytes:
        """Return `obj` in our format, or raise `UnsavableValueError`."""
        return packer.pack(obj, self.pickle_fallback)

    def unpack(self, data: bytes) -> Any:
        """Rebuild what `pack` was given, or raise `CorruptDataError`."""
        return decode_or_raise(self._decode, data)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Return the name of our format, and `pack(obj)`."""
        return FORMAT_NAME, packer.pack(obj, self.pickle_fallback)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        """Rebuild a value from what `dumps_typed` returned, here or in LangGraph."""
        name, blob = data
        if name == FORMAT_NAME:
            return decode_or_raise(self._decode, blob)
        if name == "msgpack":
            return decode_or_raise(self._decode_langgraph, blob)
        if name == "null":
            return None
        if name in ("bytes", "bytearray"):
            return bytes(blob) if name == "bytes" else bytearray(blob)
        if name == "json":
            return decode_or_raise(foreign.json_decoder(self._json_instances()), blob, skim=False)
        if name == "pickle":
            unpickle = partial(unpacker.unpickle, self.pickle_fallback)
            return decode_or_raise(unpickle, blob, skim=False)
        if "+" in name:
            raise UnreadableValueError(
                f"A stored value is encrypted ({name!r}). Give the saver the EncryptedSerializer "
                "that wrote it, as serde=."
            )
        if newer := re.fullmatch(r"stepgraph(\d+)", name):
            raise FormatVersionError(
                f"A stored value is in format {newer[1]}, and this stepgraph reads format "
                f"{FORMAT}. Upgrade stepgraph."
            )
        raise UnreadableValueError(
            f"A stored value is in the unknown format {name!r}. Give the saver the serializer "
            "that wrote it, as serde=."
        )

    def _reviver(self, value: dict[str, Any]) -> Any:
        """Rebuild one object of the JSON format. The Redis store's serializer calls this."""
        return foreign.revive(self._json_instances(), value)

    def _json_instances(self) -> foreign.Instance:
        return partial(self._instances(self._json_resolver), FOREIGN)

    def _instances(self, resolver: ClassResolver) -> Build:
        return partial(unpacker.instance, resolver)

    @cached_property
    def _decode(self) -> Callable[[Any], Any]:
        instances = self._instances(self._resolver)
        return unpacker.decoder(unpacker.builders(instances, pickles=self.pickle_fallback))

    @cached_property
    def _decode_langgraph(self) -> Callable[[Any], Any]:
        if hook := self._ext_hook:
            return Decoder(ext_hook=lambda code, data: hook(code, bytes(data))).decode
        instance = partial(self._instances(self._resolver), FOREIGN)
        return foreign.msgpack_decoder(instance, shares_models=self._shares_models)


unpack = JsonPlusSerializer().unpack
