"""Ingresses and Gateway API routes whose Service or port doesn't exist."""

from collections import defaultdict
from collections.abc import Iterator

from proxy.cluster.objects import Key
from simulator.check.backends import GATEWAY_GROUP, BackendRef
from simulator.check.finding import Finding, Severity
from simulator.check.likeness import is_slip
from simulator.check.scope import Scope, port_text
from simulator.inputs.wording import some_of
from simulator.model.cluster import Identity
from simulator.model.sourced import FieldPath

# A value that Flux, envsubst or the like fills in later.
_PLACEHOLDER_MARKS = ("$", "{", "<", "%")


def findings(scope: Scope) -> Iterator[Finding]:
    services = scope.cluster.services
    refused = {refusal.source.subject for refusal in scope.cluster.refused}
    found: dict[Identity, list[Key]] = defaultdict(list)
    for backend in scope.backends:
        if backend.service in services:
            found[backend.route].append(backend.service)
    for backend in scope.backends:
        if any(mark in f"{backend.service}{backend.port}" for mark in _PLACEHOLDER_MARKS):
            continue
        if backend.service in scope.services:
            yield from _missing_port(scope, backend)
            yield from _missing_grant(scope, backend)
        elif scope.is_whole and f"Service {backend.service}" not in refused:
            if file := scope.cluster.services_in_input.get(backend.service):
                yield from _applied_apart(scope, backend, file)
            else:
                yield _missing_service(scope, backend, found[backend.route])


def _applied_apart(scope: Scope, backend: BackendRef, file: str) -> Iterator[Finding]:
    # Some of the loose files, judged alone, may well lean on the others.
    if scope.cluster.rendered_by or not scope.cluster.name:
        message = f"it sends to Service {backend.service} of {file}, which is not applied with it"
        remedy = "Make sure that both go to the same cluster."
        yield _finding(scope, backend, "route-service", Severity.WARNING, message, remedy)


def _missing_service(scope: Scope, backend: BackendRef, fellows: list[Key]) -> Finding:
    namespace, _, name = backend.service.partition("/")
    message = f"it sends to Service {backend.service}, which is not in the input"
    remedy = "Correct the name, or add the Service to the input."
    supplier = scope.suppliers.named_in(namespace, [name])
    services = scope.cluster.services
    neighbours = (key for key in services if key.startswith(f"{namespace}/"))
    slips = [key for key in neighbours if is_slip(name, key.partition("/")[2])]
    namesakes = [key for key in services if key.endswith(f"/{name}")]
    witness = None
    if slips:
        witness, message = slips[0], f"{message}; did you mean {slips[0].partition('/')[2]!r}?"
    elif supplier:
        message += f"; {supplier.kind} {supplier.key} probably makes it"
        return _finding(scope, backend, "route-service", Severity.NOTE, message, "")
    elif namesakes:
        message += f"; there is one in the namespace {namesakes[0].partition('/')[0]}"
        remedy = "Put both in the same namespace."
        both = backend.route, ("Service", namesakes[0])
        are_stated = all(scope.written(each, "metadata", "namespace") for each in both)
        is_routed = any(each.service == namesakes[0] for each in scope.backends)
        witness = namesakes[0] if are_stated and not is_routed else None
    elif near := [key for key in fellows if key.startswith(f"{namespace}/")]:
        # The input is where this route's Services are kept.
        witness, message = near[0], f"{message}, although its other backend {near[0]} is"
    severity = Severity.WARNING
    if witness and not supplier and (slips or not scope.suppliers.any_for(namespace)):
        severity = scope.certainty(backend.route, ("Service", witness))
    return _finding(scope, backend, "route-service", severity, message, remedy)


def _missing_port(scope: Scope, backend: BackendRef) -> Iterator[Finding]:
    spec, wanted = scope.specs[backend.service], backend.port
    usable = [each for each in spec.ports if each.protocol == backend.protocol]
    if spec.type == "ExternalName" or any(wanted in (each.port, each.name) for each in usable):
        return
    offered = [f"{port_text(each)}{f' ({each.name})' if each.name else ''}" for each in spec.ports]
    asked = f"{backend.protocol} port {wanted!r}" if wanted else "no port"
    message = f"it names {asked} of Service {backend.service}, which has "
    message += f"only {some_of(offered, 5)}" if offered else "none"
    remedy = "Name one of the Service's own ports."
    severity = scope.certainty(backend.route, ("Service", backend.service))
    if any(wanted == str(each.port) for each in usable):
        remedy = f"Give {wanted} as a number, without quotes."
    elif behind := next((each for each in usable if each.target_port == wanted), None):
        message += f"; {wanted!r} is the pods' port"
        remedy = f"Name the Service's port, {behind.port}."
        if _is_for_nginx(scope, backend.route):
            message += ", which ingress-nginx accepts and other controllers don't"
            severity = Severity.WARNING
    yield _finding(scope, backend, "route-port", severity, message, remedy, backend.port_field)


def _is_for_nginx(scope: Scope, route: Identity) -> bool:
    name = scope.written(route, "spec", "ingressClassName")
    return (
        route[0] == "Ingress"
        and "nginx" in f"{name}{scope.written(route, 'metadata', 'annotations')}"
    )


def _missing_grant(scope: Scope, backend: BackendRef) -> Iterator[Finding]:
    (kind, key), (namespace, _, name) = backend.route, backend.service.partition("/")
    own = key.partition("/")[0]
    # A mesh's routes hang on a Service, and need no grant.
    if (
        own == namespace
        or scope.written(backend.route, "spec", "parentRefs", 0, "kind") == "Service"
    ):
        return
    for grant in scope.cluster.of_kind(GATEWAY_GROUP, "ReferenceGrant"):
        senders, targets = (_entries(grant.source.get("spec", side)) for side in ("from", "to"))
        if (
            grant.namespace == namespace
            and any((each.get("kind"), each.get("namespace")) == (kind, own) for each in senders)
            and any(e.get("kind") == "Service" and e.get("name") in (None, name) for e in targets)
        ):
            return
    message = f"it sends to Service {backend.service}, and no ReferenceGrant in the input allows it"
    remedy = f"Add a ReferenceGrant in {namespace}, from the {kind}s of {own} to the Service."
    yield _finding(scope, backend, "route-grant", Severity.WARNING, message, remedy)


def _entries(value: object) -> list[dict[str, object]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _finding(
    scope: Scope,
    backend: BackendRef,
    code: str,
    severity: Severity,
    message: str,
    remedy: str,
    at: FieldPath = (),
) -> Finding:
    if severity is Severity.ERROR and not backend.carries_traffic:
        severity = Severity.WARNING
    at = at or backend.service_field
    return scope.finding(code, severity, backend.route, message, remedy, at=at)
