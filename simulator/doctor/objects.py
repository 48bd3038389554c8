"""Follows the API's objects as a proxy does, so that what changes during a look is known."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import convert, field
from msgspec.structs import asdict, replace

from proxy.cluster import resources
from proxy.cluster.client import ApiClient
from proxy.cluster.decoding import ReplyDecoder
from proxy.cluster.objects import Annotations, Changes, Key, Metadata, Node, Service
from proxy.cluster.reflector import Reflector

_KINDS = ("Service", "EndpointSlice", "Node")
_LIST_SECONDS = 120
# One failure may be a balancer's first try. A reflector makes its second within a second.
_FAILURES_OF_AN_OUTAGE = 2


class ApiUnreachableError(Exception):
    """What is known of the cluster may be behind what the proxy knows."""


class _WholeMetadata(Metadata, frozen=True):
    annotations: dict[str, str | None] = field(default_factory=dict)  # type: ignore[assignment]


class _WholeService(Service, frozen=True):
    """With every annotation, since a misspelt one is among those that a proxy skips."""

    metadata: _WholeMetadata = field(default_factory=_WholeMetadata)

    def slim(self) -> Service:
        fields = asdict(self.metadata)
        fields["annotations"] = convert(self.metadata.annotations, Annotations)
        return Service(Metadata(**fields), self.spec, self.status)


class Objects:
    """Nothing is requested until `start`."""

    def __init__(self, client: ApiClient, node_name: str) -> None:
        self.node_name = node_name
        # Of each Service that has any.
        self._annotation_names: dict[Key, list[str]] = {}
        self._client = client
        self._news = threading.Condition()
        self._current: dict[str, dict[Key, Any]] = {}
        self._journal: list[Changes] | None = None
        self._heard_at = dict.fromkeys(_KINDS, 0.0)
        self._failures: dict[str, list[str]] = {kind: [] for kind in _KINDS}

    def start(self) -> None:
        followed: list[resources.Resource[Any]] = [
            replace(resources.SERVICES, type=_WholeService),
            resources.SLICES,
            resources.node_named(self.node_name),
        ]
        for resource in followed:
            deliver = partial(self.deliver, resource.kind)
            reflector = Reflector(self._client, resource, deliver, on_contact=self.note_contact)
            threading.Thread(target=reflector.run, name=resource.kind, daemon=True).start()

    def deliver(self, kind: str, changed: dict[Key, Any]) -> None:
        with self._news:
            if kind == "Service":
                changed = {key: self._slim(key, each) for key, each in changed.items()}
            held = self._current.setdefault(kind, {})
            for key, value in changed.items():
                if value is None:
                    held.pop(key, None)
                else:
                    held[key] = value
            if self._journal is not None and kind != "Node":
                is_service = kind == "Service"
                self._journal.append(Changes(changed) if is_service else Changes(slices=changed))

    def annotation_names(self) -> dict[Key, list[str]]:
        with self._news:
            return dict(self._annotation_names)

    def _slim(self, key: Key, service: Service | None) -> Service | None:
        self._annotation_names.pop(key, None)
        if not isinstance(service, _WholeService):
            return service
        if names := list(service.metadata.annotations):
            self._annotation_names[key] = names
        return service.slim()

    def note_contact(self, kind: str, failure: str) -> None:
        with self._news:
            if failure:
                self._failures[kind] = [*self._failures[kind][-_FAILURES_OF_AN_OUTAGE:], failure]
            else:
                self._heard_at[kind], self._failures[kind] = time.monotonic(), []
            self._news.notify_all()

    def open_journal(self) -> tuple[Node | None, Changes]:
        """All that there is now. Until `close_journal`, `news` gives each change since."""
        with self._news:
            self._wait(lambda: all(self._heard_at.values()), _LIST_SECONDS)
            self._journal, now = [], self._current
            everything = Changes(dict(now["Service"]), dict(now["EndpointSlice"]))
            return now["Node"].get(self.node_name), everything

    def news(self) -> list[Changes]:
        with self._news:
            news, self._journal = self._journal or [], []
            return news

    def close_journal(self) -> None:
        with self._news:
            self._journal = None

    def await_signs_of_life(self, since: float) -> None:
        """A watch whose connection has died is as quiet as a cluster in which nothing changes."""
        with self._news:
            self._wait(lambda: min(self._heard_at.values()) > since, 2 * resources.SILENCE_SECONDS)

    def other_node(self, name: str) -> Node | None:
        """None also if it can't be read. Only a few are ever wanted, and all may be thousands."""
        resource = resources.node_named(name)
        query = {**resource.selectors, "resourceVersion": "0"}
        try:
            nodes, _ = ReplyDecoder(resource).read_list(self._client.stream(resource.path, query))
        except OSError:
            return None
        return next(iter(nodes), None)

    def _wait(self, is_done: Callable[[], bool], seconds: float) -> None:
        self._news.wait_for(lambda: self._outage() or is_done(), seconds)
        if self._outage() or not is_done():
            raise ApiUnreachableError(self._outage() or f"no answer came in {seconds:g} s")

    def _outage(self) -> str:
        failing = (
            f"can't read {kind}s: {failures[-1]}"
            for kind, failures in self._failures.items()
            if len(failures) >= _FAILURES_OF_AN_OUTAGE
        )
        return next(failing, "")
