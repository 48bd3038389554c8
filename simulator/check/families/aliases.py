"""ExternalName Services whose name can't be followed."""

from collections.abc import Iterator

from proxy.cluster.objects import Key
from simulator.check.finding import Finding, Severity
from simulator.check.likeness import is_slip
from simulator.check.scope import Scope
from simulator.model.addresses import address_or_none


def findings(scope: Scope) -> Iterator[Finding]:
    for key in scope.services:
        spec = scope.specs[key]
        if spec.type == "ExternalName" and (fault := _fault(scope, key, spec.external_name)):
            severity, message, remedy = fault
            message = f"it is an alias of {spec.external_name}, {message}"
            at = "spec", "externalName"
            yield scope.finding("external-name", severity, ("Service", key), message, remedy, at=at)


def _fault(scope: Scope, key: Key, alias: str) -> tuple[Severity, str, str] | None:
    # Some ingress controllers read the field themselves, and accept an address or a short name.
    if address_or_none(alias):
        remedy = "Use a Service without a selector, and put the address in an EndpointSlice."
        return Severity.WARNING, "but DNS takes an alias for a name, never for an address", remedy
    known = scope.cluster.services.keys() | scope.cluster.services_in_input.keys()
    name, namespace, *rest = f"{alias.removesuffix('.')}.".split(".")
    target = f"{namespace or key.partition('/')[0]}/{name}"
    if rest == ["svc", ""] or (len(rest) < 2 and target in known and target != key):
        remedy = f"Write the whole name, such as {name}.{target.split('/')[0]}.svc.cluster.local."
        return Severity.WARNING, "which doesn't resolve: no search path applies to an alias", remedy
    if rest[:1] == ["svc"] and target == key:
        return Severity.WARNING, "which is its own name", "Name the host that it stands for."
    if rest[:1] != ["svc"] or target in known:
        return None
    missing = f"but Service {target} is not in the input"
    if meant := next((each for each in sorted(known) if is_slip(each, target)), None):
        return Severity.WARNING, f"{missing}; did you mean {meant}?", "Correct the name."
    return Severity.NOTE, missing, ""
