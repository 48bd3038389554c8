"""The Service ports that Ingresses and Gateway API routes send to."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.cluster.objects import Key
from simulator.model.cluster import Cluster, Identity, Other
from simulator.model.sourced import FieldPath, Sourced

GATEWAY_GROUP = "gateway.networking.k8s.io"
ROUTE_KINDS = ("HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute")


class BackendRef(NamedTuple):
    route: Identity
    service: Key
    # A number or a name, if the route gives one.
    port: int | str | None
    protocol: str
    # Where the route names each.
    service_field: FieldPath
    port_field: FieldPath
    # A weight of zero sends nothing, and nothing waits for a mirror.
    carries_traffic: bool = True


def backends(cluster: Cluster) -> Iterator[BackendRef]:
    for other in cluster.others:
        if other.kind == "Ingress" and other.group in ("networking.k8s.io", "extensions"):
            yield from _of_ingress(other)
        elif other.kind in ROUTE_KINDS and other.group == GATEWAY_GROUP:
            yield from _of_route(other)


def _of_ingress(ingress: Other) -> Iterator[BackendRef]:
    source = ingress.source
    places: list[FieldPath] = [("spec", "defaultBackend"), ("spec", "backend")]
    for rule in _items(source, "spec", "rules"):
        places += [(*path, "backend") for path in _items(source, *rule, "http", "paths")]
    for place in places:
        is_legacy = source.get(*place, "serviceName") is not None
        name_field = (*place, "serviceName") if is_legacy else (*place, "service", "name")
        port_field = (*place, "servicePort") if is_legacy else (*place, "service", "port")
        port = source.get(*port_field)
        if isinstance(port, dict):
            port = port.get("number") or port.get("name")
        # AWS's controller takes such a backend from an annotation.
        if (name := source.get(*name_field)) and port != "use-annotation":
            service, route = f"{ingress.namespace}/{name}", (ingress.kind, ingress.key)
            yield BackendRef(route, service, _port(port), "TCP", name_field, port_field)


def _of_route(route: Other) -> Iterator[BackendRef]:
    source = route.source
    for rule in _items(source, "spec", "rules"):
        mirrors = [
            (*each, "requestMirror", "backendRef") for each in _items(source, *rule, "filters")
        ]
        for place in (*_items(source, *rule, "backendRefs"), *mirrors):
            name, namespace, group, kind, port, weight = (
                source.get(*place, field)
                for field in ("name", "namespace", "group", "kind", "port", "weight")
            )
            if name and group in (None, "", "core") and kind in (None, "Service"):
                yield BackendRef(
                    (route.kind, route.key),
                    f"{namespace or route.namespace}/{name}",
                    _port(port),
                    "UDP" if route.kind == "UDPRoute" else "TCP",
                    (*place, "name"),
                    (*place, "port"),
                    carries_traffic=weight != 0 and place not in mirrors,
                )


def _items(source: Sourced, *field: str | int) -> list[FieldPath]:
    value = source.get(*field)
    return [(*field, index) for index in range(len(value))] if isinstance(value, list) else []


def _port(value: object) -> int | str | None:
    return value if isinstance(value, int | str) else None
