"""The lab with pods that real CNI plugins attach, and nodes that routes or an overlay join."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from e2e.lab import hosts
from e2e.lab.namespace import Namespace
from e2e.lab.network import Network, wait_for_links
from proxy.cluster.node_facts import NodeFacts
from proxy.net import Address, Cidr, Family, family_of, format_address
from simulator.model.cluster import Cluster

PLUGINS = Path("/usr/lib/cni")
VXLAN, IPIP = "flannel.1", "tunl0"
VXLAN_PORT = 8472


class PluginNetwork(Network):
    """As on a plain LAN, the router knows nothing of the pods."""

    def __init__(
        self,
        cluster: Cluster,
        plugin: Literal["bridge", "ptp"],
        underlay: Literal["routes", "vxlan", "ipip"],
    ) -> None:
        self._plugin = plugin
        self._underlay = underlay
        super().__init__(cluster)

    def _wire_nodes(self) -> None:
        for name, host in self.nodes.items():
            node = self.facts[name]
            gateways = [hosts.ROUTER[family_of(ip)] for ip in node.ips]
            others = [other for other in self.facts.values() if other is not node]
            host.ip(hosts.uplink(node.host_addresses, gateways))
            host.ip(line for other in others for line in hosts.routes_to(other))
            host.set_sysctls({f"bridge/bridge-nf-call-ip{v}tables": 1 for v in ("", "6")})
            self.router.host.ip(f"route delete {cidr}" for cidr in node.pod_cidrs)
            if self._underlay == "vxlan":
                _join_by_vxlan(host, node, others)
            elif self._underlay == "ipip":
                host.ip(_ipip(node, others))
            for address in (*node.host_addresses, *map(hosts.gateway_of, node.pod_cidrs)):
                self._owners[address] = host
            wait_for_links(host, gateways)

    def _add_to_node(self, name: str, node: str, addresses: Sequence[Address]) -> Namespace:
        ranges = {cidr.family: cidr for cidr in self.facts[node].pod_cidrs}
        own = {address: ranges[family_of(address)] for address in addresses}
        pod = hosts.new_host(name)
        pod.ip(["link set lo up"])
        variables = f"CNI_CONTAINERID={addresses[0].hex()}", f"CNI_NETNS={pod.path}"
        command = "env", "CNI_COMMAND=ADD", "CNI_IFNAME=eth0", f"CNI_PATH={PLUGINS}", *variables
        self.nodes[node].run(*command, PLUGINS / self._plugin, stdin=self._configuration(own))
        self._leaves.append(pod)
        self._owners |= dict.fromkeys(addresses, pod)
        wait_for_links(pod, [hosts.gateway_of(cidr) for cidr in own.values()])
        return pod

    def _configuration(self, addresses: dict[Address, Cidr]) -> str:
        ipam = {
            "type": "static",
            "addresses": [
                {
                    "address": f"{format_address(address)}/{cidr.length}",
                    "gateway": format_address(hosts.gateway_of(cidr)),
                }
                for address, cidr in addresses.items()
            ],
            "routes": [{"dst": hosts.EVERYWHERE[cidr.family]} for cidr in addresses.values()],
        }
        options = {"isGateway": True, "hairpinMode": True} if self._plugin == "bridge" else {}
        network = {"cniVersion": "0.4.0", "name": "lab", "type": self._plugin}
        return json.dumps({**network, **options, "ipam": ipam})


def hardware_address(node: NodeFacts) -> str:
    """That of the node's VXLAN interface."""
    return f"02:00:{node.ips[0][-4:].hex(':')}"


def _join_by_vxlan(host: Namespace, node: NodeFacts, others: Sequence[NodeFacts]) -> None:
    """As Flannel does: each node holds the first address of its range, and nothing is learnt."""
    options = f"id 1 local {format_address(node.ips[0])} dstport {VXLAN_PORT} nolearning"
    commands = [f"link add {VXLAN} up address {hardware_address(node)} type vxlan {options}"]
    commands += hosts.addresses_on(VXLAN, [cidr.first for cidr in node.pod_cidrs])
    for other in others:
        for cidr in other.pod_cidrs:
            neighbour = f"{format_address(cidr.first)} lladdr {hardware_address(other)}"
            commands += [
                f"neighbour add {neighbour} dev {VXLAN}",
                hosts.route(cidr, cidr.first, VXLAN),
            ]
    host.ip(commands)
    for other in others:
        end = format_address(other.ips[0])
        host.run("bridge", "fdb", "add", hardware_address(other), "dev", VXLAN, "dst", end)


def _ipip(node: NodeFacts, others: Sequence[NodeFacts]) -> Iterator[str]:
    """As Calico does, for IPv4 alone. Making one tunnel loads the module, which adds tunl0."""
    yield from ("link add first type ipip remote 192.0.2.1", "link delete first")
    yield f"link set {IPIP} up"
    yield from hosts.addresses_on(
        IPIP, [c.first for c in node.pod_cidrs if c.family is Family.IPV4]
    )
    for other in others:
        for cidr in (each for each in other.pod_cidrs if each.family is Family.IPV4):
            yield hosts.route(cidr, other.ips[0], IPIP)
