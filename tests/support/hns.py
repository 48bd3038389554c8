"""A Windows node's HNS for tests: what its network plugin does, and what it holds."""

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.kernel.hns.api import Endpoint, RemoteSubnet, Version
from proxy.net import Cidr, Family, format_address, parse_address


def network_id(hns, name="cbr0"):
    return next(key for key, each in hns.networks.items() if each.name == name)


def add_pod(hns, *addresses, name="pod", network="cbr0"):
    return hns.add_endpoint(
        Endpoint(network_id(hns, network), tuple(map(parse_address, addresses)), name=name)
    )


def subnets(**by_node):
    """`subnets(n2="10.244.2.0/24")` lies behind the node 192.0.2.2."""
    return frozenset(
        RemoteSubnet(Cidr.parse(cidr), parse_address(f"192.0.2.{name[1:]}"))
        for name, cidr in by_node.items()
    )


def set_routes(hns, routes):
    key = network_id(hns)
    hns.networks[key] = replace(hns.networks[key], remote_subnets=routes)


def pools(hns):
    """Each listener, with the addresses behind it."""
    return {
        str(listener): sorted(
            format_address(address)
            for endpoint in balancer.endpoints
            for address in hns.endpoints[endpoint].addresses
            if len(address) == listener.family.address_size
        )
        for balancer in hns.balancers.values()
        for listener in balancer.listeners
    }


def remote_addresses(hns):
    return sorted(format_address(e.addresses[0]) for e in hns.endpoints.values() if e.is_remote)


def writes(hns):
    verbs = ("create", "modify", "delete")
    return {call: count for call, count in hns.calls.items() if call.startswith(verbs)}


def contents(kernel):
    """Without the IDs, which are history. Twins are counted."""
    hns = kernel.hns
    names = {key: each.name for key, each in hns.networks.items()}
    endpoints = {key: replace(e, network=names[e.network]) for key, e in hns.endpoints.items()}
    held = [*endpoints.values()] + [
        replace(each, endpoints=frozenset(endpoints.get(key, "gone") for key in each.endpoints))
        for each in hns.balancers.values()
    ]
    yield "networks", sorted(names.values())
    yield from ((each, held.count(each)) for each in held)


def _flush_balancers(kernel, family):
    for key in [key for key, each in kernel.hns.balancers.items() if each.family is family]:
        kernel.hns.remove_balancer(key)


def _flush_remote_endpoints(kernel, family):
    for key in [key for key, each in kernel.hns.endpoints.items() if each.is_remote]:
        kernel.hns.remove_endpoint(key)


def _double_balancers(kernel, family):
    for each in list(kernel.hns.balancers.values())[:3]:
        kernel.hns.add_balancer(replace(each, is_dsr=not each.is_dsr))


def _remake_network(kernel, family):
    hns = kernel.hns
    old = hns.networks[network_id(hns)]
    pods = [each for each in hns.endpoints.values() if not each.is_remote]
    new = hns.add_network(old.name, old.is_overlay, old.remote_subnets)
    for each in pods:
        hns.add_endpoint(replace(each, network=new))


VANDALS = [_flush_balancers, _flush_remote_endpoints, _double_balancers, _remake_network]


class Plugin:
    """Sets up node-1 of a RandomCluster, and then keeps making and deleting its pods."""

    def __init__(self, kernel, cluster, random):
        self._hns = hns = kernel.hns
        self._random = random
        self._pods = [pod for pod in cluster.pods.values() if not pod.host_network]
        has_ipv4 = any(len(pod.addresses[0]) == 4 for pod in self._pods)
        is_overlay = has_ipv4 and random.random() < 0.5
        self.families = [Family.IPV4] if is_overlay else list(Family)
        self.flags = ["--source-vip=10.244.1.250"] * is_overlay
        hns.release = random.choice([Version(15, 4), Version(15, 4), Version(13, 3)])
        network = hns.add_network("cbr0", is_overlay)
        add_pod(hns, "10.244.1.251", "fd00:10:244:1::251", name="cbr0")
        for pod in self._pods:
            if pod.node == "node-1":
                hns.add_endpoint(Endpoint(network, pod.addresses, name=pod.key))

    def churn(self):
        """A pod comes or goes, perhaps with an address that is listed on another node."""
        hns, pod = self._hns, self._random.choice(self._pods)
        held = [key for key, each in hns.endpoints.items() if each.name == pod.key]
        for key in held:
            hns.remove_endpoint(key)
        if not held or self._random.random() < 0.5:
            hns.add_endpoint(Endpoint(network_id(hns), pod.addresses, name=pod.key))
        if self.flags and self._random.random() < 0.5:
            routes = {f"n{self._random.randint(2, 4)}": f"10.244.{n}.0/24" for n in (2, 3)}
            set_routes(hns, subnets(**routes))

    def fresh_kernel(self):
        """As this one would be if no proxy had ever run."""
        kernel, network = FakeKernel(), self._hns.networks[network_id(self._hns)]
        new = kernel.hns.add_network("cbr0", network.is_overlay, network.remote_subnets)
        for each in self._hns.endpoints.values():
            if each.name:
                kernel.hns.add_endpoint(replace(each, network=new))
        return kernel
