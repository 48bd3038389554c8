"""The HNS network that the node's pods are on, and how it reaches other addresses."""

from functools import cache

from proxy.kernel.hns.api import Code, Endpoint, Hns, HnsError, Network
from proxy.net import Address, Cidr

# On an overlay, Calico keeps this endpoint's address free to serve as the source VIP.
PLUGIN_ENDPOINT = "Calico_ep"
# What HNS calls an endpoint that was given no name.
_UNNAMED = ("", "Ethernet")


def find_network(hns: Hns, name: str) -> Network:
    if network := hns.network(name):
        return network
    raise HnsError(Code.NETWORK_NOT_FOUND, f"HNS has no network named {name!r}")


class Site:
    def __init__(self, hns: Hns, network: Network, node_ip: Address | None) -> None:
        self.network = network
        self.node_ip = node_ip
        self._host_mac = cache(hns.host_mac)
        self._providers = {each.destination: each.provider for each in network.remote_subnets}
        self._nodes = set(self._providers.values())
        self._lengths = sorted({cidr.length for cidr in self._providers}, reverse=True)

    def remote_endpoint(self, address: Address) -> Endpoint:
        provider = None
        if self.network.is_overlay:
            is_node = address in self._nodes
            provider = address if is_node else self._node_of_pod(address) or self.node_ip
        return Endpoint(self.network.id, (address,), _made_up_mac(address), True, provider)

    def anchor(self, cluster_ip: Address) -> Endpoint:
        """An overlay carries a pod's packet only if it knows the destination."""
        return Endpoint(self.network.id, (cluster_ip,), self._own_mac(), True, self.node_ip)

    def source_endpoint(self, source_vip: Address) -> Endpoint:
        return Endpoint(self.network.id, (source_vip,), self._own_mac())

    def is_beyond_overlay(self, address: Address) -> bool:
        """Such as a node or an outside server, which has no route back to the source VIP."""
        return address in self._nodes or self._node_of_pod(address) is None

    def is_a_proxys(self, endpoint: Endpoint) -> bool:
        """Endpoints have no owner, but only a proxy, ours or upstream's, makes these."""
        if not endpoint.is_remote or len(endpoint.addresses) != 1:
            return False
        if endpoint.mac == _made_up_mac(endpoint.addresses[0]):
            return True
        if endpoint.name not in _UNNAMED or not endpoint.provider:
            return False
        return endpoint.mac == self._host_mac(endpoint.provider)

    def _node_of_pod(self, address: Address) -> Address | None:
        ranges = (Cidr.around(address, n) for n in self._lengths if n <= 8 * len(address))
        return next(filter(None, map(self._providers.get, ranges)), None)

    def _own_mac(self) -> bytes:
        if mac := self.node_ip and self._host_mac(self.node_ip):
            return mac
        raise HnsError(Code.FAILED, "an overlay network needs an interface with the Node's IP")


def _made_up_mac(address: Address) -> bytes:
    """Upstream's, so that either proxy can adopt the other's endpoints."""
    return b"\x02\x11" + (address if len(address) == 4 else address[:-5:-1])
