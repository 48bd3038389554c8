"""The ipsets through which a fixed list of iptables rules knows every frontend."""

from collections.abc import Iterator
from enum import Enum

from proxy.backends.ipvs.offers import Offer
from proxy.kernel.ipset.api import MAX_NAME_LENGTH, Entry, Ipsets, SetSpec, SetType
from proxy.kernel.ipvs.api import Listener
from proxy.net import Cidr, Family, Transport
from proxy.plan.model import Source

# A limit, not an allocation: the kernel grows a set as it fills. Its default is 65,536.
_MAX_ENTRIES = 1 << 30
_PREFIXES = {Family.IPV4: "KUBE-", Family.IPV6: "KUBE-6-"}
# We use none of upstream's names: it fails every sync if one of its sets has another limit.
_UPSTREAM_NAMES = (
    "CLUSTER-IP",
    "EXTERNAL-IP",
    "EXTERNAL-IP-LOCAL",
    "HEALTH-CHECK-NODE-PORT",
    "IPVS-IPS",
    "LOAD-BALANCER",
    "LOAD-BALANCER-FW",
    "LOAD-BALANCER-LOCAL",
    "LOAD-BALANCER-SOURCE-CIDR",
    "LOAD-BALANCER-SOURCE-IP",
    "LOOP-BACK",
    "NODE-PORT-LOCAL-SCTP-HASH",
    "NODE-PORT-LOCAL-TCP",
    "NODE-PORT-LOCAL-UDP",
    "NODE-PORT-SCTP-HASH",
    "NODE-PORT-TCP",
    "NODE-PORT-UDP",
)


class Role(Enum):
    # Every frontend is in exactly one of these four.
    MASQUERADE_ALL = "MASQ-ALL", SetType.IP_PORT
    MASQUERADE_BUT_PODS = "MASQ-NOT-PODS", SetType.IP_PORT
    MASQUERADE_NODE = "MASQ-NODE", SetType.IP_PORT
    MASQUERADE_NONE = "MASQ-NONE", SetType.IP_PORT

    DROP_ALL = "DROP-ALL", SetType.IP_PORT
    DROP_OUTSIDE = "DROP-OUTSIDE", SetType.IP_PORT
    RESTRICTED = "RESTRICTED", SetType.IP_PORT
    ALLOWED_SOURCES = "ALLOWED-SOURCES", SetType.IP_PORT_NET
    HAIRPIN = "HAIRPIN", SetType.IP_PORT_IP
    HEALTH_CHECKS = "HEALTH-CHECKS", SetType.PORT
    BOUND = "BOUND", SetType.IP

    def set_name(self, family: Family) -> str:
        return f"{_PREFIXES[family]}{self.value[0]}"

    def spec(self, family: Family) -> SetSpec:
        name, kind = self.set_name(family), self.value[1]
        if kind is SetType.PORT:
            return SetSpec(name, kind)
        return SetSpec(name, kind, family, _MAX_ENTRIES)


# By the sources that are masqueraded.
MASQUERADE_ROLES = {
    frozenset(Source): Role.MASQUERADE_ALL,
    frozenset({Source.NODE, Source.OUTSIDE}): Role.MASQUERADE_BUT_PODS,
    frozenset({Source.NODE}): Role.MASQUERADE_NODE,
    frozenset[Source](): Role.MASQUERADE_NONE,
}


def upstream_set_names(family: Family) -> set[str]:
    return {f"{_PREFIXES[family]}{name}"[:MAX_NAME_LENGTH] for name in _UPSTREAM_NAMES}


def recorded_frontends(ipsets: Ipsets, family: Family) -> set[Listener]:
    """What tells our virtual servers from other programs', even after a restart."""
    names = {role.set_name(family) for role in MASQUERADE_ROLES.values()}
    entries = [each for name in names.intersection(ipsets.names()) for each in ipsets.entries(name)]
    return {
        Listener(each.address, Transport(each.protocol), each.port)
        for each in entries
        if each.address and each.port and each.protocol in tuple(Transport)
    }


def memberships(listener: Listener, offer: Offer) -> Iterator[tuple[Role, Entry]]:
    """A frontend's entries in every set but BOUND, which follows the dummy device."""
    address, protocol, port = listener.address, listener.protocol, listener.port
    entry = Entry(address, protocol, port)
    yield MASQUERADE_ROLES[offer.frontend.routes.masqueraded()], entry
    if dropped := offer.frontend.routes.dropped():
        yield Role.DROP_ALL if Source.NODE in dropped else Role.DROP_OUTSIDE, entry
    allowed = offer.frontend.allowed_sources
    # A set can't hold a /0, which restricts nothing anyway.
    if allowed and allowed[0].length:
        yield Role.RESTRICTED, entry
        for cidr in allowed:
            yield Role.ALLOWED_SOURCES, Entry(address, protocol, port, cidr)
    if offer.health_check_port:
        yield Role.HEALTH_CHECKS, Entry(port=offer.health_check_port)
    for each in offer.hairpins:
        yield Role.HAIRPIN, Entry(each.address, protocol, each.port, Cidr.host(each.address))
