"""What the watches have brought and the sync loop has not yet taken."""

import threading
from typing import Protocol

from msgspec import Struct

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, EndpointSlice, Key, Service, ServiceCidr


class QueueObserver(Protocol):
    """Called under the queue's lock, so that it sees arrivals and takings in their true order."""

    def count_changes(self, *, services: int = 0, slices: int = 0) -> None: ...

    def change_queued(self) -> None: ...

    def changes_taken(self) -> None: ...


class News(Struct):
    changes: Changes
    node: NodeFacts | None = None


class Pending:
    """Keeps only the latest version of each object, so a backlog can't outgrow the cluster."""

    def __init__(self, observer: QueueObserver) -> None:
        self._observer = observer
        self._arrival = threading.Condition()
        self._news = News(Changes())
        self._unlisted = {"services", "slices", "service_cidrs"}
        self._is_ready = False

    def add_services(self, changed: dict[Key, Service | None]) -> None:
        with self._arrival:
            self._news.changes.services.update(changed)
            self._observer.count_changes(services=len(changed))
            self._announce("services")

    def add_slices(self, changed: dict[Key, EndpointSlice | None]) -> None:
        with self._arrival:
            self._news.changes.slices.update(changed)
            self._observer.count_changes(slices=len(changed))
            self._announce("slices")

    def add_service_cidrs(self, changed: dict[Key, ServiceCidr | None]) -> None:
        with self._arrival:
            self._news.changes.service_cidrs.update(changed)
            self._announce("service_cidrs")

    def set_node(self, node: NodeFacts) -> None:
        with self._arrival:
            self._news.node = node
            self._announce("node")

    @property
    def is_ready(self) -> bool:
        """Whether there is news, and every kind's first list is complete."""
        return self._is_ready

    def wait(self, seconds: float | None) -> None:
        """Return once `is_ready`, or when the time is up."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._is_ready, seconds)

    def take(self) -> News:
        with self._arrival:
            news, self._news = self._news, News(Changes())
            self._is_ready = False
            self._observer.changes_taken()
            return news

    def _announce(self, kind: str) -> None:
        self._unlisted.discard(kind)
        if not self._unlisted:
            self._is_ready = True
            self._observer.change_queued()
            self._arrival.notify()
