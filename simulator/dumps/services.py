"""The Services that a node's rules hold, by the names in their comments and chains."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from fakes.kernel import FakeKernel
from proxy.backends.nftables.rosters import is_roster
from proxy.kernel.iptables import rules as r
from proxy.kernel.nftables.api import comment_of
from proxy.kernel.nftables.rules import Verdict
from proxy.net import Address, Family, Transport, family_of, format_host_port, is_loopback
from simulator.dumps.clues import PROXY_TABLE
from simulator.dumps.nft.tables import service_port_of
from simulator.inputs.wording import some_of
from simulator.model.cluster import InputError, key_of
from simulator.resolve.names import find, split_port

_COMMENT = re.compile(r"([^\s/]+/[^\s/:]+)(?::(\S*))?(?: (.*))?")
# The chains of one Service port repeat its comment.
_OWN_CHAIN = re.compile(r"KUBE-(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16}")
# As `--to` names them, by the words of a comment or the start of a chain's name.
_KINDS = {"clusterip": "svc", "externalip": "external", "loadbalancer": "lb", "service-": "svc"}
_PROTOCOLS = {protocol.value: protocol for protocol in Transport}


class ListedFrontend(Struct, frozen=True):
    # "namespace/name", or empty where the rules don't say, as in IPVS.
    service: str
    port_name: str
    family: Family
    protocol: Transport
    # None for a NodePort.
    address: Address | None
    port: int
    # "svc", "external", "lb" or "nodeport", or empty where the rules don't say.
    kind: str = ""

    def __str__(self) -> str:
        place = format_host_port(self.address, self.port) if self.address else f"*:{self.port}"
        return f"{place}/{self.protocol.name}"


def frontends_in(kernel: FakeKernel) -> list[ListedFrontend]:
    found: dict[object, ListedFrontend] = {}
    for each in (*_in_iptables(kernel), *_in_nftables(kernel), *_in_ipvs(kernel)):
        key = each.family, each.protocol, each.address, each.port
        if key not in found or (each.kind and not found[key].kind):
            found[key] = each
    return list(found.values())


def destination_named(
    frontends: Sequence[ListedFrontend],
    text: str,
    node: str,
    protocol: str | None,
    family: Family | None,
) -> tuple[str, str]:
    """The place and the protocol that `svc/NAME:PORT` or its kin stands for."""
    host, port = split_port(text)
    kind, _, name = host.replace("service/", "svc/", 1).partition("/")
    services = {each.service: each.service for each in frontends if each.service}
    if not services:
        raise InputError(f"a dump has no {text}, since its rules name no Service: give an address")
    service = find("Service in the rules named", key_of(name), services)
    own = [each for each in frontends if each.service == service]
    names = {each.port_name for each in own if port in ("", each.port_name, str(each.port))}
    fitting = [
        each
        for each in own
        if each.port_name in names
        and each.kind in (kind, "" if kind == "svc" else kind)
        and protocol in (None, each.protocol.label)
        and family in (None, each.family)
    ]
    if len({each.port for each in fitting}) != 1:
        trouble = "several ports, so name one" if fitting else f"no {text}"
        listed = some_of([f"{each} {each.port_name}".strip() for each in own], 8)
        raise InputError(f"by the rules, Service {service} has {trouble}; it has {listed}")
    chosen = min(fitting, key=lambda each: (each.protocol, each.family, _oddness(each, frontends)))
    place = format_host_port(chosen.address, chosen.port) if chosen.address else ""
    return place or f"node/{node}:{chosen.port}", chosen.protocol.label


def _oddness(frontend: ListedFrontend, frontends: Sequence[ListedFrontend]) -> int:
    """Where no rule says which address is the ClusterIP, it is the one nearest to others'."""
    if frontend.kind or not frontend.address:
        return 0
    held = {(e.service, e.address) for e in frontends if e.address and e.family is frontend.family}
    counts = Counter(service for service, _ in held)
    own = int.from_bytes(frontend.address)
    return 1 + min((own ^ int.from_bytes(ip) for name, ip in held if counts[name] == 1), default=0)


def _in_iptables(kernel: FakeKernel) -> Iterator[ListedFrontend]:
    for (family, _), table in kernel.iptables.tables.items():
        for name, rules in table.chains.items():
            if name.startswith("KUBE-") and not _OWN_CHAIN.fullmatch(name):
                yield from filter(None, (_of_rule(rule, family) for rule in rules))


def _of_rule(rule: r.Rule, family: Family) -> ListedFrontend | None:
    named = _COMMENT.fullmatch(rule.comment)
    port = next((each for each in rule.matches if isinstance(each, r.Port)), None)
    if not named or not port or "health check" in rule.comment or port.protocol not in _PROTOCOLS:
        return None
    hosts = (each.cidr.first for each in rule.matches if isinstance(each, r.Destination))
    address = next((each for each in hosts if not is_loopback(each)), None)
    words = re.sub(r"\W", "", named[3] or "").lower()
    kind = _kind(words) if address else "nodeport"
    protocol = _PROTOCOLS[port.protocol]
    return ListedFrontend(named[1], named[2] or "", family, protocol, address, port.first, kind)


def _in_nftables(kernel: FakeKernel) -> Iterator[ListedFrontend]:
    """A key is an address, unless it is a NodePort's, then a protocol and a port, in words."""
    for (family, name), table in kernel.nftables.tables.items():
        sets = table.elements.items() if name == PROXY_TABLE else ()
        for holder, key, data in ((name, *each) for name, held in sets for each in held.items()):
            if not isinstance(data, Verdict | str) or not isinstance(key, bytes):
                continue
            chain = data.chain if isinstance(data, Verdict) else ""
            named = _COMMENT.fullmatch(comment_of(data) or service_port_of(chain))
            if named and len(key) in (8, 8 + family.address_size) and key[-8] in _PROTOCOLS:
                address, port = key[:-8] or None, int.from_bytes(key[-4:-2])
                kind = "svc" if is_roster(holder) else _kind(chain) if address else "nodeport"
                protocol = Transport(key[-8])
                yield ListedFrontend(
                    named[1], named[2] or "", family, protocol, address, port, kind
                )


def _in_ipvs(kernel: FakeKernel) -> Iterator[ListedFrontend]:
    for each in kernel.ipvs.services:
        yield ListedFrontend(
            "", "", family_of(each.address), each.protocol, each.address, each.port
        )


def _kind(words: str) -> str:
    return next((kind for start, kind in _KINDS.items() if words.startswith(start)), "")
