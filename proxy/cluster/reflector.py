"""Follows one collection: a list, then watches, and a new list when the watch can't resume."""

import logging
import random
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, NoReturn

from proxy.cluster.backoff import Backoff
from proxy.cluster.client import ApiClient, ApiError, SilenceError
from proxy.cluster.decoding import Event, ReplyDecoder, WatchError
from proxy.cluster.objects import Key
from proxy.cluster.resources import Resource, T

log = logging.getLogger(__name__)

_WATCH_SECONDS = (300, 600)
# A watch that lasts this long shows that the server is well again.
_STEADY_SECONDS = 10
_ABSENT_RETRY_SECONDS = 300
_LONGEST_RETRY_AFTER = 60
# The server has forgotten our version, or (after a restore) has not reached it.
_VERSION_UNUSABLE = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)
_NOT_SERVED = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
# A cut connection fails one watch. A server that is away fails the next one too.
_FAILURES_OF_AN_OUTAGE = 2


class Reflector(Generic[T]):
    """Hands `deliver` what changed, with None for what went. The first call is the whole list."""

    def __init__(
        self,
        client: ApiClient,
        resource: Resource[T],
        deliver: Callable[[dict[Key, T | None]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._resource = resource
        self._deliver = deliver
        self._clock = clock
        self._decoder = ReplyDecoder(resource)
        self._backoff = Backoff(first=0.5, longest=30)
        self._versions: dict[Key, str] = {}
        # "0" lets the server answer from its cache, which spares etcd when every node starts.
        self._version = "0"
        self._must_list = True
        self._has_delivered = False
        self._failures = 0

    def run(self) -> NoReturn:
        while True:
            time.sleep(self.step())

    def step(self) -> float:
        """Make one request, and return the seconds to wait before the next."""
        started, is_watch, retry_after = self._clock(), not self._must_list, 0.0
        try:
            if not is_watch:
                self._list()
                return 0
            self._watch()
            self._failures = 0
        except OSError as error:
            if self._is_not_served(error):
                return self._do_without(error)
            self._note_failure(error)
            retry_after = _retry_after(error)
        if is_watch and self._clock() - started >= _STEADY_SECONDS:
            self._backoff.reset()
            if not self._must_list:
                return retry_after
        return max(self._backoff.next_jittered_delay(), retry_after)

    def _list(self) -> None:
        # Naming the version last seen keeps a lagging server from taking us back in time.
        query = {**self._resource.selectors, "resourceVersion": self._version}
        objects, version = self._decoder.read_list(self._client.stream(self._resource.path, query))
        known, self._versions = self._versions, {}
        changed: dict[Key, T | None] = {}
        for each in objects:
            key = each.key
            self._versions[key] = each.metadata.resource_version
            if known.pop(key, None) != each.metadata.resource_version:
                changed[key] = each
        changed.update(dict.fromkeys(known))
        self._version, self._must_list, self._failures = version, False, 0
        self._pass_on(changed)

    def _watch(self) -> None:
        query = {
            **self._resource.selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(random.randint(*_WATCH_SECONDS)),
        }
        for events in self._decoder.read_watch(self._client.stream(self._resource.path, query)):
            self._failures = 0
            self._pass_on(self._absorb(events))

    def _absorb(self, events: list[Event[T]]) -> dict[Key, T | None]:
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
        is_refusal = isinstance(error, ApiError) and error.code in _NOT_SERVED
        return is_refusal and self._resource.is_optional and not self._versions

    def _do_without(self, error: OSError) -> float:
        if not self._has_delivered:
            fields = {"kind": self._resource.kind, "err": str(error)}
            log.info("Carrying on without a kind that the cluster doesn't offer", extra=fields)
        self._must_list = True
        self._pass_on({})
        return _ABSENT_RETRY_SECONDS

    def _note_failure(self, error: OSError) -> None:
        fields = {"kind": self._resource.kind, "err": str(error)}
        if isinstance(error, ApiError) and error.code in _VERSION_UNUSABLE:
            log.info("The resource version is no longer usable; listing again", extra=fields)
            if self._must_list:
                self._version = ""
                # A restored server hands out the lost versions again, to other contents.
                self._versions = dict.fromkeys(self._versions, "unknown")
            self._must_list = True
        elif isinstance(error, SilenceError) and not self._must_list:
            # A cluster where nothing changes sends no bookmarks. The next request will tell.
            log.log(logging.INFO - 2, "Renewing a silent watch", extra=fields)
            # But silence ever since a failure may mean that the server was restored meanwhile.
            self._must_list = self._failures > 0
        else:
            log.error("Failed to list" if self._must_list else "Failed to watch", extra=fields)
            # Resuming would only meet the same event again.
            self._must_list |= isinstance(error, WatchError)
            # It may come back restored from a backup. A watch from a version that it has not
            # reached is accepted, and hears nothing until it has. Only a list finds that out.
            self._failures += _suggests_an_outage(error)
            if self._failures >= _FAILURES_OF_AN_OUTAGE:
                self._must_list = True
                if self._resource.is_optional:
                    self._pass_on({})  # The first sync waits for every kind's first delivery.


def _retry_after(error: OSError) -> float:
    return min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, ApiError) else 0


def _suggests_an_outage(error: OSError) -> bool:
    return not isinstance(error, ApiError) or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
