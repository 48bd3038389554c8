"""The fake HNS behind JSON, as Microsoft's schema has it. It shares no code with the binding.

It refuses a field that the schema lacks, and answers as HNS is known to: with GUIDs in capitals,
and with fields that nobody asked for.
"""

import json
from typing import Any

from fakes.hns import FakeHns
from proxy.kernel.hns.api import (
    Balancer,
    Code,
    Endpoint,
    HnsError,
    Id,
    MappingFlags,
    Network,
    PortMapping,
)
from proxy.kernel.hns.client import Kind
from proxy.net import format_address, parse_address

_SCHEMA = {"Major": 2, "Minor": 0}
_MAPPING = ("Protocol", "ExternalPort", "InternalPort", "DistributionType", "Flags")
_FIELDS = {
    "Query": ("Filter",),
    "Network": ("Name", "Type", "Ipams", "MacPool", "Flags"),
    "Endpoint": (
        "HostComputeNetwork",
        "IpConfigurations",
        "MacAddress",
        "Flags",
        "Policies",
        "Name",
    ),
    "LoadBalancer": ("HostComputeEndpoints", "SourceVIP", "FrontendVIPs", "PortMappings", "Flags"),
}


class DocumentHns:
    """A `Calls`."""

    def __init__(self, hns: FakeHns) -> None:
        self.hns = hns

    def version(self) -> str:
        major, minor = self.hns.version()
        return json.dumps(
            {"Success": True, "Error": "", "Output": {"Major": major, "Minor": minor}}
        )

    def enumerate(self, kind: Kind, query: str) -> str:
        wanted = json.loads(_request("Query", query).get("Filter", "{}"))
        if kind == "Network":
            found = self.hns.network(wanted["Name"])
            ids = {found.id} if found else set()
        elif kind == "Endpoint":
            networks = [wanted["VirtualNetwork"].lower()] if wanted else self.hns.networks
            ids = set().union(*map(self.hns.endpoint_ids, networks))
        else:
            ids = self.hns.balancer_ids()
        return json.dumps([each.upper() for each in ids])

    def read(self, kind: Kind, object_id: Id) -> str:
        if kind == "Network" and (network := self.hns.networks.get(object_id)):
            fields = _of_network(network)
        elif kind == "Endpoint" and (endpoint := self.hns.endpoint(object_id)):
            fields = _of_endpoint(endpoint)
        elif kind == "LoadBalancer" and (balancer := self.hns.balancer(object_id)):
            fields = _of_balancer(balancer)
        else:
            codes = {"Network": Code.NETWORK_NOT_FOUND, "Endpoint": Code.ENDPOINT_NOT_FOUND}
            # No document gives the code for a load balancer, so this is one that means nothing.
            raise HnsError(codes.get(kind, 0x803B0FFF), f"no such {kind}")
        fields |= {"ID": object_id.upper(), "SchemaVersion": _SCHEMA, "Health": {"Extra": {}}}
        return json.dumps({name: each for name, each in fields.items() if each}, ensure_ascii=False)

    def create(self, kind: Kind, settings: str, network: Id = "") -> str:
        fields = _request(kind, settings)
        if kind == "Network":
            made = self.hns.add_network(fields["Name"], fields["Type"] == "Overlay")
        elif kind == "Endpoint":
            made = self.hns.create_endpoint(_endpoint(network, fields))
        else:
            made = self.hns.create_balancer(_balancer(fields))
        return self.read(kind, made)

    def modify(self, kind: Kind, object_id: Id, settings: str) -> None:
        self.hns.modify_balancer(object_id, _balancer(_request("LoadBalancer", settings)))

    def delete(self, kind: Kind, object_id: Id) -> None:
        name = json.loads(self.read(kind, object_id)).get("Name")
        if kind == "Network":
            self.hns.remove_network(name)
        elif kind == "Endpoint":
            self.hns.delete_endpoint(object_id)
        else:
            self.hns.delete_balancer(object_id)


def _request(kind: str, text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    unknown = {name for each in fields.get("PortMappings", ()) for name in each} - set(_MAPPING)
    if fields.pop("SchemaVersion", None) != _SCHEMA or unknown or fields.keys() - _FIELDS[kind]:
        raise HnsError(0x803B001B, f"invalid JSON: {text}")
    return fields


def _endpoint(network: Id, fields: dict[str, Any]) -> Endpoint:
    providers = [
        parse_address(each["Settings"]["ProviderAddress"])
        for each in fields.get("Policies", ())
        if each["Type"] == "ProviderAddress"
    ]
    return Endpoint(
        network,
        tuple(parse_address(each["IpAddress"]) for each in fields["IpConfigurations"]),
        bytes(int(part, 16) for part in fields["MacAddress"].split("-")),
        fields.get("Flags") == 1,
        providers[0] if providers else None,
        fields.get("Name", ""),
    )


def _balancer(fields: dict[str, Any]) -> Balancer:
    rows = ([each.get(name, 0) for name in _MAPPING] for each in fields.get("PortMappings", ()))
    return Balancer(
        frozenset(map(str.lower, fields.get("HostComputeEndpoints", ()))),
        tuple(map(parse_address, fields.get("FrontendVIPs", ()))),
        tuple(PortMapping(p, outer, inner, d, MappingFlags(f)) for p, outer, inner, d, f in rows),
        parse_address(fields["SourceVIP"]) if "SourceVIP" in fields else None,
        fields.get("Flags") in (1, 3),
        fields.get("Flags") in (2, 3),
    )


def _of_network(network: Network) -> dict[str, Any]:
    routes = [
        {
            "DestinationPrefix": str(each.destination),
            "ProviderAddress": format_address(each.provider),
        }
        for each in network.remote_subnets
    ]
    policies = [
        {"Type": "RemoteSubnetRoute", "Settings": s | {"IsolationId": 4096}} for s in routes
    ]
    return {
        "Name": network.name,
        "Type": "Overlay" if network.is_overlay else "L2Bridge",
        "Policies": [{"Type": "HostRoute"}, *policies],
    }


def _of_endpoint(endpoint: Endpoint) -> dict[str, Any]:
    provider = endpoint.provider and {"ProviderAddress": format_address(endpoint.provider)}
    return {
        "Name": endpoint.name or "Ethernet",
        "HostComputeNetwork": endpoint.network.upper(),
        "IpConfigurations": [
            {"IpAddress": format_address(each), "PrefixLength": 24} for each in endpoint.addresses
        ],
        "MacAddress": endpoint.mac.hex(":" if endpoint.is_remote else "-"),
        "Flags": int(endpoint.is_remote),
        "Policies": provider and [{"Type": "ProviderAddress", "Settings": provider}],
    }


def _of_balancer(balancer: Balancer) -> dict[str, Any]:
    rows = (
        (each.protocol, each.external_port, each.internal_port, each.distribution, each.flags)
        for each in balancer.mappings
    )
    return {
        "HostComputeEndpoints": [each.upper() for each in balancer.endpoints],
        "FrontendVIPs": list(map(format_address, balancer.vips)),
        "SourceVIP": balancer.source_vip and format_address(balancer.source_vip),
        "PortMappings": [{k: v for k, v in zip(_MAPPING, row, strict=True) if v} for row in rows],
        "Flags": balancer.is_dsr + 2 * balancer.is_ipv6,
    }
