"""What is legal but probably not what its author meant."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from proxy.cluster.objects import Key, Service
from proxy.net import Cidr, family_of, format_host_port
from simulator.inputs.kinds import SOURCE_RANGES_ANNOTATION
from simulator.inputs.wording import some_of, suggestion
from simulator.model.cluster import Cluster, Document
from simulator.verify.oracle.catalog import (
    Catalog,
    Frontend,
    Kind,
    Offer,
    cluster_ips_of,
    parse_service_address,
)
from simulator.verify.oracle.endpoints import any_usable, local_pool
from simulator.verify.oracle.sites import parsed
from simulator.verify.oracle.traits import Traits


class Doubt(Struct, frozen=True):
    """A warning."""

    code: str
    service: Key
    message: str
    # The file that the Service came from.
    origin: str = ""


def doubts_about(cluster: Cluster, catalog: Catalog, traits: Traits) -> list[Doubt]:
    pods = _PodIndex(cluster)
    found = [(key, *each) for key in cluster.services for each in _of_service(cluster, key, pods)]
    # These already say why there are no endpoints.
    explained = {
        key for key, code, _ in found if code in ("selector-matches-nothing", "named-port")
    }
    for frontend in catalog.frontends:
        key = frontend.offer.service.key
        if frontend.kind is Kind.CLUSTER_IP:
            found += [(key, *each) for each in _of_offer(frontend.offer, catalog, explained)]
        found += [(key, *each) for each in _of_policy(frontend, cluster.nodes)]
        owner = catalog.sites.node_by_address.get(frontend.address or b"")
        if owner and traits.binds_service_addresses and len(cluster.nodes) > 1:
            message = f"its {frontend.kind} is {owner}'s address, which IPVS mode gives every node"
            found.append((key, "node-address-taken", f"{message}, so they can't reach {owner}"))
    found += [
        (loser.offer.service.key, "frontend-collision", _collision(loser, winner))
        for loser, winner in catalog.collisions
    ]
    return [
        Doubt(code, key, message, cluster.origins.get(("Service", key), ""))
        for key, code, message in sorted(set(found))
    ]


class _PodIndex:
    def __init__(self, cluster: Cluster) -> None:
        self._documents = cluster.documents
        self._by_label: dict[tuple[str, str, str], set[Key]] = defaultdict(set)
        for (kind, key), document in cluster.documents.items():
            if kind == "Pod":
                for label, value in (document["metadata"].get("labels") or {}).items():
                    self._by_label[key.partition("/")[0], label, value].add(key)

    def selected(self, namespace: str, selector: Mapping[str, str]) -> list[Document]:
        matches = (self._by_label[namespace, label, value] for label, value in selector.items())
        return [self._documents["Pod", key] for key in set.intersection(*sorted(matches, key=len))]


def _of_service(cluster: Cluster, key: Key, pods: _PodIndex) -> Iterator[tuple[str, str]]:
    service = cluster.services[key]
    document = cluster.documents.get(("Service", key), {})
    spec = document.get("spec", {})
    if (selector := spec.get("selector")) and service.spec.type != "ExternalName":
        namespace = service.metadata.namespace
        if selected := pods.selected(namespace, selector):
            yield from _of_target_ports(spec.get("ports", ()), selected)
        else:
            labels = ",".join(f"{label}={value}" for label, value in selector.items())
            yield "selector-matches-nothing", f"no pod in {namespace} matches the selector {labels}"
    annotations = document.get("metadata", {}).get("annotations") or {}
    if SOURCE_RANGES_ANNOTATION in annotations and not service.spec.load_balancer_source_ranges:
        yield (
            "source-ranges",
            f"the proxy doesn't enforce the annotation {SOURCE_RANGES_ANNOTATION}",
        )
    yield from _of_addresses(service)


def _of_target_ports(
    ports: Sequence[Document], pods: Sequence[Document]
) -> Iterator[tuple[str, str]]:
    declared = [
        port
        for pod in pods
        for field in ("containers", "initContainers")
        for container in pod.get("spec", {}).get(field, ())
        for port in container.get("ports", ())
    ]
    names = {(port["name"], port.get("protocol", "TCP")) for port in declared if port.get("name")}
    targets = [(port.get("targetPort"), port.get("protocol", "TCP")) for port in ports]
    for target, protocol in targets:
        if isinstance(target, str) and (target, protocol) not in names:
            near = suggestion(target, (name for name, _ in names if name != target))
            yield "named-port", f"no selected pod has a {protocol} port named {target!r}{near}"
    # A container may listen on a port that it doesn't declare, so only a total miss is doubtful.
    numbers = {(port.get("containerPort"), port.get("protocol", "TCP")) for port in declared}
    are_numbers = all(isinstance(target, int) for target, _ in targets)
    if numbers and targets and are_numbers and numbers.isdisjoint(targets):
        sent, offered = (
            some_of([f"{number}/{protocol}" for number, protocol in sorted(each)], 5)
            for each in (targets, numbers)
        )
        yield (
            "target-port",
            f"it sends to port {sent}, but the selected pods declare only {offered}",
        )


def _of_addresses(service: Service) -> Iterator[tuple[str, str]]:
    families = cluster_ips_of(service)
    if not families:
        return
    ingress = [entry.ip for entry in service.status.load_balancer.ingress if entry.ip]
    for text in (*service.spec.external_ips, *ingress):
        if not families.keys() & map(family_of, parsed(parse_service_address, [text])):
            reason = "it is not a unicast address in one of the Service's families"
            yield "skipped-address", f"{text} is skipped: {reason}"
    ranges = service.spec.load_balancer_source_ranges
    guarded = {cidr.family for cidr in parsed(Cidr.parse, ranges)}
    for family in {family_of(address) for address in parsed(parse_service_address, ingress)}:
        if ranges and family in families and family not in guarded:
            yield (
                "source-ranges",
                f"no source range is {family}, so any {family} client may connect",
            )


def _of_offer(offer: Offer, catalog: Catalog, explained: set[Key]) -> Iterator[tuple[str, str]]:
    if not any_usable(offer.endpoints) and offer.service.key not in explained:
        port = offer.name.partition(":")[2]
        yield (
            "no-endpoints",
            f"port {port} has no {offer.family} endpoint that serves, so it rejects",
        )
    if reason := catalog.why_undefined(offer):
        yield "not-checked", f"{offer.name} was not checked: {reason}"


def _of_policy(frontend: Frontend, nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
    endpoints = frontend.offer.endpoints
    if not frontend.is_local or not any_usable(endpoints):
        return
    if bare := [node for node in nodes if not local_pool(endpoints, node)]:
        is_internal = frontend.kind is Kind.CLUSTER_IP
        policy, traffic = ("internal", "ClusterIP") if is_internal else ("external", "outside")
        yield (
            f"{policy}-local-drops",
            f"{policy}TrafficPolicy is Local, so {traffic} traffic is dropped where there is no "
            f"ready endpoint: {some_of(bare, 5)}",
        )


def _collision(loser: Frontend, winner: Frontend) -> str:
    spot = format_host_port(loser.address, loser.port) if loser.address else loser.port
    return (
        f"its {loser.kind} {spot}/{loser.offer.protocol.name} goes to {winner.offer.service.key}, "
        f"whose {winner.kind} it also is"
    )
