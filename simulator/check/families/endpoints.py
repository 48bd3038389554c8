"""Ports without endpoints, and Endpoints and EndpointSlices that were made by hand."""

from collections.abc import Iterator

from proxy.cluster.objects import SERVICE_NAME_LABEL, Key, SlicePort
from simulator.check.finding import Finding, Severity
from simulator.check.likeness import is_slip
from simulator.check.scope import Scope, port_text
from simulator.inputs.wording import some_of
from simulator.model.cluster import Identity
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.endpoints import any_usable


def findings(scope: Scope) -> Iterator[Finding]:
    strays = _strays(scope)
    for key in scope.services:
        spec = scope.specs[key]
        if spec.type == "ExternalName":
            continue
        if spec.selector:
            yield from _overwritten(scope, key)
            if scope.selects_a_refused_object(key):
                continue
        elif key in scope.with_endpoints:
            for index in range(len(spec.ports)):
                yield from _unmatched(scope, key, index)
        elif not any(each.endpoints for each in scope.slices.get(key, ())):
            yield from _without_any(scope, key, strays)
            continue
        yield from _unserved(scope, key)


def _unmatched(scope: Scope, key: Key, index: int) -> Iterator[Finding]:
    """A proxy pairs the two by name and protocol, and never by number."""
    spec = scope.specs[key]
    port = spec.ports[index]
    offered = [each for found in scope.slices[key] for each in found.ports or () if each.port]
    namesakes = [each for each in offered if (each.name or "") == port.name]
    if spec.is_headless or any((each.protocol or "TCP") == port.protocol for each in namesakes):
        return
    if namesakes:
        theirs = namesakes[0].protocol or "TCP"
        code, field = "port-protocol", "protocol"
        message = f"port {port.port} is {port.protocol}, but its endpoints' port is {theirs}"
        message += ", which is the default" if theirs == "TCP" else ""
        remedy = f"Set `protocol: {port.protocol}` on the endpoints' port."
    else:
        code, field = "endpoints-port", "name"
        message = (
            f"port {port.port} {_naming(port.name)}, and ports are paired by name, but among its "
            f"endpoints' ports {some_of([_described(each) for each in offered]) or 'there is none'}"
        )
        remedy = "Give the Service's port and the endpoints' port the same name."
    service, at = ("Service", key), ("spec", "ports", index, field)
    severity = scope.certainty(service, ("Endpoints", key))
    message += ", so it rejects"
    yield scope.finding(code, severity, service, message, remedy, at=at, port=port_text(port))


def _naming(name: str | None) -> str:
    return f"is named {name!r}" if name else "has no name"


def _described(port: SlicePort) -> str:
    return f"{port.port} {_naming(port.name)}"


def _strays(scope: Scope) -> dict[Identity, Key]:
    """Hand-made endpoints that have no Service, each with the one that it may have meant."""
    strays = {}
    for (kind, key), source in scope.cluster.sources.items():
        if kind in ("Endpoints", "EndpointSlice") and not scope.is_live((kind, key)):
            label = source.get("metadata", "labels", SERVICE_NAME_LABEL)
            is_labelled = kind == "EndpointSlice" and label
            meant = f"{key.partition('/')[0]}/{label}" if is_labelled else key
            if meant not in scope.cluster.services or (kind == "EndpointSlice" and not label):
                strays[kind, key] = meant
    return strays


def _without_any(scope: Scope, key: Key, strays: dict[Identity, Key]) -> Iterator[Finding]:
    service, spec = ("Service", key), scope.specs[key]
    namespace, _, name = key.partition("/")
    for stray, meant in strays.items():
        if is_slip(meant, key) or f"{meant}-".startswith(f"{key}-"):
            is_slice = stray[0] == "EndpointSlice"
            tie = f"the label {SERVICE_NAME_LABEL}={name}" if is_slice else f"the name {name!r}"
            message = f"it has no selector and no endpoints; {' '.join(stray)} lacks {tie}"
            severity, remedy = scope.certainty(service, stray), f"Give the {stray[0]} {tie}."
            yield scope.finding("endpoints-ignored", severity, service, message, remedy)
            return
    message = "it has no selector, and the input holds no endpoints for it"
    if namesakes := [stray for stray, meant in strays.items() if meant.endswith(f"/{name}")]:
        message += f"; {' '.join(namesakes[0])} is in another namespace"
    remedy = "Add a selector or an EndpointSlice, unless a controller writes its endpoints."
    is_expected = spec.is_headless or scope.suppliers.named_in(namespace, [name])
    severity = Severity.NOTE if is_expected else Severity.WARNING
    yield scope.finding("no-endpoints", severity, service, message, remedy, at=("spec",))


def _overwritten(scope: Scope, key: Key) -> Iterator[Finding]:
    endpoints = "Endpoints", key
    if scope.written(endpoints, "subsets") and not scope.is_live(endpoints):
        message = f"Service {key} has a selector, so Kubernetes overwrites these Endpoints"
        remedy = "Remove the Service's selector, or the Endpoints."
        severity = Severity.WARNING
        yield scope.finding("endpoints-ignored", severity, endpoints, message, remedy, service=key)


def _unserved(scope: Scope, key: Key) -> Iterator[Finding]:
    """The engine drops these where another finding tells why."""
    for frontend in scope.frontends.get(key, ()):
        offer = frontend.offer
        if frontend.kind is Kind.CLUSTER_IP and not any_usable(offer.endpoints):
            name, port = offer.name.partition(":")[2], f"{frontend.port}/{offer.protocol.name}"
            message = f"port {name} has no {offer.family} endpoint that serves, so it rejects"
            listed = {each.address_type for each in scope.slices.get(key, ()) if each.endpoints}
            if scope.specs[key].selector and offer.family in listed and not offer.endpoints:
                message += "; no selected pod has the targetPort"
            service, at = ("Service", key), ("spec", "ports")
            yield scope.finding(
                "no-endpoints", Severity.WARNING, service, message, at=at, port=port
            )
