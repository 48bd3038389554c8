"""What this proxy offers beyond kube-proxy, where no one connection shows it."""

from collections.abc import Iterator

from msgspec.structs import replace

from proxy.cluster.objects import Key, Service
from proxy.plan.capabilities import Extra
from proxy.settings import Settings
from simulator.diff.side import Side
from simulator.model.cluster import Cluster
from simulator.verify.oracle.annotations import Asks

# By field of `Asks`: what it is to lose it, and to gain it.
_WORDS = {
    "balance": (
        "a client's address no longer picks its endpoint",
        "a client's address picks its endpoint",
    ),
    "close_connections": (
        "connections to an endpoint that leaves are no longer reset",
        "connections to an endpoint that leaves are reset",
    ),
}


def as_upstream(cluster: Cluster, settings: Settings) -> tuple[Cluster, Settings]:
    """Without what kube-proxy would ignore."""
    services = {key: _plain(each) for key, each in cluster.services.items()}
    return replace(cluster, services=services), replace(settings, service_metrics=False)


def _plain(service: Service) -> Service:
    notes = replace(service.metadata.annotations, **{each.name.lower(): None for each in Extra})
    return replace(service, metadata=replace(service.metadata, annotations=notes))


def changed_extras(before: Side, after: Side) -> Iterator[tuple[str, str]]:
    """A subject and a summary for each."""
    was, now = _asks(before), _asks(after)
    for key in sorted(was.keys() & now.keys()):
        for name, words in _WORDS.items():
            if getattr(was[key], name) != (is_on := getattr(now[key], name)):
                yield f"Service {key}", words[is_on]
    if before.settings.service_metrics != (is_on := after.settings.service_metrics):
        yield "--service-metrics", f"connections are {'' if is_on else 'no longer '}counted"


def _asks(side: Side) -> dict[Key, Asks]:
    return {each.offer.service.key: each.offer.asks for each in side.catalog.frontends}
