"""The names of the kernel parameters that decide where a packet goes."""

from proxy.net import Family

FORWARDING = {Family.IPV4: "net.ipv4.ip_forward", Family.IPV6: "net.ipv6.conf.all.forwarding"}
BRIDGE_NETFILTER = {
    Family.IPV4: "net.bridge.bridge-nf-call-iptables",
    Family.IPV6: "net.bridge.bridge-nf-call-ip6tables",
}
ROUTE_LOCALNET = "net.ipv4.conf.all.route_localnet"
IPVS_CONNTRACK = "net.ipv4.vs.conntrack"


def interface_sysctl(interface: str, option: str) -> str:
    """As `sysctl` spells it."""
    return f"net.ipv4.conf.{interface.replace('.', '/')}.{option}"
