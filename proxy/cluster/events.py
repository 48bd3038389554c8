"""Posts Events, on a thread of its own, so that no caller waits for the API server."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import quote

from msgspec import Struct

from proxy.cluster.client import ApiClient, ApiError
from proxy.cluster.objects import Key

log = logging.getLogger(__name__)

MAX_WAITING = 1000
_REPEAT_SECONDS = 1800
_ATTEMPTS = 5
_RETRY_SECONDS = 10
_PAUSE_SECONDS = 0.2
# The API server's limits.
_NOTE_BYTES = 1024
_INSTANCE_LENGTH = 128
_NAME_PREFIX_LENGTH = 236


class Event(Struct, frozen=True):
    kind: str
    key: Key
    reason: str
    action: str
    note: str = ""
    is_warning: bool = True


class EventRecorder:
    def __init__(
        self,
        client: ApiClient,
        node_name: str,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._client = client
        self._node_name = node_name
        self._clock = clock
        self._sleep = sleep
        self._waiting: queue.Queue[tuple[Event, int]] = queue.Queue(MAX_WAITING)
        self._recorded_at: dict[Event, float] = {}
        self._lock = threading.Lock()

    def record(self, event: Event) -> None:
        """Never waits. A recent repeat is dropped, as is what the queue has no room for."""
        now = self._clock()
        with self._lock:
            if now < self._recorded_at.get(event, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
                return
            if self._waiting.full():
                log.debug("Dropping an Event: too many wait", extra={"object": event.key})
                return
            self._waiting.put((event, time.time_ns()))
            self._recorded_at[event] = now
            if len(self._recorded_at) > MAX_WAITING:
                del self._recorded_at[next(iter(self._recorded_at))]

    def run(self) -> NoReturn:
        while True:
            self.post_next()
            self._sleep(_PAUSE_SECONDS)

    def post_next(self) -> None:
        event, time_ns = self._waiting.get()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._post(event, time_ns)
                return
            except OSError as error:
                if attempt == _ATTEMPTS or _is_final(error):
                    fields = {"reason": event.reason, "object": event.key, "err": str(error)}
                    log.error("Failed to post an Event", extra=fields)
                    return
            self._sleep(_RETRY_SECONDS)

    def _post(self, event: Event, time_ns: int) -> None:
        namespace, _, name = event.key.rpartition("/")
        regarding = {"apiVersion": "v1", "kind": event.kind, "namespace": namespace, "name": name}
        if event.kind == "Node":
            # `kubectl describe node` looks for Events with the node's name in place of its UID.
            regarding["uid"] = name
        moment = datetime.fromtimestamp(time_ns / 1e9, UTC)
        body = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": f"{name[:_NAME_PREFIX_LENGTH].rstrip('.-')}.{time_ns:x}"},
            "eventTime": moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": "kube-proxy",
            "reportingInstance": f"kube-proxy-{self._node_name}"[:_INSTANCE_LENGTH],
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "action": event.action,
            "note": event.note.encode()[:_NOTE_BYTES].decode(errors="ignore"),
            "regarding": regarding,
        }
        home = quote(namespace or "default", safe="")
        self._client.post(f"/apis/events.k8s.io/v1/namespaces/{home}/events", body)


def _is_final(error: OSError) -> bool:
    if not isinstance(error, ApiError) or error.code == HTTPStatus.TOO_MANY_REQUESTS:
        return False
    return error.code < HTTPStatus.INTERNAL_SERVER_ERROR
