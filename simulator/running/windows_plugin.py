"""What a Windows node's network plugin puts into HNS: an L2Bridge, and an endpoint for each pod."""

from fakes.hns import FakeHns
from proxy.cluster.node_facts import NodeFacts
from proxy.kernel.hns.api import Endpoint
from proxy.settings import WinkernelSettings
from simulator.model.cluster import Cluster
from simulator.network.topology import gateway_of


def plug_in(hns: FakeHns, cluster: Cluster, node: str, settings: WinkernelSettings) -> None:
    """Call it again whenever the cluster changes."""
    name = settings.network_name
    found = next((key for key, each in hns.networks.items() if each.name == name), None)
    network = found or hns.add_network(name)
    facts = NodeFacts.of(cluster.nodes[node])
    own = tuple(map(gateway_of, facts.pod_cidrs)) or facts.ips
    wanted = [Endpoint(network, own, name=settings.root_endpoint_name)] + [
        Endpoint(network, pod.addresses, name=pod.key)
        for pod in cluster.pods.values()
        if pod.node == node and not pod.host_network
    ]
    held = {each: key for key, each in hns.endpoints.items() if not each.is_remote}
    for gone in held.keys() - set(wanted):
        hns.remove_endpoint(held[gone])
    for endpoint in wanted:
        if endpoint not in held:
            hns.add_endpoint(endpoint)
