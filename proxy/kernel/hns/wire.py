"""HNS's values as the JSON of its schema 2.0, which leaves out what is zero or empty."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from proxy.kernel.hns import api
from proxy.kernel.hns.api import Code, HnsError, Id
from proxy.net import Address, Cidr, format_address, parse_address

T = TypeVar("T")

_SCHEMA = {"SchemaVersion": {"Major": 2, "Minor": 0}}
_REMOTE = 1
_DSR, _IPV6 = 1, 2


class _Json(Struct, rename="pascal", omit_defaults=True):
    pass


class _Policy(_Json):
    type: str = ""
    settings: Any = None


class _Identified(_Json):
    id: str = field(name="ID")


class _Network(_Identified):
    name: str = ""
    type: str = ""
    policies: list[_Policy] | None = None


class _IpConfiguration(_Json):
    ip_address: str = ""


class _Endpoint(_Json):
    host_compute_network: str = ""
    ip_configurations: list[_IpConfiguration] | None = None
    mac_address: str = ""
    flags: int = 0
    policies: list[_Policy] | None = None
    name: str = ""


class _PortMapping(_Json):
    protocol: int = 0
    external_port: int = 0
    internal_port: int = 0
    distribution_type: int = 0
    flags: int = 0


class _Balancer(_Json):
    host_compute_endpoints: list[str] | None = None
    frontend_vips: list[str] | None = field(default=None, name="FrontendVIPs")
    port_mappings: list[_PortMapping] | None = None
    source_vip: str = field(default="", name="SourceVIP")
    flags: int = 0


class _Version(_Json):
    major: int
    minor: int = 0


class _Reply(_Json):
    success: bool = False
    error: str = ""
    error_code: int = 0
    output: _Version | None = None


def query(**wanted: str) -> str:
    """The filter is JSON inside a JSON string."""
    narrowed = {"Filter": msgspec.json.encode(wanted).decode()} if wanted else {}
    return msgspec.json.encode(_SCHEMA | narrowed).decode()


def format_mac(mac: bytes) -> str:
    return mac.hex("-").upper()


def endpoint_json(endpoint: api.Endpoint) -> str:
    policies = None
    if endpoint.provider:
        settings = {"ProviderAddress": format_address(endpoint.provider)}
        policies = [_Policy("ProviderAddress", settings)]
    addresses = [_IpConfiguration(format_address(each)) for each in endpoint.addresses]
    flags, mac = _REMOTE * endpoint.is_remote, format_mac(endpoint.mac)
    return _encode(_Endpoint(endpoint.network, addresses, mac, flags, policies, endpoint.name))


def balancer_json(balancer: api.Balancer) -> str:
    mappings = [
        _PortMapping(*map(int, msgspec.structs.astuple(mapping))) for mapping in balancer.mappings
    ]
    return _encode(
        _Balancer(
            sorted(balancer.endpoints) or None,
            list(map(format_address, balancer.vips)) or None,
            mappings or None,
            format_address(balancer.source_vip) if balancer.source_vip else "",
            _DSR * balancer.is_dsr | _IPV6 * balancer.is_ipv6,
        )
    )


def read_ids(text: str) -> set[Id]:
    return _decode(text.lower(), set[Id])


def read_id(text: str) -> Id:
    return _decode(text, _Identified).id.lower()


def read_version(text: str) -> api.Version:
    reply = _decode(text, _Reply)
    if not reply.success or not reply.output:
        raise read_error("read HNS's version", Code.FAILED, text)
    return api.Version(reply.output.major, reply.output.minor)


def read_network(text: str) -> api.Network:
    found, subnets = _decode(text, _Network), set()
    for settings in _settings_of(found.policies, "RemoteSubnetRoute"):
        with suppress(KeyError, ValueError):
            destination = Cidr.parse(settings["DestinationPrefix"])
            subnets.add(api.RemoteSubnet(destination, parse_address(settings["ProviderAddress"])))
    is_overlay = found.type.lower() == "overlay"
    return api.Network(found.id.lower(), found.name, is_overlay, frozenset(subnets))


def read_endpoint(text: str) -> api.Endpoint:
    found = _decode(text, _Endpoint)
    policies = _settings_of(found.policies, "ProviderAddress")
    providers = _addresses([each.get("ProviderAddress", "") for each in policies])
    mac = b""
    with suppress(ValueError):
        mac = bytes.fromhex(found.mac_address.replace("-", "").replace(":", ""))
    return api.Endpoint(
        found.host_compute_network.lower(),
        _addresses([each.ip_address for each in found.ip_configurations or ()]),
        mac,
        bool(found.flags & _REMOTE),
        next(iter(providers), None),
        found.name,
    )


def read_balancer(text: str) -> api.Balancer:
    found = _decode(text, _Balancer)
    mappings = (
        api.PortMapping(
            each.protocol,
            each.external_port,
            each.internal_port,
            each.distribution_type,
            api.MappingFlags(each.flags),
        )
        for each in found.port_mappings or ()
    )
    return api.Balancer(
        frozenset(map(str.lower, found.host_compute_endpoints or ())),
        _addresses(found.frontend_vips or []),
        tuple(mappings),
        next(iter(_addresses([found.source_vip])), None),
        bool(found.flags & _DSR),
        bool(found.flags & _IPV6),
    )


def read_error(call: str, result: int, record: str) -> HnsError:
    """A call that returns success has still failed if it leaves an error record."""
    try:
        reply = msgspec.json.decode(record, type=_Reply)
    except msgspec.DecodeError:
        reply = _Reply(error=record)
    code = (result or reply.error_code or Code.FAILED) & 0xFFFFFFFF
    known = next((each.name.lower().replace("_", " ") for each in Code if each == code), "failed")
    return HnsError(code, f"{call}: {reply.error.strip() or known}")


def _encode(value: _Json) -> str:
    return msgspec.json.encode(_SCHEMA | msgspec.to_builtins(value)).decode()


def _decode(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HnsError(Code.FAILED, f"HNS's reply {text[:200]!r} is unreadable: {error}") from None


def _settings_of(policies: list[_Policy] | None, kind: str) -> list[dict[str, str]]:
    return [
        each.settings
        for each in policies or ()
        if each.type.lower() == kind.lower() and isinstance(each.settings, dict)
    ]


def _addresses(texts: list[str]) -> tuple[Address, ...]:
    found = []
    for text in texts:
        with suppress(ValueError):
            # IPv6 link-local addresses carry a zone.
            found.append(parse_address(text.partition("%")[0]))
    return tuple(filter(any, found))
