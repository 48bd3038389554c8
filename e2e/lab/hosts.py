"""The kinds of host in the lab, and how each is wired to the next."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from e2e.lab.namespace import Namespace
from proxy.cluster.node_facts import NodeFacts
from proxy.net import Address, Cidr, Family, family_of, format_address, parse_address

# The router's address on each of its links.
ROUTER = {Family.IPV4: parse_address("169.254.0.1"), Family.IPV6: parse_address("fe80::1")}
EVERYWHERE = {Family.IPV4: "0.0.0.0/0", Family.IPV6: "::/0"}

# Probes choose their own source ports, and the kernel keeps to those above.
PROBE_PORTS = range(33000, 55000)

_EVERY_HOST = {
    "ipv4/ip_local_port_range": f"{PROBE_PORTS.stop} 65535",
    **{
        f"{family}/conf/{interfaces}/{name}": 0
        for interfaces in ("all", "default")
        for family, name in [
            ("ipv4", "rp_filter"),
            ("ipv4", "send_redirects"),
            ("ipv4", "accept_redirects"),
            ("ipv6", "accept_redirects"),
            ("ipv6", "accept_dad"),
            ("ipv6", "router_solicitations"),
        ]
    },
    # With ICMP's rate limits, a burst of rejects would look like drops.
    "ipv4/icmp_ratemask": 0,
    "ipv6/icmp/ratelimit": 0,
    "ipv6/icmp/ratemask": "",
}
_FORWARDING = {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1}
_NO_BRIDGE_NETFILTER = {"bridge/bridge-nf-call-iptables": 0, "bridge/bridge-nf-call-ip6tables": 0}


def new_host(name: str, *, forwards: bool = False) -> Namespace:
    host = Namespace.create(name)
    host.set_sysctls(_EVERY_HOST)
    if forwards:
        host.set_sysctls(_FORWARDING)
        if Path("/proc/sys/net/bridge").exists():
            host.set_sysctls(_NO_BRIDGE_NETFILTER)
    return host


def bridge(name: str) -> list[str]:
    # Without an address of its own, a bridge changes it as ports come and go.
    return [f"link add {name} up address 02:00:00:00:00:01 type bridge mcast_snooping 0"]


def plug(port: str, into: str, host: Namespace) -> str:
    """The command that gives `host` an eth0 on the bridge `into`."""
    return f"link add {port} up master {into} type veth peer name eth0 netns {host.path}"


def addresses_on(interface: str, addresses: Iterable[Address]) -> list[str]:
    return [assign(interface, address, 8 * len(address)) for address in addresses]


def assign(interface: str, address: Address, length: int) -> str:
    at_once = " nodad" if family_of(address) is Family.IPV6 else ""
    return f"address add {format_address(address)}/{length} dev {interface}{at_once}"


def route(to: Cidr | str, via: Address, interface: str = "eth0") -> str:
    return f"route replace {to} via {format_address(via)} dev {interface} onlink"


def gateway_of(pod_cidr: Cidr) -> Address:
    return (int.from_bytes(pod_cidr.first) + 1).to_bytes(len(pod_cidr.first))


def uplink(addresses: Sequence[Address], gateways: Iterable[Address]) -> list[str]:
    """No neighbour is on-link, so all that the host sends is routed by a gateway."""
    return [
        "link set lo up",
        "link set eth0 up",
        *addresses_on("eth0", addresses),
        *(route(EVERYWHERE[family_of(gateway)], gateway) for gateway in gateways),
    ]


def routes_to(node: NodeFacts) -> list[str]:
    """For its neighbours on eth0."""
    routes = [f"route replace {Cidr.host(address)} dev eth0" for address in node.host_addresses]
    return routes + [route(cidr, ip) for cidr in node.pod_cidrs if (ip := node.ip(cidr.family))]


def node_interfaces(node: NodeFacts) -> list[str]:
    return [
        *uplink(node.host_addresses, [ROUTER[family_of(ip)] for ip in node.ips]),
        *bridge("cni0"),
        *(assign("cni0", gateway_of(cidr), cidr.length) for cidr in node.pod_cidrs),
    ]
