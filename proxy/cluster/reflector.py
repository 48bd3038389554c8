"""Follows one collection: a list, then watches, and a new list when the watch can't resume."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Generic, NoReturn

from proxy.cluster.backoff import Backoff
from proxy.cluster.client import ApiClient, ApiError, CutError
from proxy.cluster.decoding import ReplyDecoder, WatchError, WatchEvent
from proxy.cluster.objects import Key
from proxy.cluster.resources import SILENCE_SECONDS, WATCH_SECONDS, Resource, T

log = logging.getLogger(__name__)

# A watch that lasts this long shows that the server is well again.
_STEADY_SECONDS = 10
_ABSENT_RETRY_SECONDS = 300
_LONGEST_RETRY_AFTER = 60
# A list would only add to the load.
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.GATEWAY_TIMEOUT)
_NOT_SERVED = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
# A cut connection fails one watch. A server that is away fails the next one too.
_FAILURES_OF_AN_OUTAGE = 2
# If watches never work, whatever the reason, a list now and then still brings the news.
_SETBACKS_BEFORE_A_LIST = 8


class Reflector(Generic[T]):
    """Hands `deliver` what changed, with None for what went. The first call is the whole list."""

    def __init__(
        self,
        client: ApiClient,
        resource: Resource[T],
        deliver: Callable[[dict[Key, T | None]], None],
        clock: Callable[[], float] = time.monotonic,
        on_contact: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        """`on_contact` hears the kind, and "" at each sign of life or else what has failed."""
        self._client = client
        self._resource = resource
        self._deliver = deliver
        self._clock = clock
        self._on_contact = on_contact
        self._selectors = {**resource.selectors, **resource.optional_selectors}
        self._decoder = ReplyDecoder(resource)
        self._backoff = Backoff(first=0.5, longest=30)
        self._versions: dict[Key, str] = {}
        # "0" lets the server answer from its cache, which spares etcd when every node starts.
        self._version = "0"
        self._must_list = True
        self._has_delivered = False
        # Since the last list or event, the failures that suggest an outage.
        self._failures = 0
        # Since the last list or steady watch, the failures of any kind.
        self._setbacks = 0

    def run(self) -> NoReturn:
        while True:
            time.sleep(self.step())

    def step(self) -> float:
        """Make one request, and return the seconds to wait before the next."""
        started, is_watch = self._clock(), not self._must_list
        try:
            if not is_watch:
                self._list()
                return 0
            self._watch()
        except OSError as error:
            # Kept past this block, it would hold half a list in a cycle with this frame.
            return self._pause_after(started, is_watch, error)
        return self._pause_after(started, is_watch, None)

    def _pause_after(self, started: float, is_watch: bool, error: OSError | None) -> float:
        is_steady = is_watch and self._clock() - started >= _STEADY_SECONDS
        if is_steady:
            self._backoff.reset()
            self._setbacks = 0
        if is_steady and isinstance(error, CutError):
            # Balancers do this. If the server has gone, the next request will tell.
            log.log(logging.INFO - 2, "Renewing a watch that was cut", extra=self._fields(error))
        elif error and self._is_not_served(error):
            return self._do_without(error)
        elif error:
            self._note_failure(error)
        pause = 0 if is_steady and not self._must_list else self._backoff.next_jittered_delay()
        return max(pause, _retry_after(error))

    def _list(self) -> None:
        # Naming the version last seen keeps a lagging server from taking us back in time.
        query = {**self._selectors, "resourceVersion": self._version}
        objects, version = self._decoder.read_list(self._client.stream(self._resource.path, query))
        known, self._versions = self._versions, {}
        changed: dict[Key, T | None] = {}
        for each in objects:
            key = each.key
            self._versions[key] = each.metadata.resource_version
            if known.pop(key, None) != each.metadata.resource_version:
                changed[key] = each
        changed.update(dict.fromkeys(known))
        fields = {"kind": self._resource.kind, "objects": len(self._versions)}
        log.log(logging.INFO - 2, "Listed", extra=fields)
        self._version, self._must_list = version, False
        self._failures = self._setbacks = 0
        self._pass_on(changed)
        self._on_contact(self._resource.kind, "")

    def _watch(self) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(random.randint(*WATCH_SECONDS)),
        }
        for events in self._decoder.read_watch(self._pieces_of_watch(query)):
            self._failures = 0
            self._pass_on(self._absorb(events))
        # No event ever since a failure may mean that the server was restored meanwhile.
        self._must_list = self._failures > 0

    def _pieces_of_watch(self, query: dict[str, str]) -> Iterator[bytes]:
        for piece in self._client.stream(self._resource.path, query, SILENCE_SECONDS):
            yield piece
            self._on_contact(self._resource.kind, "")
        self._on_contact(self._resource.kind, "")

    def _absorb(self, events: list[WatchEvent[T]]) -> dict[Key, T | None]:
        changed: dict[Key, T | None] = {}
        for version, key, current in events:
            self._version = version or self._version
            if current is not None:
                self._versions[key] = version
                changed[key] = current
            elif self._versions.pop(key, None) is not None:
                changed[key] = None
        return changed

    def _pass_on(self, changed: dict[Key, T | None]) -> None:
        if changed or not self._has_delivered:
            self._has_delivered = True
            self._deliver(changed)

    def _is_not_served(self, error: OSError) -> bool:
        return _code(error) in _NOT_SERVED and self._resource.is_optional and not self._versions

    def _do_without(self, error: OSError) -> float:
        if not self._has_delivered:
            fields = self._fields(error)
            log.info("Carrying on without a kind that the cluster doesn't offer", extra=fields)
        self._must_list = True
        self._pass_on({})
        return _ABSENT_RETRY_SECONDS

    def _note_failure(self, error: OSError) -> None:
        self._on_contact(self._resource.kind, str(error))
        self._setbacks += 1
        fields = self._fields(error)
        if _code(error) == HTTPStatus.BAD_REQUEST and self._selectors != self._resource.selectors:
            log.info("Doing without a selector that the API server refuses", extra=fields)
            self._selectors = dict(self._resource.selectors)
        elif _is_version_unusable(error):
            log.info("The resource version is no longer usable; listing again", extra=fields)
            if self._must_list:
                self._version = ""
                # A restored server hands out the lost versions again, to other contents.
                self._versions = dict.fromkeys(self._versions, "unknown")
            self._must_list = True
        else:
            log.error("Failed to list" if self._must_list else "Failed to watch", extra=fields)
            self._must_list |= (
                _rules_out_resuming(error) or self._setbacks >= _SETBACKS_BEFORE_A_LIST
            )
            # It may come back restored from a backup. A watch from a version that it has not
            # reached is accepted, and hears nothing until it has. Only a list finds that out.
            self._failures += _suggests_an_outage(error) or not self._has_delivered
            if self._failures >= _FAILURES_OF_AN_OUTAGE:
                self._must_list = True
                if self._resource.is_optional:
                    self._pass_on({})  # The first sync waits for every kind's first delivery.

    def _fields(self, error: OSError) -> dict[str, str]:
        return {"kind": self._resource.kind, "err": str(error)}


def _code(error: OSError) -> int | None:
    return error.code if isinstance(error, ApiError) else None


def _retry_after(error: OSError | None) -> float:
    return min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, ApiError) else 0


def _is_version_unusable(error: OSError) -> bool:
    """The server has forgotten our version, or (after a restore) has not reached it."""
    if _code(error) == HTTPStatus.GATEWAY_TIMEOUT:
        return "Too large resource version" in str(error)
    return _code(error) == HTTPStatus.GONE


def _rules_out_resuming(error: OSError) -> bool:
    """A new watch would meet the same bad event. A role that may not watch may still list."""
    if isinstance(error, WatchError):
        return error.code not in _BUSY
    return _code(error) == HTTPStatus.FORBIDDEN


def _suggests_an_outage(error: OSError) -> bool:
    code = _code(error)
    return code is None or (code >= HTTPStatus.INTERNAL_SERVER_ERROR and code not in _BUSY)
