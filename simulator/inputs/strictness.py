"""Refuses what `kubectl apply` would refuse, although the simulator could make sense of it.

It judges a manifest as it was written. A live cluster may hold objects from before these rules,
and a scenario's objects are only sketches, so neither is held to them.
"""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from typing import Any

from proxy.net import Cidr, format_address
from simulator.inputs import checks, schema, templates
from simulator.inputs.checks import FieldError, require
from simulator.inputs.decoding import decode
from simulator.inputs.kinds import KINDS, TOPOLOGY_ANNOTATIONS
from simulator.inputs.label_selectors import LabelSelector, read_selector
from simulator.inputs.wording import quoted
from simulator.model.addresses import address_or_none
from simulator.model.sourced import FieldPath, Sourced

_DNS_POLICIES = ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
# Served beside v1 by releases that are still in use.
_STILL_SERVED = {("ServiceCIDR", "networking.k8s.io/v1beta1")}
# "*" stands for each item of a list.
_ADDRESS_FIELDS = {
    "Service": (
        ("spec", "clusterIP"),
        ("spec", "clusterIPs", "*"),
        ("spec", "externalIPs", "*"),
        ("spec", "loadBalancerSourceRanges", "*"),
    ),
    "EndpointSlice": (("endpoints", "*", "addresses", "*"),),
    "Endpoints": (
        ("subsets", "*", "addresses", "*", "ip"),
        ("subsets", "*", "notReadyAddresses", "*", "ip"),
    ),
    "Node": (("spec", "podCIDR"), ("spec", "podCIDRs", "*")),
    "ServiceCIDR": (("spec", "cidrs", "*"),),
}


def check_as_kubectl(new: schema.Object, source: Sourced) -> None:
    """Call it before any default is applied."""
    try:
        _check_version(new.kind, source.get("apiVersion"))
        _check_metadata(source, "metadata")
        for pattern in _ADDRESS_FIELDS.get(new.kind, ()):
            for field in _expand(source, pattern):
                _check_address(source.get(*field), *field)
        match new:
            case schema.Service():
                _check_service(new)
            case schema.Pod():
                _check_pod_spec(new.spec, "spec")
            case schema.Workload(spec=schema.WorkloadSpec(template=schema.Pod() as template)):
                path = templates.usual_path(new.kind)
                _check_metadata(source, *path, "metadata")
                _check_pod_spec(template.spec, *path, "spec")
                _check_selector(new.kind, source, template.metadata.labels, path)
    except FieldError as error:
        raise source.error(str(error), *error.field) from None


def _check_version(kind: str, given: object) -> None:
    expected = KINDS[kind].api_version
    if given and given != expected and (kind, str(given)) not in _STILL_SERVED:
        reason = f"Kubernetes has no {kind} in {quoted(given)}, or no longer; use {expected!r}"
        raise FieldError(reason, "apiVersion")


def _check_metadata(source: Sourced, *field: str | int) -> None:
    _check_labels(source.get(*field, "labels") or {}, *field, "labels")
    for name, value in (source.get(*field, "annotations") or {}).items():
        place = *field, "annotations", name
        checks.label_key(name.lower(), *place)
        reason = f"must be text, not {quoted(value)}; put it in quotes"
        require(isinstance(value, str | None), reason, *place)


def _check_labels(labels: schema.Labels, *field: str | int) -> None:
    for name, value in labels.items():
        checks.label_key(name, *field, name)
        checks.label_value(value, *field, name)


def _expand(source: Sourced, pattern: FieldPath) -> Iterator[FieldPath]:
    if "*" not in pattern:
        yield pattern
        return
    star = pattern.index("*")
    for index in range(len(source.get(*pattern[:star]) or ())):
        yield from _expand(source, (*pattern[:star], index, *pattern[star + 1 :]))


def _check_address(text: Any, *field: str | int) -> None:
    """StrictIPCIDRValidation. What is no address or range at all is refused elsewhere."""
    if not text or not (plain := _plain_spelling(text := text.strip())):
        return
    if text == plain and ":" not in text:
        return
    try:
        first = ip_network(text).network_address if "/" in text else ip_address(text)
        is_clear = not getattr(first, "ipv4_mapped", None)
    except ValueError:
        is_clear = False
    reason = f"{quoted(text)} is ambiguous, and Kubernetes refuses it from 1.36 on; write {plain}"
    require(is_clear, reason, *field)


def _plain_spelling(text: str) -> str | None:
    if address := address_or_none(text):
        return format_address(address)
    try:
        return str(Cidr.parse(text))
    except ValueError:
        return None


def _check_service(service: schema.Service) -> None:
    spec, annotations = service.spec, service.metadata.annotations
    _check_labels(spec.selector, "spec", "selector")
    require(spec.cluster_ip or not spec.cluster_ips, "needs spec.clusterIP", "spec", "clusterIPs")
    old, new = TOPOLOGY_ANNOTATIONS
    if {old, new} <= annotations.keys() and annotations[old] != annotations[new]:
        raise FieldError(f"must have the same value as {old}", "metadata", "annotations", new)


def _check_selector(kind: str, source: Sourced, labels: schema.Labels, template: FieldPath) -> None:
    field = *template[:-1], "selector"
    # The API server writes a Job's selector itself.
    if source.get(*field) is None or kind in ("Job", "CronJob"):
        return
    if kind == "ReplicationController":
        written = LabelSelector(match_labels={**decode(source.child(*field), schema.Labels)})
    else:
        written = decode(source.child(*field), LabelSelector)
        reason = "needs matchLabels or matchExpressions"
        require(written.match_labels or written.match_expressions, reason, *field)
    if unmet := ", ".join(map(str, read_selector(written, *field).unmet(labels))):
        reason = f"don't meet the workload's own selector, which asks for {unmet}"
        raise FieldError(reason, *template, "metadata", "labels")


def _check_pod_spec(spec: schema.PodSpec, *field: str | int) -> None:
    _check_labels(spec.node_selector, *field, "nodeSelector")
    for name, value in (("hostname", spec.hostname), ("subdomain", spec.subdomain)):
        if value:
            checks.dns_label(value, *field, name)
    checks.one_of(spec.dns_policy, _DNS_POLICIES, *field, "dnsPolicy")
    servers = spec.dns_config.nameservers if spec.dns_config else []
    require(
        servers or spec.dns_policy != "None", "needs dnsConfig.nameservers", *field, "dnsPolicy"
    )
    addresses: dict[FieldPath, str] = {
        **{("dnsConfig", "nameservers", index): text for index, text in enumerate(servers)},
        **{("hostAliases", index, "ip"): each.ip for index, each in enumerate(spec.host_aliases)},
    }
    for place, text in addresses.items():
        checks.address(text, *field, *place)
        _check_address(text, *field, *place)
    _check_container_ports(spec, *field)


def _check_container_ports(spec: schema.PodSpec, *field: str | int) -> None:
    taken = set()
    for index, container in enumerate(spec.containers):
        ports = *field, "containers", index, "ports"
        checks.distinct((port.name or None for port in container.ports), "name", *ports)
        for position, port in enumerate(container.ports):
            if not port.host_port:
                continue
            place = *ports, position, "hostPort"
            reason = "must equal containerPort, since the pod has hostNetwork"
            require(not spec.host_network or port.host_port == port.container_port, reason, *place)
            listener = port.protocol or "TCP", port.host_ip, port.host_port
            require(listener not in taken, "an earlier port has the same hostPort", *place)
            taken.add(listener)
