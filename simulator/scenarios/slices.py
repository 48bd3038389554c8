"""EndpointSlices from a scenario's `endpoints` shorthand, and those that lose endpoints."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import deepcopy

from proxy.cluster.objects import SERVICE_NAME_LABEL
from proxy.net import Address, Family, family_of, format_address, parse_address
from simulator.model.cluster import Document, InputError
from simulator.resolve.hosts import Peer
from simulator.resolve.resolver import Resolver
from simulator.scenarios.format import EndpointShorthand
from simulator.scenarios.places import at

_CONDITIONS = {
    "ready": {"ready": True, "serving": True, "terminating": False},
    "unready": {"ready": False, "serving": False, "terminating": False},
    "terminating": {"ready": False, "serving": True, "terminating": True},
    "stopped": {"ready": False, "serving": False, "terminating": True},
}


def slices_for(
    service: Document, entries: Iterable[str | EndpointShorthand], resolver: Resolver
) -> Iterator[Document]:
    """One slice for each family and endpoint port, with the endpoints in the order given."""
    spec = service["spec"]
    families = [family_of(parse_address(ip)) for ip in spec.get("clusterIPs", ()) if ip != "None"]
    groups: dict[tuple[Family, int | None], list[Document]] = defaultdict(list)
    for index, given in enumerate(entries):
        entry = EndpointShorthand(given) if isinstance(given, str) else given
        with at(f"entry {index + 1}"):
            host = resolver.hosts.first(entry.name)
        for family in families:
            if address := host.address(family):
                groups[family, entry.port].append(_endpoint(entry, address, host))
    for (family, port), endpoints in groups.items():
        yield _slice(service, family, port, endpoints)


def without(document: Document, addresses: set[str]) -> Document:
    """An EndpointSlice or an Endpoints, less the endpoints at these addresses."""
    kept = deepcopy(document)
    if listed := kept.get("endpoints"):
        listed[:] = [each for each in listed if addresses.isdisjoint(each.get("addresses") or ())]
    for subset in kept.get("subsets") or ():
        for listed in filter(None, map(subset.get, ("addresses", "notReadyAddresses"))):
            listed[:] = [each for each in listed if each.get("ip") not in addresses]
    if subsets := kept.get("subsets"):
        subsets[:] = [
            each for each in subsets if each.get("addresses") or each.get("notReadyAddresses")
        ]
    return kept


def _endpoint(entry: EndpointShorthand, address: Address, host: Peer) -> Document:
    hints = {
        field: [{"name": name} for name in hinted]
        for field, hinted in (("forZones", entry.for_zones), ("forNodes", entry.for_nodes))
        if hinted
    }
    namespace, _, name = (host.pod or "").partition("/")
    pod = name and {"kind": "Pod", "namespace": namespace, "name": name}
    optional = {"nodeName": host.node, "hints": hints, "targetRef": pod}
    return {
        "addresses": [format_address(address)],
        "conditions": dict(_CONDITIONS[entry.state]),
        **{field: value for field, value in optional.items() if value},
    }


def _slice(
    service: Document, family: Family, port: int | None, endpoints: list[Document]
) -> Document:
    owner = service["metadata"]
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": f"{owner['name']}-{family.lower()}" + (f"-{port}" if port else ""),
            "namespace": owner["namespace"],
            "labels": {SERVICE_NAME_LABEL: owner["name"]},
        },
        "addressType": family.value,
        "ports": [_port(entry, port) for entry in service["spec"].get("ports", ())],
        "endpoints": endpoints,
    }


def _port(service_port: Document, override: int | None) -> Document:
    number = override or service_port.get("targetPort") or service_port["port"]
    if not isinstance(number, int):
        raise InputError(f"targetPort {number!r} is a name, so each endpoint needs a `port`")
    protocol = service_port.get("protocol", "TCP")
    return {"name": service_port.get("name", ""), "protocol": protocol, "port": number}
