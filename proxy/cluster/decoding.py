"""Turns the bytes of a list or a watch into objects, holding little of either at a time."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from proxy.cluster.client import ApiError, Failure
from proxy.cluster.lenient_json import decode
from proxy.cluster.objects import ApiObject, Key, Metadata
from proxy.cluster.resources import Resource, T
from proxy.cluster.sharing import share_values

log = logging.getLogger(__name__)

# etcd stores objects of up to 1.5 MiB.
MAX_EVENT_BYTES = 64 << 20
_BATCH_BYTES = 1 << 18
_ITEMS = b'"items":['
# Quotes inside a string are escaped, so no text in an object can imitate this.
_BETWEEN_ITEMS = b'},{"metadata":'


class WatchError(ApiError):
    """The server ended a watch with an error event."""


class _Identity(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Struct):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class _List(_Identified, kw_only=True):
    items: list[Raw] | None


class _RawEvent(Struct):
    type: str
    object: Raw


_IDENTIFIED, _LIST, _EVENT = Decoder(_Identified), Decoder(_List), Decoder(_RawEvent)
_RAW_ITEMS, _FAILURE = Decoder(list[Raw]), Decoder(Failure)


class WatchEvent(NamedTuple, Generic[T]):
    version: str
    # Empty for a bookmark.
    key: Key
    # None if it was deleted, or can't be read.
    object: T | None


class ReplyDecoder(Generic[T]):
    """A malformed object is skipped with a warning. A malformed reply raises OSError."""

    def __init__(self, resource: Resource[T]) -> None:
        self._kind = resource.kind
        self._one = Decoder(resource.type)
        self._many: Decoder[list[T]] = Decoder(list[resource.type])  # type: ignore[name-defined]

    def read_list(self, pieces: Iterable[bytes]) -> tuple[list[T], str]:
        """The objects, and the version to watch from."""
        objects: list[T] = []
        unread = bytearray()
        enough = _BATCH_BYTES
        for piece in pieces:
            unread += piece
            if len(unread) >= enough:
                objects += self._take_whole_items(unread)
                enough = 2 * len(unread) + _BATCH_BYTES
        try:
            rest = decode(_LIST, unread)
        except ValueError as error:
            raise ConnectionError(f"an unreadable list of {self._kind}s: {error}") from error
        return objects + self._decode_each(rest.items or ()), rest.metadata.resource_version

    def read_watch(self, pieces: Iterable[bytes]) -> Iterator[list[WatchEvent[T]]]:
        """The events, in the groups in which they arrive."""
        unread = bytearray()
        for piece in pieces:
            unread += piece
            if b"\n" in piece:
                *lines, unread = unread.split(b"\n")
                yield from self._decode_events(lines)
            elif len(unread) > MAX_EVENT_BYTES:
                raise ConnectionError(f"a watch event of over {MAX_EVENT_BYTES} bytes")
        if unread.strip():
            raise ConnectionError("the watch ended in the middle of an event")

    def _take_whole_items(self, unread: bytearray) -> list[T]:
        """Cut the complete items out of a list's beginning, which stays a list's beginning."""
        start, end = unread.find(_ITEMS) + len(_ITEMS), unread.rfind(_BETWEEN_ITEMS) + 1
        if not len(_ITEMS) <= start < end:
            return []
        array = b"[" + unread[start:end] + b"]"
        try:
            objects = decode(self._many, array)
            for each in objects:
                share_values(each)
        except ValueError:
            try:
                objects = self._decode_each(decode(_RAW_ITEMS, array))
            except ValueError:
                return []  # The cut fell inside an item.
        del unread[start : end + 1]
        return objects

    def _decode_each(self, items: Iterable[Raw]) -> list[T]:
        return [decoded for item in items if (decoded := self._decode(item))]

    def _decode(self, raw: Raw) -> T | None:
        try:
            decoded = decode(self._one, raw)
        except ValueError as error:
            fields = {"kind": self._kind, "object": _identify(raw).key, "err": str(error)}
            log.warning("Skipping a malformed object", extra=fields)
            return None
        share_values(decoded)
        return decoded

    def _decode_events(self, lines: list[bytearray]) -> Iterator[list[WatchEvent[T]]]:
        events = []
        try:
            for line in filter(bytearray.strip, lines):
                events.append(self._decode_event(line))
        except OSError:
            if events:
                yield events
            raise
        yield events

    def _decode_event(self, line: bytearray) -> WatchEvent[T]:
        try:
            event = decode(_EVENT, line)
            if event.type == "ERROR":
                failure = decode(_FAILURE, event.object)
                raise WatchError(failure.code, failure.message)
        except ValueError as error:
            raise ConnectionError(f"an unreadable watch event: {error}") from error
        current = self._decode(event.object) if event.type in ("ADDED", "MODIFIED") else None
        subject = current or _identify(event.object)
        key = "" if event.type == "BOOKMARK" else subject.key
        return WatchEvent(subject.metadata.resource_version, key, current)


def _identify(raw: Raw) -> ApiObject:
    """As much as can be learnt of an object that may be malformed."""
    found = _Identity()
    with suppress(ValueError):
        found = decode(_IDENTIFIED, raw).metadata
    return ApiObject(Metadata(found.name, found.namespace, found.resource_version))
